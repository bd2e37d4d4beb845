"""Task metrics over many samples: which outputs they suit, and whether their targets are kept."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, inf, isfinite
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorplan.engines.base import Tensors
from tensorplan.errors import UsageError
from tensorplan.evaluation.detections import detections_in, detector_outputs
from tensorplan.evaluation.intervals import FEWEST_FOR_A_MEAN, Interval
from tensorplan.evaluation.metrics import ROUNDING, relative_distance
from tensorplan.evaluation.padding import token_masks
from tensorplan.evaluation.samples import Annotated
from tensorplan.evaluation.task_metrics import (
    USUAL_NAMES,
    AccuracyDrop,
    Kind,
    Pair,
    TaskMetric,
    metric_named,
)
from tensorplan.ir import Array, Model

_EMBEDDINGS = re.compile("embed|hidden|pool|feature", re.IGNORECASE)
_CLASSES = re.compile("logit|prob|score|class|softmax|pred", re.IGNORECASE)
_LONGEST_VECTOR = 8192  # without an informative name, a longer one is taken for a signal
_MOST_ROWS, _MOST_SCORES = 1024, 512
_HUGE = 1e30
_CHANNELS_LAST_FORMATS = ("tflite", "tensorflow")
_SHOWN = {
    Kind.EMBEDDINGS: ("cosine", "recall@10"),
    Kind.CLASSES: ("top1", "top5", "kl", "accuracy_drop"),
    Kind.VECTORS: ("cosine", "top1", "accuracy_drop"),
    Kind.SCORE: ("spearman",),
    Kind.IDS: ("accuracy_drop",),
    Kind.SIGNAL: ("snr",),
    Kind.DETECTIONS: ("detections",),
}


@dataclass(frozen=True)
class Score:
    """A task metric on one output. `low` and `high` each hold with 95% confidence."""

    metric: str
    output: str
    value: float  # NaN if the outputs differ in shape, or in where they are finite
    low: float
    high: float
    samples: int
    target: float | None = None  # None if it is only shown
    status: Literal["kept", "missed", "unsure"] | None = None  # unsure: the interval spans it
    needed: int | None = None  # about how many samples would settle an unsure one
    before: float | None = None  # for `accuracy_drop`, the original's accuracy

    def __str__(self) -> str:
        digits = ".5g" if self.value > 0.99 else ".3g"
        interval = f"{self.low:{digits}} to {self.high:{digits}}"
        return f"{self.metric} {self.value:{digits}} ({interval})"


def score_fields(score: Score) -> dict[str, Any]:
    """For JSON, which has no infinities."""
    fields = vars(score).items()
    return {k: None if isinstance(v, float) and not isfinite(v) else v for k, v in fields}


def share_of_allowance(score: Score, *, is_first_look: bool = False) -> float:
    """The share of its allowance that a model uses, in terms of distance. Over 1 is too much.

    At a first look, on a few samples, a target that may yet be kept counts as kept.
    """
    metric, target = metric_named(score.metric), score.target
    if target is None or np.isnan(score.value):
        return 0 if target is None else inf
    worst, best = (score.high, score.low) if metric.is_loss else (score.low, score.high)
    allowed = metric.distance(target)
    if score.status == "kept" or (is_first_look and metric.distance(best) <= allowed):
        return min(metric.distance(score.value) / allowed, 1)
    return metric.distance(score.value if is_first_look else worst) / allowed


class _Measure(NamedTuple):
    metric: TaskMetric
    output: str
    target: float | None


class Observation(NamedTuple):
    """What the metrics need to remember of one sample."""

    by_measure: list[list[Any] | None]  # an item for each row of its batch; None if it is unlike
    is_same: bool  # but for rounding


class Scorer:
    """Scores other models' outputs against one original's: by `keep`, and by what else suits it.

    `feeds` and `expected` are any one sample, from which it learns what the outputs hold.
    """

    def __init__(
        self, original: Model | None, feeds: Tensors, expected: Tensors, keep: Mapping[str, float]
    ) -> None:
        self._original, outputs = original, dict(expected)
        self._detector, self._has_labels = detector_outputs(outputs), _label_of(feeds) is not None
        self._kinds = {name: kind for name, y in outputs.items() if (kind := self._kind(name, y))}
        masks = token_masks(original, feeds, outputs)
        rows = {name: self._rows(name, outputs, masks.get(name)) for name in self._kinds}
        self._shapes = {
            name: own[0].shape if own and isinstance(own[0], np.ndarray) else (1, 1)
            for name, own in rows.items()
        }
        self._batch = max([1, *map(len, rows.values())])
        self._measures = [m for name, x in keep.items() for m in self._asked(metric_named(name), x)]
        for output, kind in list(self._kinds.items())[:1]:
            shown = (metric_named(name) for name in _SHOWN[kind] if name not in keep)
            self._measures += [_Measure(m, output, None) for m in shown if self._suits(m, output)]

    @property
    def judged_outputs(self) -> set[str]:
        """Those that a target covers."""
        names = {m.output for m in self._measures if m.target is not None}
        return names | set(self._detector if names.intersection(self._detector) else ())

    @property
    def allowed_distance(self) -> float:
        """About the relative L2 distance at which the first target is missed."""
        return min((m.metric.distance(m.target) for m in self._measures if m.target), default=inf)

    @property
    def fewest_samples(self) -> int:
        """That can show every target, if no output changes."""
        asked = ((m.metric, m.target, self._shapes[m.output][0]) for m in self._measures)
        counts = (metric.fewest(target, max(size, 1)) for metric, target, size in asked if target)
        return ceil(max(counts, default=0) / self._batch)

    def margin(self, feeds: Tensors, expected: Tensors) -> float:
        """How near a sample is to a tie that a target turns on. Infinite if there is none."""
        expected, margins = dict(expected), [inf]
        masks = token_masks(self._original, feeds, expected)
        for metric, name, target in self._measures:
            if target is not None and self._kinds[name] is not Kind.DETECTIONS:
                rows = self._rows(name, expected, masks.get(name))
                margins += (metric.margin(_finite(row)) for row in rows)
        return min(margins)

    def observe(self, feeds: Tensors, expected: Tensors, found: Tensors) -> Observation:
        expected = dict(expected)
        masks = token_masks(self._original, feeds, expected)
        names = dict.fromkeys(measure.output for measure in self._measures)
        pairs = {name: self._pairs(name, feeds, expected, found, masks.get(name)) for name in names}
        observed = [
            None if (own := pairs[output]) is None else list(map(metric.observe, own))
            for metric, output, _ in self._measures
        ]
        return Observation(observed, relative_distance(expected, found) <= ROUNDING)

    def scores(self, observations: Sequence[Observation]) -> list[Score]:
        """Outputs that differ by rounding alone keep every target, however few the samples are."""
        is_same, scores = all(each.is_same for each in observations), list[Score]()
        for at, (metric, output, target) in enumerate(self._measures):
            each = [observation.by_measure[at] for observation in observations]
            rows = [row for sample in each for row in sample or ()]
            is_unlike = not rows or any(sample is None for sample in each)
            found = Interval(np.nan, np.nan, np.nan) if is_unlike else metric.estimate(rows)
            before = None if is_unlike else metric.before(rows)
            score = Score(metric.name, output, *found, len(each), target, before=before)
            if target is not None:
                status = ("kept", None) if is_same else _status(metric, found, target, len(each))
                scores.append(replace(score, status=status[0], needed=status[1]))
            elif not is_unlike and (found.low, found.high) != (0, 1):  # which says nothing
                scores.append(score)
        return scores

    def _asked(self, metric: TaskMetric, target: float) -> Iterator[_Measure]:
        if isinstance(metric, AccuracyDrop) and not self._has_labels:
            raise UsageError(
                f"{metric.name} needs labels: a column named label, a folder for each class, or "
                "an array named labels"
            )
        if not (outputs := [name for name in self._kinds if self._suits(metric, name)]):
            held = "; ".join(f"'{name}' holds {kind.value}" for name, kind in self._kinds.items())
            usual = map(metric_named, USUAL_NAMES)
            suited = [m.name for m in usual if any(self._suits(m, name) for name in self._kinds)]
            raise UsageError(
                f"{metric.name} needs {metric.needs}, but {held or 'no output is an array'}. "
                f"Metrics that suit this model: {', '.join(suited) or 'none'}"
            )
        for output in outputs[:1] if isinstance(metric, AccuracyDrop) else outputs:
            yield _Measure(metric, output, target)

    def _suits(self, metric: TaskMetric, output: str) -> bool:
        is_possible = self._has_labels or not isinstance(metric, AccuracyDrop)
        return is_possible and metric.suits(self._kinds[output], self._shapes[output][1])

    def _kind(self, name: str, output: object) -> Kind | None:
        if name in self._detector:
            return Kind.DETECTIONS if name == self._detector[0] else None
        if not isinstance(output, np.ndarray) or output.dtype.kind not in "fiu":
            return None
        if output.dtype.kind != "f":
            return Kind.IDS
        if np.prod((output := _as_batch(output)).shape[1:]) == 1:
            return Kind.SCORE
        if _EMBEDDINGS.search(name):
            return Kind.EMBEDDINGS
        if _CLASSES.search(name):
            return Kind.CLASSES
        lengths = [length for length in output.shape[1:] if length > 1]
        is_signal = output.ndim > 3 and len(lengths) > 1
        is_long = len(lengths) == 1 and lengths[0] > _LONGEST_VECTOR
        return Kind.SIGNAL if is_signal or is_long else Kind.VECTORS

    def _rows(self, name: str, outputs: Tensors, mask: Array | None) -> list[Any]:
        """An output for each input of the batch, as [positions, width]."""
        if (kind := self._kinds[name]) is Kind.DETECTIONS:
            return detections_in(outputs, self._detector)
        batch = _as_batch(outputs[name])
        rows = list(batch)
        if mask is not None and batch.shape[:2] == mask.shape:
            rows = [row[is_real] for row, is_real in zip(rows, mask, strict=True)]
        elif batch.ndim > 3 and self._has_channels_first(batch.shape):
            rows = list(np.moveaxis(batch, 1, -1))
        return [_as_positions(row, kind) for row in rows if row.size]

    def _has_channels_first(self, shape: tuple[int, ...]) -> bool:
        """Of an image. ONNX files come in both layouts, so two equal sides decide for them."""
        if self._original and self._original.dialect.name in _CHANNELS_LAST_FORMATS:
            return False
        return not shape[1] == shape[2] != shape[-1]

    def _pairs(
        self, name: str, feeds: Tensors, expected: Tensors, found: Tensors, mask: Array | None
    ) -> list[Pair] | None:
        """None if the outputs differ in shape, or in where they are finite."""
        is_detector = self._kinds[name] is Kind.DETECTIONS
        if any(key not in found for key in (self._detector if is_detector else [name])):
            return None
        if not is_detector and np.shape(found[name]) != np.shape(expected[name]):
            return None
        wanted, given = (self._rows(name, outputs, mask) for outputs in (expected, found))
        if not is_detector:
            if not all(map(np.array_equal, map(np.isfinite, wanted), map(np.isfinite, given))):
                return None
            wanted, given = list(map(_finite, wanted)), list(map(_finite, given))
        query, labels = getattr(feeds, "query", None), _labels_by_row(feeds, len(wanted), mask)
        return [Pair(*row, query) for row in zip(wanted, given, labels, strict=False)]


def _as_batch(output: Array) -> Array:
    """A first axis that is very long, or the only one, is seldom a batch."""
    is_one = not output.ndim or len(output) > (_MOST_ROWS if output.ndim > 1 else _MOST_SCORES)
    return output[None] if is_one else output


def _as_positions(row: Array, kind: Kind) -> Array:
    if kind is Kind.IDS:
        return row.reshape(-1, 1)
    row = np.atleast_1d(np.squeeze(row) if row.ndim > 2 else row).astype(np.float64)
    row = row.T if row.shape[1:] == (1,) else row  # a score for each position
    if kind is Kind.SIGNAL:
        return row.reshape(1, -1)
    return row.reshape(-1, row.shape[-1])


def _finite(row: Array) -> Array:
    return np.nan_to_num(row, neginf=-_HUGE, posinf=_HUGE)


def _label_of(feeds: Tensors) -> Any:
    return feeds.label if isinstance(feeds, Annotated) else None


def _labels_by_row(feeds: Tensors, rows: int, mask: Array | None) -> list[Any]:
    if (label := _label_of(feeds)) is None:
        return [None] * rows
    if np.size(label) % max(rows, 1):
        raise UsageError(f"a sample has {rows} rows, and {np.size(label)} labels")
    labels = np.reshape(label, (max(rows, 1), -1))
    is_by_token = mask is not None and mask.shape == labels.shape
    return list(map(np.compress, mask, labels) if mask is not None and is_by_token else labels)


def _status(
    metric: TaskMetric, found: Interval, target: float, samples: int
) -> tuple[Literal["kept", "missed", "unsure"], int | None]:
    sign = -1 if metric.is_loss else 1
    lead, width = sign * (found.value - target), abs(found.value - found[1 if sign > 0 else 2])
    if not lead >= 0:
        return "missed", None
    if width <= lead:
        return "kept", None
    if samples < FEWEST_FOR_A_MEAN or not lead:
        return "unsure", max(metric.fewest(target, 1), samples + 1) if lead else None
    if not metric.distance(found.value):  # with no miss, the width falls as 1/n, and not its root
        return "unsure", ceil(samples * np.log1p(-min(width, 0.99)) / np.log1p(-min(lead, 0.99)))
    return "unsure", ceil(samples * (width / lead) ** 2)
