"""What a search is asked for, and a candidate: a model on an engine, with what was measured."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from tensorplan.engines.config import EngineConfig
from tensorplan.evaluation.metrics import Metric
from tensorplan.evaluation.scoring import Score
from tensorplan.quantization.schemes import Precisions


class Goal(StrEnum):
    SPEED = "speed"
    SIZE = "size"
    COST = "cost"  # on a target that is not here, by its estimate


@dataclass(frozen=True)
class SearchOptions:
    goal: Goal
    max_error: float  # infinite where only `keep` limits it
    metric: Metric | None
    seconds: float
    threads: int | None
    backends: Sequence[str]
    device: str | None
    show: Callable[[str, float | None], None]  # the step at hand, and the share that is done
    keep: Mapping[str, float] = field(default_factory=dict)  # targets for task metrics
    clients: int | None = None  # that call at the same time
    is_for_tail: bool = False  # speed is then the 99th percentile of their latency
    must_quantize: bool = False  # the original is then no answer, however fast it is
    tries_silence: bool = False  # the error must also hold where the main input is all zeros


@dataclass(eq=False)
class Candidate:
    variant: str  # how the graph was rewritten
    engine: EngineConfig
    mixture: Precisions = field(default_factory=dict)
    path: Path | None = None  # None once its file is deleted
    file_bytes: int | None = None
    error: float | None = None  # the largest on the held-out samples, or else on the fitted ones
    samples: int = 0  # behind that error
    is_held_out: bool = False
    bound: float | None = None  # the least `max_error` that admits it, with the margin
    scores: Sequence[Score] = ()  # task metrics, on the same samples as `error`
    rejection: str | None = None  # what is wrong with its outputs, where `bound` does not say it
    speedup: float | None = None  # over the original, with which it took turns; or as estimated
    standard_error: float = 0  # of `speedup`, as a share of it
    failure: str | None = None  # why it does not run, or may not be trusted to
    is_rounded: bool = False  # the layers that `mixture` leaves out are not in float32 either

    @property
    def is_lossy(self) -> bool:
        return bool(self.mixture or self.is_rounded or self.engine.precision)

    @property
    def precisions(self) -> dict[str, int]:
        """How many layers have each."""
        return dict(Counter(self.mixture.values()).most_common())
