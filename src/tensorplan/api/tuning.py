"""`tune`."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from math import inf
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, cast

from tensorplan.api.arguments import (
    GivenDims,
    GivenInputs,
    GivenShapes,
    GivenValues,
    arrays_of,
    pins_of,
    several,
    users_code,
    whole_number,
)
from tensorplan.api.models import ModelSource, load
from tensorplan.api.result import Deferred, PagedResult, Transient, result
from tensorplan.cost.device import is_number
from tensorplan.errors import UsageError, blaming, no_such, option
from tensorplan.formats.footprint import require_weights
from tensorplan.ir import Model
from tensorplan.ops.datasets import is_pipeline
from tensorplan.placement.folder import check_writable, write_folder
from tensorplan.report.html.tuning import tuning_html
from tensorplan.report.terminal import progress
from tensorplan.report.tuning import (
    TriedCandidate,
    WideLayer,
    tried_candidates,
    tuning_document,
    tuning_page,
    wide_layers,
)
from tensorplan.rewrite.specializing import specialized
from tensorplan.runtime.backends import Tensors
from tensorplan.runtime.distances import relative_distance
from tensorplan.tuning.accuracy import ROUNDING, Metric
from tensorplan.tuning.candidates import Goal
from tensorplan.tuning.contest import Terms
from tensorplan.tuning.engines import backends_for
from tensorplan.tuning.samples import given_samples, seeded_samples
from tensorplan.tuning.search import search


class _Chosen(NamedTuple):
    model: Model
    original: Model
    scratch: "TemporaryDirectory[str]"  # holds the model's file until the result is collected


@result
class Tuning(PagedResult):
    """The best way that was found to run a model here, and all that were tried."""

    speedup: float  # over the original, in its own runtime
    error: float  # the largest on the held-out samples
    latency_ms: float
    candidates: list[TriedCandidate]
    wide_layers: list[WideLayer]
    _chosen: Transient[_Chosen]

    @property
    def model(self) -> Model:
        return self._chosen().model

    def save(self, folder: str | PathLike[str]) -> None:
        """Writes the plan: the model as an ordinary file, and plan.json with its engine."""
        model, original, _ = self._chosen()
        with blaming(folder):
            write_folder([model], self.to_dict(), Path(folder).expanduser(), Path(original.origin))


def tune(
    model: ModelSource,
    *,
    output: str | PathLike[str] | None = None,
    max_error: float = ROUNDING,
    inputs: GivenInputs | Sequence[GivenInputs] = None,
    metric: Metric | None = None,
    goal: str = "speed",
    threads: int | None = None,
    seconds: float = 240,
    backends: str | Sequence[str] | None = None,
    shapes: GivenShapes = None,
    dims: GivenDims = None,
    values: GivenValues = None,
) -> Tuning:
    """Finds the fastest way to run a model on this machine, or for `goal="size"` the smallest.

    `inputs` are samples: arrays by name or an .npz file, with one sample or a stack of them, or a
    list of those. `max_error` bounds the relative L2 distance of each output from the original's,
    or what `metric(original_outputs, outputs)` returns. `backends` limits the engines that are
    tried. After `seconds`, or Ctrl-C, the best so far stands. `output` is a folder for the plan.
    """
    if not (is_number(max_error) and 0 <= max_error < inf):
        raise UsageError(f"{option('max_error')} must be 0 or more, such as 0.01 for 1%")
    if not (is_number(seconds) and 0 < seconds < inf):
        raise UsageError(f"{option('seconds')} must be above 0")
    if goal not in list(Goal):
        raise no_such("goal", str(goal), list(Goal))
    threads = None if threads is None else whole_number("threads", threads)
    original = load(model)
    pins = replace(pins_of(shapes, dims, values), trust_defaults=False)
    pins = pins.resolved(original.graph.inputs)
    if output is not None:
        with blaming(output):  # before the work, which takes minutes
            check_writable(Path(output).expanduser(), Path(original.origin))
    given = None if inputs is None else [arrays_of(each) or {} for each in _listed(inputs)]
    scratch = TemporaryDirectory(prefix="tensorplan-", ignore_cleanup_errors=True)
    with blaming(original.origin), progress("tune") as show:
        if is_pipeline(original.graph):
            raise UsageError("this is a tf.data graph, which `optimize` makes faster")
        require_weights(original)
        specialized(original, replace(pins, values={}))  # which refuses sizes that it cannot take
        allowed = backends_for(original, None if backends is None else several(backends))
        samples = (
            seeded_samples(original, pins)
            if given is None
            else given_samples(original, pins, given)
        )
        terms = Terms(Goal(goal), max_error, _guarded(metric), seconds, threads, allowed, show)
        outcome = search(original, pins, samples, terms, Path(scratch.name))
    document, contest = tuning_document(original, outcome), outcome.contest
    folder = None if output is None else str(output)
    tuning = Tuning(
        Deferred(deepcopy, document),
        Deferred(tuning_page, document, folder),
        _html=Deferred(tuning_html, document, folder),
        speedup=document["speedup"],
        error=document["error"],
        latency_ms=document["latency_ms"],
        candidates=tried_candidates(contest),
        wide_layers=wide_layers(outcome),
        _chosen=Transient(
            _Chosen(replace(outcome.model, origin=original.origin), original, scratch)
        ),
    )
    if output is not None:
        tuning.save(output)
    return tuning


def _listed(inputs: GivenInputs | Sequence[GivenInputs]) -> Sequence[GivenInputs]:
    return inputs if isinstance(inputs, list | tuple) else [cast(GivenInputs, inputs)]


def _guarded(metric: Metric | None) -> Metric:
    def guarded(expected: Tensors, found: Tensors) -> float:
        assert metric
        with users_code("the metric"):
            return float(metric(expected, found))

    return relative_distance if metric is None else guarded
