"""A candidate, which is a model on an engine, and what was measured of it."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from tensorplan.placement.engine import Engine
from tensorplan.tuning.narrowing import Mixture


class Goal(StrEnum):
    SPEED = "speed"
    SIZE = "size"


@dataclass(eq=False)
class Candidate:
    form: str
    engine: Engine
    mixture: Mixture = field(default_factory=dict)
    path: Path | None = None
    file_bytes: int | None = None
    error: float | None = None  # the largest on the held-out samples, or else on the fitted ones
    is_held_out: bool = False
    bound: float | None = None  # what its error is expected to stay within on fresh samples
    speedup: float | None = None  # over the original; None if it was not worth timing
    failure: str | None = None  # why it does not run

    @property
    def precisions(self) -> dict[str, int]:
        """How many layers have each."""
        return dict(Counter(precision.name for precision in self.mixture.values()).most_common())
