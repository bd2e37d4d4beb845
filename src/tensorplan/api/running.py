"""`run`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any, TypeAlias

from tensorplan.api.arguments import (
    GivenDims,
    GivenSamples,
    GivenShapes,
    GivenValues,
    checked_error,
    checked_threads,
    guarded_metric,
    pins_of,
    whole_number,
)
from tensorplan.api.models import ModelSource, load_runnable
from tensorplan.api.partitioning import Partition, whole_model
from tensorplan.api.raw import samples_of
from tensorplan.api.result import Checked, Deferred, Result, result
from tensorplan.api.tuning import Tuning, original_model, tuned_terms
from tensorplan.comparison.locating import where_they_part
from tensorplan.editing.parts import joined
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.pipelines import output_names
from tensorplan.engines.registry import find_engine
from tensorplan.errors import UsageError, blaming, option, speaks_flags
from tensorplan.evaluation.arrays import write_npz
from tensorplan.evaluation.metrics import Metric
from tensorplan.evaluation.samples import each_sample
from tensorplan.evaluation.task_metrics import AccuracyDrop, metric_named
from tensorplan.evaluation.verdict import Verdict
from tensorplan.evaluation.verification import checker_for, missed
from tensorplan.formats.folders import PLAN_FILE, plan_file_at
from tensorplan.formats.footprint import has_linked_weights, require_weights
from tensorplan.formats.scratch import written
from tensorplan.inference import Pins
from tensorplan.ir import Graph, Model
from tensorplan.ops.datasets import is_pipeline
from tensorplan.plans.inputs import feeds_for
from tensorplan.plans.plan import StoredPlan
from tensorplan.plans.runner import open_plan
from tensorplan.plans.schema import read_plan
from tensorplan.plans.trial import RunCheck, Trial, hides_rounding, opened_as_on_gpu, timed
from tensorplan.report.running import run_document, run_page
from tensorplan.scratch import scratch_folder

Runnable: TypeAlias = "ModelSource | Partition | Tuning"


@result
class Run(Result, Mapping[str, Any]):
    """The outputs by name, with how long each piece took."""

    latency_ms: float  # the median of the timed runs
    mismatches: list[str] | None  # with the whole model's outputs; None if they were not checked
    check: Verdict | None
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
    inputs: GivenSamples = None,
    *,
    backend: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    repeat: int = 1,
    take: int | None = None,
    check: "bool | ModelSource" = False,
    max_error: float | None = None,
    metric: Metric | None = None,
    shapes: GivenShapes = None,
    dims: GivenDims = None,
    values: GivenValues = None,
    ignore_stored_shapes: bool = False,
) -> Run:
    """Runs a model, or a plan: a folder that `partition` or `tune` wrote, or their result.

    `inputs` are arrays by name or an .npz file; without them, seeded ones fill `shapes`, `dims` and
    `values`. `backend` and `provider` say where a model or a plan's delegated pieces run. `check`
    compares with the whole model: the one that it names, or for True the pieces joined again. It
    allows rounding, or what a plan was tuned to, or `max_error` and `metric` as `tune` takes them.
    A check takes many samples too, and each output is then a list.
    A tf.data graph gives a list for each component, of all its elements or the first `take`.
    """
    repeat = whole_number("repeat", repeat)
    threads = checked_threads(threads)
    take = None if take is None else whole_number("take", take)
    if (max_error is not None or metric) and not check:
        raise UsageError(f"{option('max_error')} is for a check; add {_against()}")
    with ExitStack() as stack:
        origin, plan = plan_of(source, stack)
        with blaming(inputs if isinstance(inputs, str | os.PathLike) else origin):
            samples = _samples(
                plan,
                inputs,
                pins_of(shapes, dims, values, ignore_stored_shapes),
                may_be_many=bool(check),
            )
        if not plan.delegate and is_pipeline((model := plan.pieces[0].model).graph):
            with blaming(origin):
                plan = replace(plan, outputs=output_names(model, take))
            backend = backend or "native"
        elif take is not None:
            raise UsageError("take counts a pipeline's elements, and this is no tf.data graph")
        plan = on_engine(plan, backend, provider)
        config = EngineConfig(backend, threads, provider, take=take)
        runner = open_plan(plan, config)
        stack.callback(runner.close)
        first, piece_ns, total_ns, handovers = timed(runner, samples[0], repeat)
        if samples[1:] and repeat > 1:  # the original will run once on each sample
            runner.reset()
            runner(samples[0])
        each = [first, *map(runner, samples[1:])]
        outputs = {name: [y[name] for y in each] for name in first} if each[1:] else first
        is_seeded = inputs is None and bool(samples[0])
        trial = Trial(
            origin, runner.stages, outputs, is_seeded, repeat, piece_ns, total_ns, handovers
        )
        if check:
            whole, name = _whole(source, plan, check)
            terms = _terms(source, plan, max_error, metric)
            step = max(find_engine(stage.backend).float_step for stage in runner.stages)
            with blaming(f"checking against {name}"):
                checker = checker_for(whole, samples, take, *terms, step)
            if hides_rounding(plan, config):
                with opened_as_on_gpu(plan, config) as rounding:
                    each = list(map(rounding, samples))
            # The samples of a run have no labels, and a limit that is given replaces the targets.
            targets = {
                k: x
                for k, x in plan.keep.items()
                if max_error is None and not isinstance(metric_named(k), AccuracyDrop)
            }
            scores = checker.scores(targets, each)
            gaps = checker.mismatches(each) + missed(scores)
            mismatches = list(dict.fromkeys(str(gap) for gap in gaps if gap.is_mismatch))
            where = where_they_part(whole, plan, samples, config) if mismatches else None
            trial = replace(
                trial, check=RunCheck(name, checker.verdict_on(gaps), mismatches, where, scores)
            )
    return Run(
        Deferred(run_document, trial),
        Deferred(run_page, trial),
        latency_ms=trial.total_ns / 1e6,
        mismatches=trial.check.mismatches if trial.check else None,
        check=trial.check.verdict if trial.check else None,
        _outputs=trial.outputs,
    )


def _samples(
    plan: StoredPlan, inputs: GivenSamples, pins: Pins, *, may_be_many: bool
) -> list[dict[str, Any]]:
    """Arrays that the plan takes as they are make one run, though they may be a batch."""
    if inputs is None:
        return [feeds_for(plan, None, pins)]
    given = samples_of(plan.pieces[0].model, inputs, pins, preprocessing=plan.preprocessing)
    try:
        samples = [feeds_for(plan, arrays, pins) for arrays in given]
    except UsageError:
        if not may_be_many:
            raise
        taken = [
            x
            for x in plan.inputs
            if x.name not in {*plan.optional, *plan.values} or x.name in given[0]
        ]
        model = Model(Graph("", taken), plan.pieces[0].model.dialect)
        split = each_sample(model, pins.resolved(taken), given)
        samples = [feeds_for(plan, arrays, replace(pins, values={})) for arrays in split]
    if not samples:
        raise UsageError("there are no samples in this")
    return samples


def _terms(
    source: Runnable, plan: StoredPlan, max_error: float | None, metric: Metric | None
) -> tuple[float | None, Metric | None]:
    """The error to hold a run to: the one that is given, or else the one that it was tuned to."""
    if max_error is not None:
        return checked_error(max_error), guarded_metric(metric)
    if isinstance(source, Tuning) and not metric:
        return tuned_terms(source)
    if plan.keep and plan.max_error is None and not metric:
        return inf, None
    if metric or (plan.is_tuned and plan.max_error is None):
        cause = "a metric needs a limit" if metric else "the plan does not hold its metric"
        raise UsageError(f"{cause}; give the error to check for with {option('max_error')}")
    return plan.max_error, None


def _against() -> str:
    return "--against MODEL" if speaks_flags.get() else "check=MODEL"


def on_engine(plan: StoredPlan, backend: str | None, provider: str | None) -> StoredPlan:
    """A lone model goes to the engine that is named, as a plan's delegated pieces do."""
    if plan.delegate or not (backend or provider):
        return plan
    return replace(plan, pieces=[plan.pieces[0]._replace(delegated=True)])


