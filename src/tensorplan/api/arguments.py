"""Arguments as callers write them: one item for a list, NumPy's numbers, arrays or their file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from inspect import signature
from math import inf
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

from tensorplan.errors import TensorplanError, UsageError, option
from tensorplan.inference import Pins
from tensorplan.limits import MAX_THREADS

if TYPE_CHECKING:
    from tensorplan.evaluation.metrics import Metric

_T = TypeVar("_T")
GivenShapes: TypeAlias = Mapping[str, Sequence[int | str | None]] | None
GivenDims: TypeAlias = Mapping[str, int | str] | None
GivenValues: TypeAlias = Mapping[str, object] | None
GivenInputs: TypeAlias = Mapping[str, Any] | str | PathLike[str] | None
GivenSamples: TypeAlias = GivenInputs | Sequence[GivenInputs]


def several(given: object) -> list[Any]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [given]


def by_name(name: str, given: Mapping[str, _T] | None) -> Mapping[str, _T]:
    if not isinstance(given, Mapping | None):
        raise UsageError(f"{name} must be a dict by name, not {given!r:.40}")
    return given or {}


def pins_of(
    shapes: GivenShapes, dims: GivenDims, values: GivenValues, ignore_stored_shapes: bool = False
) -> Pins:
    for name, shape in by_name("shapes", shapes).items():
        if isinstance(shape, str) or not isinstance(shape, Sized):
            raise UsageError(f"the shape of '{name}' must be like (1, 128), not {shape!r:.40}")
    return Pins(
        shapes or {}, by_name("dims", dims), by_name("values", values), ignore_stored_shapes
    )


def whole_number(name: str, given: object, least: int = 1) -> int:
    if not isinstance(given, Integral) or isinstance(given, bool) or int(given) < least:
        raise UsageError(f"{name} must be a whole number, {least} or more, not {given!r:.40}")
    return int(given)


def checked_threads(given: object) -> int | None:
    threads = None if given is None else whole_number("threads", given)
    if threads and threads > MAX_THREADS:
        raise UsageError(f"threads must be from 1 to {MAX_THREADS}, not {threads}")
    return threads


def arrays_of(inputs: GivenInputs) -> Mapping[str, Any] | None:
    if isinstance(inputs, str | PathLike):
        from tensorplan.evaluation.arrays import read_npz

        return read_npz(Path(inputs).expanduser())
    if not isinstance(inputs, Mapping | None):
        raise UsageError("inputs are a dict of arrays by name, or the path of an .npz file")
    return inputs


def all_arrays_of(inputs: GivenSamples) -> list[Mapping[str, Any]]:
    listed = inputs if isinstance(inputs, list | tuple) else [cast(GivenInputs, inputs)]
    return [arrays_of(each) or {} for each in listed]


def checked_error(max_error: float) -> float:
    if not (
        isinstance(max_error, Real) and not isinstance(max_error, bool) and 0 <= max_error < inf
    ):
        raise UsageError(f"{option('max_error')} must be 0 or more, such as 0.01 for 1%")
    return float(max_error)


def guarded_metric(metric: "Metric | None") -> "Metric | None":
    """It is given the inputs too, if it has a third parameter without a default."""

    def guarded(*tensors: Mapping[str, Any]) -> float:
        assert metric
        with users_code("the metric"):
            return float(metric(*tensors[: 2 if _takes_two(metric) else 3]))

    return metric and guarded


def _takes_two(function: "Metric") -> bool:
    try:
        signature(function).bind(None, None)
    except TypeError:
        return False
    return True


def checked_keep(keep: Mapping[str, float] | None, *, has_inputs: bool) -> dict[str, float]:
    """Targets for task metrics, by the metrics' names."""
    from tensorplan.evaluation.task_metrics import checked_target, metric_named

    for name, target in (given := by_name("keep", keep)).items():
        if not isinstance(target, Real) or isinstance(target, bool):
            raise UsageError(f"the target for {name} must be a number, not {target!r:.40}")
    targets = {str(k): checked_target(metric_named(str(k)), float(x)) for k, x in given.items()}
    if targets and not has_inputs:
        raise UsageError(f"{option('keep')} is judged on real samples; give {option('inputs')}")
    return targets


@contextmanager
def users_code(subject: str, *passing: type[Exception]) -> Iterator[None]:
    """So that a mistake in a function that the user gave is not blamed on the model."""
    try:
        yield
    except passing:
        raise
    except Exception as error:
        cause = error if isinstance(error, TensorplanError) else repr(error)
        raise UsageError(f"{subject} failed: {cause}") from error
