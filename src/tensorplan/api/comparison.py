"""`compare`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tensorplan.api.arguments import (
    GivenDims,
    GivenSamples,
    GivenShapes,
    GivenValues,
    all_arrays_of,
    checked_error,
    checked_keep,
    pins_of,
)
from tensorplan.api.models import save
from tensorplan.api.raw import ImageOptions, is_raw, preprocessing_of, samples_of
from tensorplan.api.result import Deferred, PagedResult, Transient, result
from tensorplan.api.running import Runnable
from tensorplan.api.subjects import subjects_of
from tensorplan.comparison.diagnosis import Diagnosis, compared
from tensorplan.comparison.findings import ComparedLayer, ComparedOutput, Divergence, MatchedTensors
from tensorplan.comparison.interface import pair_inputs
from tensorplan.comparison.reproducer import Reproducer, reproducer
from tensorplan.comparison.samples import renamed, seeded
from tensorplan.engines.base import Tensors
from tensorplan.engines.config import EngineConfig
from tensorplan.errors import UsageError, blaming
from tensorplan.evaluation.arrays import write_npz
from tensorplan.evaluation.samples import each_sample
from tensorplan.evaluation.scoring import Score, Scorer
from tensorplan.files import same_file
from tensorplan.formats import check_name
from tensorplan.report.comparison import comparison_document, comparison_page, with_infinity_as
from tensorplan.report.html.comparison import comparison_graph, comparison_html
from tensorplan.report.terminal import progress

_MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".tflite", ".pb", ".pbtxt")


@result
class Comparison(PagedResult):
    """Whether a model agrees with a reference, and where the two part."""

    agrees: bool
    outputs: list[ComparedOutput]
    metrics: list[Score]
    first_divergence: Divergence | None
    divergences: list[Divergence]  # in running order
    layers: list[ComparedLayer]  # those that diverge, and then by their shares of the error
    matched: MatchedTensors | None  # None if the models could not be looked into
    _reproducer: Transient[tuple[Reproducer | None, set[Path]]]

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        """Writes the smallest part that shows the first divergence, and gives the files.

        `path` is a model file's name, or a folder. Beside the part go its inputs, the result that
        it should give, and the reference's part with that one's inputs.
        """
        (found, sources), target = self._reproducer(), Path(path).expanduser()
        if found is None:
            raise UsageError("no node diverges, so there is no part to write")
        if target.suffix.lower() not in _MODEL_SUFFIXES:
            target /= f"part{found.other.model.dialect.suffix if found.other else ''}"

        def beside(ending: str) -> Path:
            return target.with_name(f"{target.stem}-{ending}")

        arrays = {beside("inputs.npz"): found.inputs, beside("expected.npz"): found.expected}
        models = {target: found.other.model} if found.other else {}
        if part := found.reference:
            models[beside(f"reference{part.model.dialect.suffix}")] = part.model
            arrays[beside("reference-inputs.npz")] = part.feeds
        with blaming(path):
            for file in (*models, *arrays):
                if any(same_file(file, source) for source in sources):
                    raise UsageError(f"this would replace '{file.name}'; choose another name")
            for file, model in models.items():
                check_name(model, file)
        for file, model in models.items():
            save(model, file)
        for file, tensors in arrays.items():
            write_npz(tensors, file)
        return [*models, *arrays]


def compare(
    reference: Runnable,
    other: Runnable,
    *,
    inputs: GivenSamples = None,
    max_error: float | None = None,
    keep: Mapping[str, float] | None = None,
    backend: str | None = None,
    provider: str | None = None,
    reference_backend: str | None = None,
    reference_provider: str | None = None,
    unoptimized_reference: bool = False,
    processor: str | os.PathLike[str] | None = None,
    image_size: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    shapes: GivenShapes = None,
    dims: GivenDims = None,
    values: GivenValues = None,
    ignore_stored_shapes: bool = False,
) -> Comparison:
    """Runs two models, plans or PyTorch modules, and finds the node at which they part.

    `inputs` are samples as `tune` takes them, with `processor`, `image_size`, `mean` and `std`.
    Without them, seeded ones fill `shapes`, `dims` and `values`. `backend` and `provider` say where
    `other` runs. The two agree if only rounding sets them apart, or else if they meet `max_error`
    and the targets in `keep`, where those are given.
    """
    limit = None if max_error is None else checked_error(max_error)
    targets = checked_keep(keep, has_inputs=inputs is not None)
    given = None if inputs is None or is_raw(inputs) else all_arrays_of(inputs)
    pins = pins_of(shapes, dims, values, ignore_stored_shapes)
    plain = EngineConfig(reference_backend, device=reference_provider)
    if unoptimized_reference:
        plain = replace(plain, optimize=False, reference_kernels=True)
    configs = plain, EngineConfig(backend, device=provider)
    with ExitStack() as stack, progress("compare") as show:
        first, second = subjects_of((reference, other), configs, given, pins, stack)
        model, pairs = first.model, pair_inputs(first.model, second.model)
        pins = replace(pins, shapes=renamed(pins.shapes, pairs), values=renamed(pins.values, pairs))
        pins = replace(pins.resolved(model.graph.inputs), trust_defaults=False)
        if inputs is None:
            samples = seeded(first, pairs, pins)
        else:
            if given is None:
                image = ImageOptions(image_size, mean, std)
                found = (preprocessing_of(each.model, processor, image) for each in (first, second))
                prepared = next(filter(None, found), None)
                given = samples_of(model, inputs, pins, preprocessing=prepared, keep=targets)
            with blaming(inputs if isinstance(inputs, str | os.PathLike) else model.origin):
                samples = each_sample(model, pins, [renamed(arrays, pairs) for arrays in given])
        diagnosis = compared(first, second, samples, show)
        scores, judged = _scores(diagnosis, samples, targets)
        agrees = _agrees(diagnosis, limit, scores, judged)
        layers, divergences = diagnosis.layers(), diagnosis.divergences()
        document = comparison_document(
            diagnosis,
            agrees,
            limit,
            scores,
            list(layers.values()),
            samples,
            is_seeded=inputs is None,
        )
        search, region = diagnosis.search, next(iter(diagnosis.causes), None)
        part = reproducer(search, region) if search and region and region.match.layout else None
        graph = comparison_graph(diagnosis, layers)
    named = (reference, other, *(inputs if isinstance(inputs, list | tuple) else [inputs]))
    named += model.path, second.model.path
    sources = {Path(x).absolute() for x in map(_expanded, named) if x}
    return Comparison(
        Deferred(with_infinity_as, None, document),
        Deferred(comparison_page, document),
        _html=Deferred(comparison_html, document, graph),
        agrees=agrees,
        outputs=diagnosis.compared_outputs(),
        metrics=scores,
        first_divergence=next(iter(divergences), None),
        divergences=divergences,
        layers=list(layers.values()),
        matched=diagnosis.coverage(),
        _reproducer=Transient((part, sources)),
    )


def _expanded(given: object) -> str | None:
    """The path that an argument would name. A sample of text may look like one."""
    return os.path.expanduser(given) if isinstance(given, str | os.PathLike) else None  # noqa: PTH111


def _scores(
    diagnosis: Diagnosis, samples: Sequence[Tensors], targets: Mapping[str, float]
) -> tuple[list[Score], set[str]]:
    """With the outputs that a target covers."""
    outputs = diagnosis.outputs
    scorer = Scorer(diagnosis.reference.model, samples[0], outputs.expected[0], targets)
    observed = list(map(scorer.observe, samples, outputs.expected, outputs.found))
    return scorer.scores(observed), scorer.judged_outputs


def _agrees(
    diagnosis: Diagnosis, limit: float | None, scores: list[Score], judged: set[str]
) -> bool:
    paired = {pair.reference for pair in diagnosis.outputs.pairs}
    is_whole = paired.issuperset(diagnosis.reference.model.graph.outputs)
    if not is_whole or any(score.status in ("missed", "unsure") for score in scores):
        return False
    if limit is not None:
        return diagnosis.error <= limit
    return diagnosis.differs_by_rounding or judged >= diagnosis.outputs.errors.keys()
