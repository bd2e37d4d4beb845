"""Samples that are text, images or sounds, and the preprocessing that makes arrays of them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple, cast
from zipfile import is_zipfile

import numpy as np

from tensorplan.api.arguments import all_arrays_of, several
from tensorplan.errors import UsageError, blaming, option
from tensorplan.evaluation.samples import Annotated, Samples, given_sample, spread
from tensorplan.evaluation.task_metrics import AccuracyDrop, metric_named
from tensorplan.exporting.repositories import preprocessing_at
from tensorplan.exporting.sources import exported_preprocessing, preprocessing_failure
from tensorplan.formats.folders import plan_file_at
from tensorplan.inference import Pins
from tensorplan.inference.pins import NO_PINS, input_facts
from tensorplan.inference.symbols import Symbols
from tensorplan.ir import Fact, Model
from tensorplan.plans.schema import read_plan
from tensorplan.preprocessing.examples import SUFFIXES, class_numbers, read_examples
from tensorplan.preprocessing.feeding import Feeder, has_channels_last
from tensorplan.preprocessing.images import ImageProcessor
from tensorplan.preprocessing.stored import Preprocessing
from tensorplan.preprocessing.tables import OTHER_TABLES, Example
from tensorplan.preprocessing.text import TextProcessor

_MOST_TEXTS, _MOST_FILES = 4096, 640  # that are prepared, unless a target needs more
_RAW_SUFFIXES = {suffix for suffixes in SUFFIXES.values() for suffix in (*suffixes, *OTHER_TABLES)}


class ImageOptions(NamedTuple):
    size: int | Sequence[int] | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None


def preprocessing_of(
    model: Model, processor: str | PathLike[str] | None = None, image: ImageOptions | None = None
) -> Preprocessing | None:
    """The preprocessing that is asked for, or else the one that came with the model."""
    if image and any(each is not None for each in image):
        if processor is not None:
            raise UsageError(f"give {option('processor')} or an image's size, mean and deviation")
        return Preprocessing(_image_processor(model, image))
    if processor is not None:
        with blaming(processor):
            return _of_plan_in(processor) or preprocessing_at(fspath(processor))
    return _of_plan_in(model.origin) or exported_preprocessing(model)


def no_preprocessing(model: Model, advice: str) -> UsageError:
    """The error for raw inputs to a model that has no preprocessing."""
    cause = preprocessing_failure(model) or f"the model does not say how. {advice}"
    return UsageError(f"raw inputs cannot be prepared: {cause}")


def _of_plan_in(folder: str | PathLike[str]) -> Preprocessing | None:
    plan_file = plan_file_at(folder)
    return read_plan(plan_file).preprocessing if plan_file and plan_file.is_file() else None


def _image_processor(model: Model, image: ImageOptions) -> ImageProcessor:
    """What is not given comes from the model's input. Floats are scaled to 0 to 1 first."""
    fact = next(iter(_needed_inputs(model, NO_PINS).values()), None)
    if not (fact and fact.shape and fact.rank == 4):
        raise UsageError(f"an image needs an input of 4 dims, and the model's is {fact}")
    channels, *sides = (
        fact.shape[at] for at in ((3, 1, 2) if has_channels_last(fact) else (1, 2, 3))
    )
    size: list[Any] = sides if image.size is None else several(image.size)
    if not all(isinstance(side, int | np.integer) for side in size):
        raise UsageError(f"the model takes {fact}; give a size with {option('image_size')}")
    try:
        mean, std = (
            tuple(map(float, several(usual if given is None else given)))
            for given, usual in ((image.mean, 0), (image.std, 1))
        )
    except (TypeError, ValueError):
        raise UsageError(f"{option('mean')} and {option('std')} must be numbers") from None
    # A mean such as 127.5 is plainly in the units of the pixels.
    is_in_pixels = fact.dtype.is_integer or max([*mean, *std], default=0) > 1
    return ImageProcessor(
        tuple(map(int, size if size[1:] else size * 2)),
        scale=1 if is_in_pixels else 1 / 255,
        mean=mean,
        std=std,
        channels="L" if channels == 1 else "RGB",
    )


def _needed_inputs(model: Model, pins: Pins) -> dict[str, Fact]:
    facts = input_facts(model.graph, replace(pins, values={}), Symbols(pins.dim_values()))
    pairs = zip(model.graph.inputs, facts, strict=True)
    return {v.name: fact for v, fact in pairs if not (v.is_optional or v.name in pins.values)}


def feeder_for(model: Model, preprocessing: Preprocessing, pins: Pins = NO_PINS) -> Feeder:
    return Feeder(preprocessing.processor, _needed_inputs(model, pins))


