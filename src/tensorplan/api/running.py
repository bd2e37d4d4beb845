"""`run`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

from tensorplan.api.arguments import (
    GivenDims,
    GivenInputs,
    GivenShapes,
    GivenValues,
    arrays_of,
    pins_of,
    whole_number,
)
from tensorplan.api.models import ModelSource, load
from tensorplan.api.partitioning import Partition, whole_model
from tensorplan.api.result import Deferred, Result, result
from tensorplan.api.tuning import Tuning
from tensorplan.errors import UsageError, blaming, speaks_flags
from tensorplan.formats.footprint import has_linked_weights, require_weights
from tensorplan.ir import Model
from tensorplan.ops.datasets import is_pipeline
from tensorplan.placement.extraction import joined
from tensorplan.placement.folder import PLAN_FILE, StoredPiece, StoredPlan, plan_file_at, read_plan
from tensorplan.report.running import run_document, run_page
from tensorplan.runtime.arrays import write_npz
from tensorplan.runtime.backends import Options, written
from tensorplan.runtime.elements import output_names
from tensorplan.runtime.runner import open_plan
from tensorplan.runtime.trial import Trial, checked, feeds_for, timed

Runnable: TypeAlias = "ModelSource | Partition | Tuning"


@result
class Run(Result, Mapping[str, Any]):
    """The outputs by name, with how long each piece took."""

    latency_ms: float  # the median of the timed runs
    mismatches: list[str] | None  # with the whole model's outputs; None if they were not checked
    _outputs: Mapping[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self._outputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __len__(self) -> int:
        return len(self._outputs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the outputs as an .npz file."""
        write_npz(self._outputs, Path(path).expanduser())


def run(
    source: Runnable,
    inputs: GivenInputs = None,
    *,
    backend: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    repeat: int = 1,
    take: int | None = None,
    check: "bool | ModelSource" = False,
    shapes: GivenShapes = None,
    dims: GivenDims = None,
    values: GivenValues = None,
) -> Run:
    """Runs a model, or a plan: a folder that `partition` or `tune` wrote, or their result.

    `inputs` are arrays by name or an .npz file; without them, seeded ones fill `shapes`, `dims` and
    `values`. `backend` and `provider` say where a model or a plan's delegated pieces run. `check`
    compares with the whole model: the one that it names, or for True the pieces joined again.
    A tf.data graph gives a list for each component, of all its elements or the first `take`.
    """
    given, repeat = arrays_of(inputs), whole_number("repeat", repeat)
    threads = None if threads is None else whole_number("threads", threads)
    take = None if take is None else whole_number("take", take)
    with ExitStack() as stack:
        origin, plan = plan_of(source, stack)
        with blaming(inputs if given is not inputs else origin):
            feeds = feeds_for(plan, given, pins_of(shapes, dims, values))
        if not plan.delegate and is_pipeline((model := plan.pieces[0].model).graph):
            with blaming(origin):
                plan, backend = (
                    replace(plan, outputs=output_names(model, take)),
                    backend or "native",
                )
        elif take is not None:
            raise UsageError("take counts a pipeline's elements, and this is no tf.data graph")
        plan = on_engine(plan, backend, provider)
        options = Options(threads, provider=provider, take=take, is_compared=bool(check))
        runner = open_plan(plan, backend, options)
        outputs, piece_ns, total_ns = timed(runner, feeds, repeat)
        is_seeded = given is None and bool(feeds)
        trial = Trial(origin, runner.stages, outputs, is_seeded, repeat, piece_ns, total_ns)
        if check:
            whole, reference = _whole(source, plan, check)
            backends = [stage.backend for stage in runner.stages]
            found = checked(whole, reference, feeds, outputs, take, plan.max_error, backends)
            trial = replace(trial, check=found)
    return Run(
        Deferred(run_document, trial),
        Deferred(run_page, trial),
        latency_ms=trial.total_ns / 1e6,
        mismatches=list(map(str, trial.check.mismatches)) if trial.check else None,
        _outputs=trial.outputs,
    )


def on_engine(plan: StoredPlan, backend: str | None, provider: str | None) -> StoredPlan:
    """A lone model goes to the engine that is named, as a plan's delegated pieces do."""
    if plan.delegate or not (backend or provider):
        return plan
    return replace(plan, pieces=[plan.pieces[0]._replace(delegated=True)])


def plan_of(source: Runnable, stack: ExitStack) -> tuple[str, StoredPlan]:
    """A model is a plan of one piece. Files that are made for the run last as long as `stack`."""
    if isinstance(source, Partition | Tuning):
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="tensorplan-")))
        source.save(folder)
        whole = whole_model(source) if isinstance(source, Partition) else source.model
        return whole.origin, read_plan(folder / PLAN_FILE)
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path and (plan_file := plan_file_at(path)):
        return str(source), read_plan(plan_file)
    model = load(source)
    with blaming(model.origin):
        require_weights(model)
    if has_linked_weights(model) or not (
        path and path.is_file() and path.suffix == model.dialect.suffix
    ):
        path = stack.enter_context(written(model))
    graph = model.graph
    optional = frozenset(value.name for value in graph.inputs if value.is_optional)
    outputs = [value.name for value in graph.outputs]
    return model.origin, StoredPlan(graph.inputs, outputs, [StoredPiece(model, path)], optional)


def _whole(source: Runnable, plan: StoredPlan, check: "bool | ModelSource") -> tuple[Model, str]:
    """The model to compare with, and its description. A plan names no file outside its folder."""
    if not isinstance(check, bool):
        model = load(check)
    elif isinstance(source, Partition):
        model = whole_model(source)
    elif plan.max_error is not None:
        how = "--against MODEL" if speaks_flags.get() else "check=MODEL"
        raise UsageError(f"a tuned plan does not hold its original; name that with {how}")
    elif plan.delegate:
        pieces = [piece.model for piece in plan.pieces]
        return joined(pieces, plan.outputs), "the pieces joined into one model"
    else:
        model = plan.pieces[0].model
    return model, model.origin
