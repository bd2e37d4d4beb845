"""Running the pieces of a plan in order, each in its own engine."""

from dataclasses import replace
from heapq import nlargest
from pathlib import PureWindowsPath
from time import perf_counter_ns
from typing import NamedTuple

import numpy as np

from tensorplan.analyses.liveness import last_uses
from tensorplan.cost.host import processor_name
from tensorplan.errors import TensorplanError, blaming, option, warn
from tensorplan.placement.folder import StoredPiece, StoredPlan
from tensorplan.runtime.backends import Options, RunError, Session, Tensors, open_file, own_backend

_MAX_THREAD_POOLS = 32


class OpenPiece(NamedTuple):
    """A piece with the session that runs it."""

    piece: StoredPiece
    session: Session
    backend: str
    provider: str | None = None
    fallback: str = ""  # why a delegated piece is on the CPU


class Runner:
    """Hands each engine's arrays to the next as they are, and drops them after their last use."""

    def __init__(
        self, stages: list[OpenPiece], outputs: list[str], *, is_plan: bool = True
    ) -> None:
        """A plan's pieces declare their outputs truly. A model's stored shapes may be stale."""
        self.stages, self._outputs, self._declares_outputs = stages, outputs, is_plan
        self.piece_ns = [0] * len(stages)  # of the last run
        graphs = [stage.piece.model.graph for stage in stages]
        self._steps: list[tuple[Session, list[str], list[str]]] = [
            (stage.session, [value.name for value in graph.inputs], [])
            for stage, graph in zip(stages, graphs, strict=True)
        ]
        touched = ([value.name for value in (*g.inputs, *g.outputs)] for g in graphs)
        for name, position in last_uses([*touched, outputs]).items():
            if position < len(stages):
                self._steps[position][2].append(name)
        self._checked_for: list[object] | None = None

    def __call__(self, inputs: Tensors) -> Tensors:
        tensors, shapes = dict(inputs), [getattr(x, "shape", None) for x in inputs.values()]
        is_new, self._checked_for = shapes != self._checked_for, shapes
        for index, (session, reads, spent) in enumerate(self._steps):
            feeds = {name: tensors[name] for name in reads if name in tensors}
            start_ns = perf_counter_ns()
            try:
                tensors.update(session(feeds))
                self.piece_ns[index] = perf_counter_ns() - start_ns
                if is_new and self._declares_outputs:
                    _check_outputs(self.stages[index], tensors)
            except TensorplanError:
                with blaming(self.stages[index].piece.path.name):
                    raise
            for name in spent:
                tensors.pop(name, None)
        return {name: tensors[name] for name in self._outputs}


def _check_outputs(stage: OpenPiece, tensors: Tensors) -> None:
    """A later piece may take a tensor of the wrong shape, and broadcast it without a word."""
    for value in stage.piece.model.graph.outputs:
        array, declared = tensors.get(value.name), value.declared
        if declared and isinstance(array, np.ndarray):
            found = declared.like(array.shape)
            if found.contradicts(declared):
                raise RunError(f"{stage.backend} gave '{value.name}' as {found}, not {declared}")


def open_plan(plan: StoredPlan, backend: str | None, options: Options) -> Runner:
    """`backend` and `options.provider`, if given, are where the delegated pieces must run."""
    if plan.processor and plan.processor != processor_name():
        warn(
            f"this plan was tuned on another processor ({plan.processor}); "
            "its speed and its error may differ here"
        )
    options = replace(options, takes_turns=len(plan.pieces) > 1)
    # ONNX Runtime starts threads for each session. Its one shared pool would be forced on every
    # other session in the process too, so the lighter pieces run on the calling thread instead.
    heaviest = {piece.path for piece in nlargest(_MAX_THREAD_POOLS, plan.pieces, key=_weight)}

    def stage(piece: StoredPiece, options: Options) -> OpenPiece:
        if piece.path not in heaviest and own_backend(piece.model) == "onnxruntime":
            options = replace(options, threads=1)
        on_cpu = replace(options, provider=None)
        if piece.engine and not piece.delegated:
            return _opened(piece, piece.engine.backend, on_cpu.tuned(piece.engine))
        if not piece.delegated:
            return _opened(piece, None, on_cpu)
        if backend or options.provider:
            return _opened(piece, backend or plan.backend, options)
        if not plan.backend:
            reason = f"no backend here runs {plan.delegate}"
        elif plan.provider and PureWindowsPath(plan.provider).name != plan.provider:
            reason = f"a plan may not load a library by its path; name it with {option('provider')}"
        else:
            try:
                return _opened(piece, plan.backend, replace(options, provider=plan.provider))
            except TensorplanError as error:
                reason = str(error.args[0]).removeprefix(f"{piece.path.name}: ")
        return _opened(piece, None, on_cpu)._replace(fallback=reason)

    stages = [stage(piece, options) for piece in plan.pieces]
    return Runner(stages, plan.outputs, is_plan=bool(plan.delegate))


def _weight(piece: StoredPiece) -> tuple[float, int]:
    return piece.planned_ms, piece.path.stat().st_size


def _opened(piece: StoredPiece, backend: str | None, options: Options) -> OpenPiece:
    backend = backend or own_backend(piece.model)
    with blaming(piece.path.name):
        session = open_file(piece.model, piece.path, backend, options)
    return OpenPiece(piece, session, backend, options.provider)
