"""`quantize`."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from os import PathLike
from pathlib import Path

from tensorplan.api.arguments import GivenDims, GivenSamples, GivenShapes, GivenValues, pins_of
from tensorplan.api.budgeting import limits_of
from tensorplan.api.models import ModelSource, load_runnable, save
from tensorplan.api.raw import ImageOptions, is_raw, preprocessing_of, require_files, samples_of
from tensorplan.api.result import Deferred, Result, Transient, result
from tensorplan.api.searches import example_of, require_searchable, search_terms
from tensorplan.errors import CheckError, UsageError, blaming, option
from tensorplan.evaluation.metrics import ROUNDING, Metric
from tensorplan.evaluation.samples import FEW, Samples, given_samples, seeded_samples
from tensorplan.evaluation.scoring import Score
from tensorplan.evaluation.verdict import Verdict
from tensorplan.files import same_file
from tensorplan.formats.footprint import bytes_on_disk
from tensorplan.formats.loading import load
from tensorplan.inference import Pins
from tensorplan.ir import Model
from tensorplan.preprocessing.text import TextProcessor
from tensorplan.report.documents import Json
from tensorplan.report.quantization import (
    QuantizedLayer,
    quantization_document,
    quantization_page,
    quantized_layers,
    shortfall,
)
from tensorplan.report.terminal import progress
from tensorplan.rewrite.specializing import specialized
from tensorplan.scratch import discard, new_folder
from tensorplan.targets.base import Confirmation, Port, Target, TargetOptions
from tensorplan.targets.catalog import TARGETS, find_target
from tensorplan.targets.search import TargetResult, search_for
from tensorplan.targets.static_shapes import sizes_vary, static_shapes


@result
class Quantized(Result):
    """A model for one target, with what was measured of it."""

    error: float  # the largest on the held-out samples
    metrics: list[Score]  # those that were to be kept, and others that suit the outputs
    layers: list[QuantizedLayer]
    check: Verdict
    confirmations: list[Confirmation]
    ports: list[Port]  # the inputs and outputs that differ from the original's
    _model: Transient[Model]
    _original_path: Path | None
    _report: Json

    @property
    def model(self) -> Model:
        return self._model()

    def save(self, path: str | PathLike[str]) -> None:
        _check_apart(path, self._original_path)
        save(self.model, path)
        size = bytes_on_disk(load(str(Path(path).expanduser())))
        self._report.update(file=str(path), bytes_after=size)


def quantize(
    model: ModelSource,
    target: str,
    *,
    output: str | PathLike[str] | None = None,
    inputs: GivenSamples | Sequence[object] = None,
    max_error: float | None = None,
    keep: Mapping[str, float] | None = None,
    labels: Sequence[object] | None = None,
    processor: str | PathLike[str] | None = None,
    image_size: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    metric: Metric | None = None,
    precision: str | None = None,
    chip: str | None = None,
    max_ram: float | None = None,
    max_flash: float | None = None,
    threads: int | None = None,
    seconds: float = 600,
    shapes: GivenShapes = None,
    dims: GivenDims = None,
    values: GivenValues = None,
    ignore_stored_shapes: bool = False,
) -> Quantized:
    """Makes one file for `target`, in which each layer is as narrow as the error allows.

    The targets are "qnn-htp", "ethos-u55", "ethos-u85", "tflite-micro", "litert", "float16" and
    "bfloat16". `inputs`, `max_error`, `keep` and `metric` are those of `tune`. With neither an
    error nor a target to keep, the target's usual error is allowed. `precision` gives every layer
    that one, in place of a search. `max_ram` and `max_flash` are a microcontroller's, in bytes.

    If the error or a budget cannot be met, it raises TensorplanError and writes nothing.
    """
    limits_of(max_ram, max_flash)
    budgets = (None if size is None else int(size) for size in (max_ram, max_flash))
    chosen = find_target(str(target), TargetOptions(chip, *budgets))
    if max_error is None:
        if metric:
            raise UsageError("give the `max_error` that `metric` must stay within")
        max_error = ROUNDING if keep else chosen.usual_error
    terms = search_terms(max_error, keep, metric, seconds, threads, has_inputs=inputs is not None)
    if inputs is None and chosen.needs_samples:
        raise UsageError(f"ranges are fitted to real samples; give them with {option('inputs')}")
    require_files(inputs)
    if output is not None:
        _check_name(output, chosen)
    original = load_runnable(model, example=example_of(inputs))
    if output is not None:
        _check_apart(output, original.path)
    preprocessing = preprocessing_of(original, processor, ImageOptions(image_size, mean, std))
    pins = replace(pins_of(shapes, dims, values, ignore_stored_shapes), trust_defaults=False)
    pins = pins.resolved(original.graph.inputs)
    with blaming(original.origin):
        if original.dialect.name not in (formats := TARGETS[chosen.name].formats):
            raise UsageError(
                f"{chosen.name} takes {' and '.join(formats)} models, "
                f"and this is in the {original.dialect.name} format"
            )
        require_searchable(original, pins)

    def read(pins: Pins) -> Samples:
        if inputs is None:
            return seeded_samples(original, pins)
        with progress("reading the samples"):
            given = samples_of(
                original, inputs, pins, preprocessing=preprocessing, labels=labels, keep=terms.keep
            )
        with blaming(original.origin):
            return given_samples(original, pins, given)

    samples = read(pins)
    if chosen.needs_static_shapes:
        used = preprocessing.processor if preprocessing and is_raw(inputs) else None
        with blaming(original.origin):
            sizes = static_shapes(samples, used if isinstance(used, TextProcessor) else None)
        samples = read(replace(pins, shapes=sizes)) if sizes_vary(samples) else samples
        pins = replace(pins, shapes=sizes)
    if chosen.needs_samples and samples.given < FEW:
        raise UsageError(
            f"ranges need {FEW} or more different samples, and there are {samples.given}; "
            "a hundred are better"
        )
    folder = new_folder()
    try:
        with blaming(original.origin), progress("quantize") as show:
            pinned = specialized(original, replace(pins, values={}))
            options = replace(terms, show=show)
            found = search_for(chosen, pinned, pins, samples, options, folder, precision)
            quantized = _result(original, chosen, found)
    finally:
        discard(folder)
    if output is not None:
        quantized.save(output)
    return quantized


def _check_name(output: str | PathLike[str], target: Target) -> None:
    """Before the work, which takes minutes."""
    path, suffix = Path(output).expanduser(), TARGETS[target.name].suffix
    with blaming(output):
        if path.suffix.lower() != suffix or path.is_dir():
            raise UsageError(f"{target.name} needs a file whose name ends in {suffix}")


def _check_apart(output: str | PathLike[str], original: Path | None) -> None:
    with blaming(output):
        if original and same_file(output, original):
            raise UsageError("this is the float model, which would be lost; name another file")


def _result(original: Model, target: Target, found: TargetResult) -> Quantized:
    if not (finished := found.finished):
        raise CheckError(shortfall(found))
    for each in finished.confirmations:
        if each.status == "failed":
            raise CheckError(f"the file fails in {each.by}, so it was not written: {each.finding}")
    leader, report = found.search.board.leader, quantization_document(original, target.name, found)
    return Quantized(
        Deferred(deepcopy, report),
        Deferred(quantization_page, report),
        error=leader.error or 0,
        metrics=[*leader.scores],
        layers=quantized_layers(found),
        check=Verdict(**report["check"]),
        confirmations=[*finished.confirmations],
        ports=[*finished.ports],
        _model=Transient(replace(finished.model, origin=original.origin, path=None)),
        _original_path=original.path,
        _report=report,
    )
