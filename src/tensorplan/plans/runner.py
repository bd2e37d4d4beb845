"""Running the pieces of a plan in order, each in its own engine."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from heapq import nlargest
from pathlib import PureWindowsPath
from typing import NamedTuple

import numpy as np

from tensorplan.cost.host import is_this_processor
from tensorplan.cpus import usable_cpus
from tensorplan.engines.base import Executable, Handover, InexactInputError, RunError, Tensors
from tensorplan.engines.chains import Chain
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.registry import own_backend, resolved
from tensorplan.engines.sessions import EngineSession, open_file
from tensorplan.errors import TensorplanError, blaming, option, warn
from tensorplan.plans.plan import StoredPiece, StoredPlan

_MAX_THREAD_POOLS = 32
_FIRST_FULLY_CHECKED_VERSION = 3


class OpenPiece(NamedTuple):
    """A piece with the session that runs it."""

    piece: StoredPiece
    session: Executable
    backend: str
    provider: str | None = None
    fallback: str = ""  # why it is not where the plan says
    sessions: Sequence[EngineSession] = ()  # that `session` calls


class PlanRunner(Chain):
    def __init__(
        self, stages: list[OpenPiece], outputs: list[str], *, is_plan: bool = True
    ) -> None:
        """A plan's pieces declare their outputs truly. A model's stored shapes may be stale."""
        pieces = [(s.piece.model.graph, _guarded(s, checks_outputs=is_plan)) for s in stages]
        super().__init__(pieces, outputs)
        self.stages = stages

    def handovers(self) -> list[Handover]:
        """What the pieces' engines left to others, with the times of the last run."""
        return [each for stage in self.stages for s in stage.sessions for each in s.handovers()]

    def reset(self) -> None:
        for session in (session for stage in self.stages for session in stage.sessions):
            session.reset()

    def close(self) -> None:
        for session in (session for stage in self.stages for session in stage.sessions):
            session.close()


def _guarded(stage: OpenPiece, *, checks_outputs: bool) -> Executable:
    """An error names the piece's file. Outputs are checked whenever the inputs' shapes change."""
    session, checked_for = stage.session, None

    def run(feeds: Tensors) -> Tensors:
        nonlocal checked_for
        try:
            outputs = session(feeds)
            if checks_outputs:
                if (shapes := [getattr(x, "shape", None) for x in feeds.values()]) != checked_for:
                    _check_outputs(stage, outputs)
                checked_for = shapes
        except TensorplanError:
            with blaming(stage.piece.path.name):
                raise
        return outputs

    return run


def _check_outputs(stage: OpenPiece, tensors: Tensors) -> None:
    """A later piece may take a tensor of the wrong shape, and broadcast it without a word."""
    for value in stage.piece.model.graph.outputs:
        array, declared = tensors.get(value.name), value.declared
        if declared and isinstance(array, np.ndarray):
            found = declared.like(array.shape)
            if found.contradicts(declared):
                raise RunError(f"{stage.backend} gave '{value.name}' as {found}, not {declared}")


def open_plan(plan: StoredPlan, asked: EngineConfig) -> PlanRunner:
    """`asked.backend` and `asked.device`, if given, are where the delegated pieces must run."""
    _warn_if_unsure(plan)
    asked = replace(asked, takes_turns=len(plan.pieces) > 1)
    # ONNX Runtime starts threads for each session. Its one shared pool would be forced on every
    # other session in the process too, so the lighter pieces run on the calling thread instead.
    heaviest = {piece.path for piece in nlargest(_MAX_THREAD_POOLS, plan.pieces, key=_weight)}
    stages = [
        _stage(plan, piece, asked if piece.path in heaviest else replace(asked, threads=1))
        for piece in plan.pieces
    ]
    return PlanRunner(stages, plan.outputs, is_plan=bool(plan.delegate))


def _warn_if_unsure(plan: StoredPlan) -> None:
    if plan.processor and not is_this_processor(plan.processor):
        warn(
            f"this plan was tuned on another processor ({plan.processor}); "
            "its speed and its error may differ here"
        )
    if plan.is_tuned and plan.version < _FIRST_FULLY_CHECKED_VERSION:
        warn(
            "an earlier release tuned this plan, and did not check it at other sizes, in batches, "
            "for integer outputs or for other processors; tune the model again"
        )


def _weight(piece: StoredPiece) -> tuple[float, int]:
    return piece.planned_ms, piece.path.stat().st_size


def _stage(plan: StoredPlan, piece: StoredPiece, asked: EngineConfig) -> OpenPiece:
    """A piece that cannot run where the plan says runs in its format's own runtime."""
    on_cpu = replace(asked, backend=None, device=None)
    if piece.delegated and (asked.backend or asked.device):
        config = replace(asked, backend=asked.backend or plan.backend)
        if inexact := _inexact(piece, config):
            warn(f"{inexact}; without {option('backend')}, the results are right")
        return _opened(piece, config)
    if not (piece.delegated or piece.engine):
        return _opened(piece, on_cpu)
    config = replace(asked, backend=plan.backend, device=plan.provider)
    if piece.engine and not piece.delegated:
        threads = asked.threads or min(piece.engine.threads or 1, usable_cpus())
        config = replace(piece.engine, threads=threads, takes_turns=asked.takes_turns)
    if not config.backend:
        reason = f"no backend here runs {plan.delegate}"
    elif config.device and PureWindowsPath(config.device).name != config.device:
        reason = f"a plan may not load a library by its path; name it with {option('provider')}"
    elif plan.version < _FIRST_FULLY_CHECKED_VERSION and (reason := _inexact(piece, config)):
        warn(f"{piece.path.name} runs in {own_backend(piece.model)}, as {reason}")
    else:
        try:
            return _with_exact_fallback(_opened(piece, config), on_cpu)
        except TensorplanError as error:
            if not piece.delegated:
                raise
            reason = str(error.args[0]).removeprefix(f"{piece.path.name}: ")
    return _opened(piece, on_cpu)._replace(fallback=reason)


def _inexact(piece: StoredPiece, config: EngineConfig) -> str:
    """Why the engine may get the piece wrong, if it may."""
    with suppress(TensorplanError):  # opening it will say what is amiss
        engine, _ = resolved(piece.model, config)
        for node, reason in engine.inexact(piece.model).items():
            return f"{reason}, which affects {node}"
    return ""


def _opened(piece: StoredPiece, config: EngineConfig) -> OpenPiece:
    with blaming(piece.path.name):
        session = open_file(piece.model, piece.path, config)
    return OpenPiece(piece, session, str(session.config.backend), config.device, sessions=[session])


def _with_exact_fallback(stage: OpenPiece, on_cpu: EngineConfig) -> OpenPiece:
    """A request that the plan's engine would get wrong goes to the format's own runtime."""
    sessions = [*stage.sessions]
    is_unsafe = sessions[0].engine.guard(stage.piece.model)

    def run(inputs: Tensors) -> Tensors:
        try:
            if not (is_unsafe and is_unsafe(inputs)):
                return stage.session(inputs)
        except InexactInputError:
            pass
        if not sessions[1:]:
            sessions.append(open_file(stage.piece.model, stage.piece.path, on_cpu))
        return sessions[1](inputs)

    return stage._replace(session=run, sessions=sessions)
