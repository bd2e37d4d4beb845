"""The arguments that `tune` and `quantize` share."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from tensorplan.api.arguments import (
    checked_error,
    checked_keep,
    checked_threads,
    guarded_metric,
)
from tensorplan.cost.device import is_number
from tensorplan.errors import UsageError, option
from tensorplan.evaluation.metrics import ROUNDING, Metric
from tensorplan.formats.footprint import require_weights
from tensorplan.inference import Pins
from tensorplan.ir import Model
from tensorplan.ops.datasets import is_pipeline
from tensorplan.rewrite.specializing import specialized
from tensorplan.tuning.candidates import Goal, SearchOptions


def search_terms(
    max_error: float,
    keep: Mapping[str, float] | None,
    metric: Metric | None,
    seconds: float,
    threads: int | None,
    *,
    has_inputs: bool,
) -> SearchOptions:
    """Checks the options. With `keep` and the default error, only the targets limit the error."""
    max_error, metric = checked_error(max_error), guarded_metric(metric)
    if not (is_number(seconds) and 0 < seconds < inf):
        raise UsageError(f"{option('seconds')} must be above 0")
    if targets := checked_keep(keep, has_inputs=has_inputs):
        max_error = inf if max_error == ROUNDING and not metric else max_error
    threads = checked_threads(threads)
    return SearchOptions(
        Goal.SPEED, max_error, metric, seconds, threads, (), None, lambda *_: None, targets
    )


def require_searchable(model: Model, pins: Pins) -> None:
    if is_pipeline(model.graph):
        raise UsageError("this is a tf.data graph, which `optimize` makes faster")
    require_weights(model)
    specialized(model, replace(pins, values={}))  # which refuses sizes that it cannot take


def example_of(inputs: object) -> Mapping[str, Any] | None:
    """The first rows of samples that are arrays, for tracing a module."""
    first = next(iter(inputs), None) if isinstance(inputs, list | tuple) else inputs
    if not isinstance(first, Mapping):
        return None
    return {
        k: x[:2] if np.ndim(x) else x
        for k, x in first.items()
        if isinstance(x, np.ndarray) and k != "labels"
    }
