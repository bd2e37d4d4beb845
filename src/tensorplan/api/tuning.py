"""`tune`."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from os import PathLike
from pathlib import Path, PurePath
from time import monotonic
from typing import NamedTuple
from weakref import finalize

from tensorplan.api.arguments import (
    GivenDims,
    GivenSamples,
    GivenShapes,
    GivenValues,
    pins_of,
    several,
    whole_number,
)
from tensorplan.api.models import ModelSource, load_runnable
from tensorplan.api.raw import (
    ImageOptions,
    is_raw,
    preprocessing_of,
    require_files,
    samples_of,
    with_batches,
)
from tensorplan.api.result import Deferred, PagedResult, Transient, result
from tensorplan.api.searches import example_of, require_searchable, search_terms
from tensorplan.engines.registry import find_engine
from tensorplan.errors import LimitError, blaming, no_such, option
from tensorplan.evaluation.metrics import ROUNDING, Metric
from tensorplan.evaluation.samples import given_samples, seeded_samples
from tensorplan.evaluation.scoring import Score
from tensorplan.evaluation.verdict import Verdict
from tensorplan.ir import Model
from tensorplan.limits import MAX_THREADS
from tensorplan.plans.folder import check_writable, write_folder
from tensorplan.preprocessing.stored import Preprocessing
from tensorplan.report.html.tuning import tuning_html
from tensorplan.report.terminal import progress
from tensorplan.report.tuned_plan import (
    TriedCandidate,
    WideLayer,
    tried_candidates,
    tuning_document,
    wide_layers,
)
from tensorplan.report.tuning import tuning_page
from tensorplan.scratch import discard, new_folder
from tensorplan.tuning.candidates import Goal
from tensorplan.tuning.configs import backends_for
from tensorplan.tuning.search import SearchResult, search

_TAIL = "tail"
_MOST_FOR_PREPARING = 1 / 4  # of `seconds`: exporting and reading count towards them up to this


class _Chosen(NamedTuple):
    model: Model
    original: Model
    max_error: float
    metric: Metric | None
    preprocessing: Preprocessing | None


@result
class Tuning(PagedResult):
    """The best way that was found to run a model here, and all that were tried."""

    speedup: float  # over the original, in its own runtime
    error: float  # the largest on the held-out samples
    metrics: list[Score]  # those that were to be kept, and others that suit the outputs
    latency_ms: float
    candidates: list[TriedCandidate]
    wide_layers: list[WideLayer]
    check: Verdict
    _chosen: Transient[_Chosen]

    @property
    def model(self) -> Model:
        return self._chosen().model

    def save(self, folder: str | PathLike[str]) -> None:
        """Writes the plan: the model as an ordinary file, and plan.json with its engine."""
        model, original, *_, preprocessing = self._chosen()
        target, source = Path(folder).expanduser(), Path(original.origin)
        with blaming(folder):
            write_folder([model], self.to_dict(), target, source, preprocessing)


def original_model(tuning: Tuning) -> Model:
    return tuning._chosen().original


def tuned_terms(tuning: Tuning) -> tuple[float, Metric | None]:
    """The error that it was held to, and the metric of that error."""
    return tuning._chosen().max_error, tuning._chosen().metric


def tune(
    model: ModelSource,
    *,
    output: str | PathLike[str] | None = None,
    max_error: float = ROUNDING,
    keep: Mapping[str, float] | None = None,
    inputs: GivenSamples | Sequence[object] = None,
    labels: Sequence[object] | None = None,
    processor: str | PathLike[str] | None = None,
    image_size: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    metric: Metric | None = None,
    goal: str = "speed",
    clients: int | None = None,
    threads: int | None = None,
    seconds: float = 240,
    backends: str | Sequence[str] | None = None,
    provider: str | None = None,
    shapes: GivenShapes = None,
    dims: GivenDims = None,
    values: GivenValues = None,
    ignore_stored_shapes: bool = False,
) -> Tuning:
    """Finds the fastest way to run a model on this machine, or for `goal="size"` the smallest.

    `inputs` are samples: arrays by name or an .npz file, with one sample or a stack of them, or a
    list of those. They may also be raw: a list of texts, pairs, images or sounds, perhaps with
    `labels`, or the file or folder that has them. A repository's own processor prepares those. A
    bare model takes the repository's name as `processor`, or `image_size`, `mean` and `std`.

    `max_error` bounds the relative L2 distance of each float output from the original's and the
    share of other outputs that changes, or else what `metric(original_outputs, outputs)` returns; a
    third parameter gets the inputs. `keep` has targets for task metrics, as `{"cosine": 0.999}`.

    With `clients`, it tunes for the throughput of that many callers, or for `goal="tail"` their
    99th percentile. `backends` limits the engines that are tried, and `provider` names a device to
    search on. After `seconds`, or Ctrl-C, the best so far stands. `output` is the plan's folder.
    """
    start = monotonic()
    terms = search_terms(max_error, keep, metric, seconds, threads, has_inputs=inputs is not None)
    if goal not in (goals := [*Goal, _TAIL]):
        raise no_such("goal", str(goal), goals)
    clients = _checked_clients(1 if clients is None and goal == _TAIL else clients)
    require_files(inputs)  # before an export, which takes a while
    original = load_runnable(model, example=example_of(inputs))
    preprocessing = preprocessing_of(original, processor, ImageOptions(image_size, mean, std))
    pins = replace(pins_of(shapes, dims, values, ignore_stored_shapes), trust_defaults=False)
    pins = pins.resolved(original.graph.inputs)
    if output is not None:
        with blaming(output):  # before the work, which takes minutes
            check_writable(Path(output).expanduser(), Path(original.origin))
    given = None
    if inputs is not None:
        with progress("reading the samples"):
            given = samples_of(
                original, inputs, pins, preprocessing=preprocessing, labels=labels, keep=terms.keep
            )
    device = None if (provider or "cpu").lower() == "cpu" else provider
    with blaming(original.origin):
        require_searchable(original, pins)
        allowed = backends_for(original, None if backends is None else several(backends), device)
        samples = (
            seeded_samples(original, pins)
            if given is None
            else given_samples(original, pins, given)
        )
        if preprocessing and is_raw(inputs) and not clients:  # timed in `predict`'s batches
            samples = with_batches(samples, original, preprocessing, pins)
    folder = new_folder()
    try:
        with blaming(original.origin), progress("tune") as show:
            options = replace(
                terms,
                seconds=seconds - min(monotonic() - start, seconds * _MOST_FOR_PREPARING),
                goal=Goal.SIZE if goal == Goal.SIZE else Goal.SPEED,
                backends=allowed,
                device=device,
                show=show,
                clients=clients,
                is_for_tail=goal == _TAIL,
            )
            found = search(original, pins, samples, options, folder)
    except BaseException:
        discard(folder)
        raise
    finalize(found.model.files, discard, folder).atexit = False  # the model reads its weights there
    tuned = replace(found.model, origin=original.origin)
    tuning = _result(
        found, _Chosen(tuned, original, terms.max_error, terms.metric, preprocessing), output
    )
    if output is not None:
        tuning.save(output)
    return tuning


def _result(found: SearchResult, chosen: _Chosen, output: str | PathLike[str] | None) -> Tuning:
    leader = found.board.leader
    document = tuning_document(chosen.original, found, chosen.preprocessing)
    folder = "DIR" if output is None else Path(output).expanduser()
    path = str(PurePath(folder, document["pieces"][0]["file"]))
    usage = find_engine(str(leader.engine.backend)).snippet(found.model, path, leader.engine)
    return Tuning(
        Deferred(deepcopy, document),
        Deferred(tuning_page, document, usage),
        _html=Deferred(tuning_html, document, usage),
        speedup=document["speedup"],
        error=leader.error or 0,
        metrics=[*leader.scores],
        latency_ms=document["latency_ms"],
        candidates=tried_candidates(found.board),
        wide_layers=wide_layers(found),
        check=Verdict(**document["check"]),
        _chosen=Transient(chosen),
    )


def _checked_clients(clients: int | None) -> int | None:
    if clients is not None and whole_number("clients", clients) > MAX_THREADS:
        raise LimitError(f"{option('clients')} is past the limit of {MAX_THREADS:,}")
    return None if clients is None else int(clients)
