"""The measures by which a model's users judge it, such as the cosine of embeddings.

A metric observes each input's outputs, and then estimates its value from all that it observed.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from math import ceil, inf, log10, sqrt
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy  # which loads `special` on first use, as that takes 0.2 s

from tensorplan.errors import UsageError, no_such
from tensorplan.evaluation.detections import shared_detections
from tensorplan.evaluation.intervals import (
    FEWEST_FOR_A_MEAN,
    Interval,
    correlation_interval,
    difference_interval,
    mean_interval,
    share_interval,
    trials_to_show,
)
from tensorplan.ir import Array

_DISTANCE_PER_MISS = 3  # roughly: logits that are 3% off change 1% of a classifier's answers
_MOST_RANKED = 2000  # embeddings, as each is compared with each
_TINY = 1e-30


class Kind(Enum):
    """What an output holds, as far as its name and its shape tell."""

    EMBEDDINGS = "embeddings"
    CLASSES = "scores of classes"
    VECTORS = "vectors"  # which may be either of those
    SCORE = "one score for each input"
    IDS = "ids"
    SIGNAL = "an image or a signal"
    DETECTIONS = "detections"


class Pair(NamedTuple):
    """One input's output from both models, as [positions, width] without the padding."""

    expected: Any
    found: Any
    label: Any = None  # the right class, or one for each position
    query: object = None  # inputs with the same one are ranked against each other


@dataclass(frozen=True)
class TaskMetric:
    name: str
    at: float = 0  # the number in its name, as in recall@10

    kinds: ClassVar[tuple[Kind, ...]] = ()
    needs: ClassVar[str] = ""  # those kinds, in words
    is_loss: ClassVar[bool] = False  # lower is better
    most: ClassVar[float] = 1  # a target is above 0 and below this

    def suits(self, kind: Kind, width: int) -> bool:
        return kind in self.kinds

    def observe(self, pair: Pair) -> Any:
        raise NotImplementedError

    def estimate(self, observed: Sequence[Any]) -> Interval:
        raise NotImplementedError

    def before(self, observed: Sequence[Any]) -> float | None:
        """The original's own figure, for a metric that is a drop from it."""
        return None

    def distance(self, value: float) -> float:
        """About the relative L2 distance at which it has this value. It only steers a search."""
        raise NotImplementedError

    def fewest(self, target: float, positions: int) -> int:
        """The fewest inputs that can show a target, if each has this many positions."""
        return FEWEST_FOR_A_MEAN

    def margin(self, expected: Array) -> float:
        """How far the original's scores for one input must move to count. Infinite where the
        metric does not turn on near ties."""
        return inf


class _Share(TaskMetric):
    """It observes hits and trials."""

    def estimate(self, observed: Sequence[Any]) -> Interval:
        return share_interval(observed)

    def distance(self, value: float) -> float:
        return _DISTANCE_PER_MISS * (1 - value)

    def fewest(self, target: float, positions: int) -> int:
        return max(ceil(trials_to_show(target) / positions), FEWEST_FOR_A_MEAN)


class Cosine(TaskMetric):
    kinds, needs = (Kind.EMBEDDINGS, Kind.CLASSES, Kind.VECTORS, Kind.SIGNAL), "vectors"

    def observe(self, pair: Pair) -> float:
        gaps = _unit(pair.expected) - _unit(pair.found)
        is_lost = pair.expected.any(1) != pair.found.any(1)
        return float(np.where(is_lost, 0, 1 - np.square(gaps).sum(1) / 2).mean())

    def estimate(self, observed: Sequence[float]) -> Interval:
        return mean_interval(observed).clipped(-1, 1)

    def distance(self, value: float) -> float:
        return sqrt(2 * (1 - value))


class TopK(_Share):
    """How often the original's answer is among the other model's first few."""

    kinds, needs = (
        (Kind.CLASSES, Kind.VECTORS, Kind.IDS),
        "scores of classes, with more classes than it counts",
    )

    def suits(self, kind: Kind, width: int) -> bool:
        return self.at == 1 if kind is Kind.IDS else kind in self.kinds and width > self.at

    def observe(self, pair: Pair) -> tuple[int, int]:
        answers = _answers(pair.expected)
        if self.at == 1:
            return int((answers == _answers(pair.found)).sum()), len(answers)
        rivals = pair.found >= np.take_along_axis(pair.found, answers[:, None], 1)
        return int((rivals.sum(1) <= self.at).sum()), len(answers)

    def margin(self, expected: Array) -> float:
        return _lead(expected, int(self.at))


