"""The search for the mixture of precisions that gains the most within the error."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import inf, isfinite, sqrt
from typing import NamedTuple

from tensorplan.ir import Model, Node
from tensorplan.quantization.schemes import Precisions
from tensorplan.tuning.allocation import Option, allocated
from tensorplan.tuning.candidates import Candidate
from tensorplan.tuning.leaderboard import Leaderboard

_MOST_MIXTURES = 7
_SHARE_FOR_NOISE = 0.45  # of the time that is left
_MOST_FOR_NOISE = 0.07  # of all the time: further samples tell little
_WORTH_ANOTHER_TRY = 1.02
_FIRST_SHARE = 0.6  # of the room for noise: the bound on errors is above their mean
_NEAR_THE_LIMIT = 0.93


class SkippedLayer(NamedTuple):
    """A layer that a mixture leaves alone."""

    layer: Node
    reason: str  # "sensitive", "no gain", "not measured", or why it cannot be narrowed
    error: float | None = None  # the least that it would have added


class Mixer(ABC):
    """Mixes precisions into one candidate, `base`. A layer is known by its main node."""

    def __init__(self, board: Leaderboard, base: Candidate) -> None:
        self.base, self._board = base, board
        self.options: defaultdict[Node, list[Option[str]]] = defaultdict(list)
        self.times: dict[Node, float] = {}  # in `base`, as shares of the original's time

    @property
    @abstractmethod
    def layers(self) -> Sequence[Node]: ...

    @abstractmethod
    def try_uniform(self) -> None:
        """Tries each precision in all the layers that can have it."""

    @abstractmethod
    def try_mixtures(self) -> None:
        """Measures each layer's options, where that may find a better candidate."""

    @abstractmethod
    def _as_run(self, mixture: Precisions) -> Model: ...

    @abstractmethod
    def _why_unmeasured(self, layer: Node) -> str: ...

    def wide_layers(self, mixture: Precisions) -> Iterator[SkippedLayer]:
        for layer in (layer for layer in self.layers if layer not in mixture):
            if useful := [option for option in self.options.get(layer, ()) if option.gain > 0]:
                yield SkippedLayer(layer, "sensitive", sqrt(min(option.noise for option in useful)))
            else:
                yield SkippedLayer(
                    layer, "no gain" if layer in self.options else self._why_unmeasured(layer)
                )

    @property
    def _seconds_for_noise(self) -> float:
        clock = self._board.clock
        return min(clock.left_s * _SHARE_FOR_NOISE, clock.seconds * _MOST_FOR_NOISE)

    def _search_budgets(self) -> None:
        """The sum of the layers' noise only estimates the error. Each measurement corrects it."""
        board, base = self._board, self.base
        floor = (base.bound or 0) ** 2
        room = board.judge.limit**2 - floor
        low, high, budget, gained = 0.0, inf, room * _FIRST_SHARE, 0.0
        for _ in range(_MOST_MIXTURES):
            chosen = allocated(self.options, budget)
            noise = sum(option.noise for option in chosen.values())
            gain = sum(option.gain for option in chosen.values())
            if not chosen or gain < gained * _WORTH_ANOTHER_TRY:
                return
            candidate = self._measured({layer: o.precision for layer, o in chosen.items()})
            if candidate.bound is None:
                return
            if board.judge.is_within(candidate):
                low, gained = max(budget, noise), gain
                if candidate.bound > board.judge.limit * _NEAR_THE_LIMIT:
                    return
            else:
                high = noise
            added = candidate.bound**2 - floor
            budget = noise * room / added * _NEAR_THE_LIMIT if added > 0 else inf
            if not low:  # a margin for a heavy tail hardly falls with the noise
                budget = min(budget, high / 2)
            if not low < budget < high:
                budget = _between(low, high)

    def _measured(self, mixture: Mapping[Node, str]) -> Candidate:
        """It may have been on the board already, as all layers in one precision have."""
        base = self.base
        for earlier in self._board.candidates:
            is_alike = (earlier.variant, earlier.engine) == (base.variant, base.engine)
            if is_alike and earlier.mixture == mixture:
                return earlier
        return self._entered(self._candidate(mixture))

    def _candidate(self, mixture: Precisions) -> Candidate:
        return Candidate(self.base.variant, self.base.engine, mixture)

    def _entered(self, candidate: Candidate, *, always_timed: bool = False) -> Candidate:
        with self._board.saved_on_trial(self._as_run(candidate.mixture)) as (candidate.path, model):
            self._board.enter(candidate, model, always_timed=always_timed)
        return candidate


def _between(low: float, high: float) -> float:
    """The geometric middle. From an end that is 0 or infinite, a step of 4 from the other."""
    if not low:
        return high / 4
    return sqrt(low * high) if isfinite(high) else 4 * low