def plan_of(source: Runnable, stack: ExitStack) -> tuple[str, StoredPlan]:
    """A model is a plan of one piece. Files that are made for the run last as long as `stack`."""
    if isinstance(source, Partition | Tuning):
        folder = stack.enter_context(scratch_folder())
        if isinstance(source, Partition):
            whole = whole_model(source)
            replace(source, _checked=Checked()).save(folder, verify=False)
        else:
            whole = source.model
            source.save(folder)
        return whole.origin, read_plan(folder / PLAN_FILE)
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path and (plan_file := plan_file_at(path)):
        return str(source), read_plan(plan_file)
    model = load_runnable(source)
    with blaming(model.origin):
        require_weights(model)
    if has_linked_weights(model) or not (
        path and path.is_file() and path.suffix == model.dialect.suffix
    ):
        path = stack.enter_context(written(model))
    return model.origin, StoredPlan.of_model(model, path)


def _whole(source: Runnable, plan: StoredPlan, check: "bool | ModelSource") -> tuple[Model, str]:
    """The model to compare with, and its description. A plan names no file outside its folder."""
    if not isinstance(check, bool):
        model = load_runnable(check)
    elif isinstance(source, Partition):
        model = whole_model(source)
    elif isinstance(source, Tuning):
        model = original_model(source)
    elif plan.is_tuned:
        raise UsageError(f"a tuned plan does not hold its original; name that with {_against()}")
    elif plan.delegate:
        pieces = [piece.model for piece in plan.pieces]
        return joined(pieces, plan.outputs), "the pieces joined into one model"
    else:
        model = plan.pieces[0].model
    return model, model.origin