class AccuracyDrop(_Share):
    kinds, needs, is_loss = TopK.kinds, "scores of classes", True

    def observe(self, pair: Pair) -> tuple[int, int, int, int]:
        if (answers := len(_answers(pair.expected))) != np.size(pair.label):
            raise UsageError(
                f"a sample has {np.size(pair.label)} labels where {answers} would fit; "
                "give one class number for each answer, and not a one-hot row"
            )
        was, now = (_answers(side) == np.ravel(pair.label) for side in pair[:2])
        return int((was & ~now).sum()), int((now & ~was).sum()), int(was.sum()), len(was)

    def estimate(self, observed: Sequence[tuple[int, int, int, int]]) -> Interval:
        lost = share_interval([(lost, count) for lost, *_, count in observed])
        gained = share_interval([(gained, count) for _, gained, _, count in observed])
        return difference_interval(lost, gained)

    def before(self, observed: Sequence[tuple[int, int, int, int]]) -> float:
        *_, right, count = map(sum, zip(*observed, strict=True))
        return right / max(count, 1)

    def distance(self, value: float) -> float:
        return _DISTANCE_PER_MISS * max(value, 0)

    def fewest(self, target: float, positions: int) -> int:
        return super().fewest(1 - target, positions)

    def margin(self, expected: Array) -> float:
        return _lead(expected, 1)


class KlDivergence(TaskMetric):
    """Kullback and Leibler's, in nats, of the other model's classes from the original's."""

    kinds, needs, is_loss, most = (Kind.CLASSES, Kind.VECTORS), "scores of classes", True, inf

    def observe(self, pair: Pair) -> float:
        are_shares = pair.expected.min() >= 0 and np.allclose(pair.expected.sum(1), 1, atol=0.02)
        logits = (np.log(side.clip(_TINY)) if are_shares else side for side in pair[:2])
        p, q = (scipy.special.log_softmax(side, 1) for side in logits)
        return float((np.exp(p) * (p - q)).sum(1).mean())

    def estimate(self, observed: Sequence[float]) -> Interval:
        return mean_interval(observed).clipped(0, inf)

    def distance(self, value: float) -> float:
        return sqrt(value)


class SignalToNoise(TaskMetric):
    """In decibels, of the mean share of noise, so that clean inputs hide no noisy one."""

    kinds, needs, most = (*Cosine.kinds, Kind.SCORE), "floats", inf

    def observe(self, pair: Pair) -> float:
        noise, signal = np.square(pair.expected - pair.found).sum(), np.square(pair.expected).sum()
        return float(noise / max(signal, _TINY))

    def estimate(self, observed: Sequence[float]) -> Interval:
        value, low, high = (-10 * log10(max(share, _TINY)) for share in mean_interval(observed))
        return Interval(value, high, low)

    def distance(self, value: float) -> float:
        return float(10 ** (-value / 20))


class _Ranking(TaskMetric):
    """Scores rank the inputs that share a query. Embeddings rank all the others, for each input."""

    kinds = Kind.EMBEDDINGS, Kind.VECTORS, Kind.SCORE
    needs = "embeddings, or one score for each input"

    def observe(self, pair: Pair) -> Pair:
        return pair._replace(expected=pair.expected.mean(0), found=pair.found.mean(0))

    def rankings(self, pairs: Sequence[Pair], shortest: int) -> list[tuple[Array, Array]]:
        """Without enough long ones, all the scores make one ranking."""
        if len({len(pair.expected) for pair in pairs}) > 1:
            return []
        a, b = (np.array([pair[side] for pair in pairs]) for side in (0, 1))
        if a.shape[1] > 1:
            a, b = a[:_MOST_RANKED], b[:_MOST_RANKED]
            others = ~np.eye(len(a), dtype=bool)
            a, b = ((x @ x.T)[others].reshape(len(x), -1) for x in (_unit(a), _unit(b)))
            return list(zip(a, b, strict=True))
        by_query = defaultdict(list)
        for place, pair in enumerate(pairs):
            by_query[pair.query].append(place)
        groups = [places for places in by_query.values() if len(places) >= shortest]
        if len(groups) < FEWEST_FOR_A_MEAN:
            return [(a[:, 0], b[:, 0])]
        return [(a[places, 0], b[places, 0]) for places in groups]