def with_batches(
    samples: Samples, model: Model, preprocessing: Preprocessing, pins: Pins
) -> Samples:
    """The samples with the batches to time, grouped as `Session.predict` groups them."""
    batches = feeder_for(model, preprocessing, pins).batches(samples.fitted + samples.held_out)
    return samples._replace(requests=[given_sample(model, pins, feeds) for _, feeds in batches])


def require_files(inputs: object) -> None:
    for each in inputs if isinstance(inputs, list | tuple) else [inputs]:
        if isinstance(each, PathLike) or (isinstance(each, str) and each is inputs):
            with blaming(each):
                Path(each).expanduser().stat()


def is_raw(inputs: object) -> bool:
    """Whether samples are anything but arrays by name and .npz files."""

    def is_arrays(each: object) -> bool:
        if isinstance(each, PathLike) or (isinstance(each, str) and each is inputs):
            return not _is_raw_path(Path(fspath(each)).expanduser())
        return isinstance(each, Mapping | None) or (
            isinstance(each, str) and each.lower().endswith(".npz")
        )

    return not all(map(is_arrays, inputs if isinstance(inputs, list | tuple) else [inputs]))


def _is_raw_path(path: Path) -> bool:
    """Where a file's name does not tell, its contents do: an .npz file is a zip archive."""
    if path.is_dir() or (suffix := path.suffix.lower()) in _RAW_SUFFIXES:
        return True
    return suffix not in (".npz", ".npy") and path.is_file() and not is_zipfile(path)


def samples_of(
    model: Model,
    inputs: Any,
    pins: Pins = NO_PINS,
    *,
    preprocessing: Preprocessing | None = None,
    labels: Sequence[object] | None = None,
    keep: Mapping[str, float] = {},
) -> list[Mapping[str, Any]]:
    """Arrays by name, from samples in any form. Raw ones come with their labels and queries."""
    if not is_raw(inputs):
        if labels is not None:
            raise UsageError("beside arrays, give the labels as one more, named labels")
        return all_arrays_of(inputs)
    preprocessing = preprocessing or preprocessing_of(model)
    if preprocessing is None and isinstance(inputs, np.ndarray):
        return all_arrays_of(cast(Any, inputs))  # which says that arrays need names
    with blaming(model.origin):
        if preprocessing is None:
            raise no_preprocessing(
                model,
                f"Name its repository with {option('processor')}, "
                f"or for images give {option('mean')} and {option('std')}. "
                "Arrays go in an .npz file, from numpy.savez",
            )
        feeder = feeder_for(model, preprocessing, pins)
    examples = _examples(inputs, feeder)
    if labels is not None:
        if len(labels) != len(examples):
            raise UsageError(f"there are {len(labels)} labels for {len(examples)} samples")
        examples = [Example(e.item, label) for e, label in zip(examples, labels, strict=True)]
    metrics = {metric_named(name): target for name, target in keep.items()}
    try:
        classes: Sequence[int | None] = class_numbers(examples, preprocessing.labels)
    except UsageError:
        if labels is not None or any(isinstance(metric, AccuracyDrop) for metric in metrics):
            raise
        classes = [None] * len(examples)  # folders and columns may stand for other things
    annotated = [
        Annotated(
            {"item": item}, label, item[0] if isinstance(item, tuple | list) and item else None
        )
        for (item, _), label in zip(examples, classes, strict=True)
    ]
    usual = _MOST_TEXTS if isinstance(feeder.processor, TextProcessor) else _MOST_FILES
    most = max([usual, *(4 * metric.fewest(target, 1) for metric, target in metrics.items())])
    return [Annotated(feeder.feeds(a["item"]), a.label, a.query) for a in spread(annotated, most)]


def _examples(inputs: Any, feeder: Feeder) -> list[Example]:
    """In a list for a model of text, a string is a text, unless it names a file of them."""
    processor, examples = feeder.processor, list[Example]()
    text = processor if isinstance(processor, TextProcessor) else None

    def is_path(each: object) -> bool:
        if text and isinstance(each, str) and each is not inputs:
            return each.lower().endswith(SUFFIXES["text"]) and os.path.isfile(each)  # noqa: PTH113
        return isinstance(each, str | PathLike)

    for each in inputs if isinstance(inputs, list | tuple) else [inputs]:
        examples += (
            read_examples(Path(each).expanduser(), processor) if is_path(each) else [Example(each)]
        )
    if text and not text.takes_pairs:  # an embedding model embeds each text of a pair
        parts = (e.item if isinstance(e.item, tuple | list) else [e.item] for e in examples)
        return [Example(item) for items in parts for item in items]
    return examples