class Recall(_Ranking, _Share):
    """The share of the original's first few that the other model has among its own."""

    def estimate(self, observed: Sequence[Pair]) -> Interval:
        k = int(self.at)
        rankings = [ranking for ranking in self.rankings(observed, k + 1) if len(ranking[0]) > k]
        firsts = ([np.argsort(-side, kind="stable")[:k] for side in sides] for sides in rankings)
        return share_interval([(len({*a.tolist()} & {*b.tolist()}), k) for a, b in firsts])

    def fewest(self, target: float, positions: int) -> int:
        return max(super().fewest(target, int(self.at)), 4 * int(self.at))


class RankCorrelation(_Ranking):
    """Spearman's."""

    def estimate(self, observed: Sequence[Pair]) -> Interval:
        correlations = [_spearman(*ranking) for ranking in self.rankings(observed, 3)]
        if len(correlations) == 1:
            return correlation_interval(correlations[0], len(observed))
        return mean_interval(correlations or [np.nan]).clipped(-1, 1)

    def distance(self, value: float) -> float:
        return sqrt(1 - value)


class SharedDetections(_Share):
    kinds, needs = (Kind.DETECTIONS,), "boxes with their scores"

    def observe(self, pair: Pair) -> tuple[float, float]:
        shared, total = shared_detections(pair.expected, pair.found, self.at)
        return shared / 2, total / 2  # both sides have counted each


def _unit(rows: Array) -> Array:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(_TINY))


def _answers(scores: Array) -> Array:
    return scores.argmax(1) if scores.dtype.kind == "f" else scores.ravel()


def _lead(scores: Array, places: int) -> float:
    """Of an input's best class over the one that many places behind. An input with many answers,
    as a token classifier gives, is about as likely to hold a near tie as any other."""
    if scores.dtype.kind != "f" or len(scores) != 1 or scores.shape[1] <= places:
        return inf
    ranked = np.sort(scores[0])
    return float(ranked[-1] - ranked[-1 - places])


def _spearman(a: Array, b: Array) -> float:
    def centred_ranks(scores: Array) -> Array:
        _, places, counts = np.unique(scores, return_inverse=True, return_counts=True)
        return np.asarray((counts.cumsum() - counts / 2)[places] - len(scores) / 2)

    x, y = centred_ranks(a), centred_ranks(b)
    if np.array_equal(x, y):
        return 1
    return float(x @ y / max(np.linalg.norm(x) * np.linalg.norm(y), _TINY))


_METRICS: dict[str, Callable[[str, float], TaskMetric]] = {
    "cosine": Cosine,
    r"top-?([1-9]\d*)": TopK,
    r"recall@([1-9]\d*)": Recall,
    "spearman": RankCorrelation,
    "kl": KlDivergence,
    r"detections(?:@(0?\.\d+))?": lambda name, at: SharedDetections(name, at or 0.25),
    "snr": SignalToNoise,
    "accuracy[-_]drop": AccuracyDrop,
}
USUAL_NAMES = "cosine top1 top5 recall@10 spearman kl detections snr accuracy_drop".split()  # noqa: SIM905


def metric_named(name: str) -> TaskMetric:
    for pattern, make in _METRICS.items():
        if match := re.fullmatch(pattern, name.strip().lower()):
            return make(name, float(match[1]) if match.lastindex else 0)
    raise no_such("metric", name, USUAL_NAMES)


def checked_target(metric: TaskMetric, target: float) -> float:
    if not 0 < target < metric.most:
        limits = "above 0" if metric.most == inf else "above 0 and below 1"
        raise UsageError(f"the target for {metric.name} must be {limits}, not {target}")
    return target
