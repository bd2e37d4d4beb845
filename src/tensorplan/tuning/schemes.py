"""The search over a scheme's precisions, with its costs in place of each layer's timing."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import sqrt

from tensorplan.engines.base import RunError
from tensorplan.engines.config import EngineConfig
from tensorplan.ir import Model, Node
from tensorplan.quantization.schemes import FLOAT32, Precisions, Scheme
from tensorplan.tuning.allocation import Option
from tensorplan.tuning.candidates import Candidate, Goal
from tensorplan.tuning.clock import OutOfTime
from tensorplan.tuning.leaderboard import Leaderboard
from tensorplan.tuning.mixtures import Mixer, SkippedLayer
from tensorplan.tuning.sensitivity import Trial, layer_noise, switched, written

_MOST_ROUNDS = 3  # in each of which the best mixture may fail on the held-out samples


class SchemeMixer(Mixer):
    def __init__(
        self,
        board: Leaderboard,
        scheme: Scheme,
        variant: str,
        config: EngineConfig,
        as_run: Callable[[Model], Model] = lambda model: model,
    ) -> None:
        """`as_run` gives the model that computes on `config` as a candidate would on its target."""
        self.scheme, self._emulated = scheme, as_run
        self._costs = {layer: scheme.cost(layer, scheme.widest) for layer in scheme.layers}
        base = Candidate(variant, config, is_rounded=scheme.widest != FLOAT32, speedup=1)
        super().__init__(board, base)
        self.uniform: list[Candidate] = []

    @property
    def layers(self) -> Sequence[Node]:
        return self.scheme.layers

    def try_uniform(self) -> None:
        for precision in self.scheme.narrower:
            self.try_in_all(precision)

    def try_in_all(self, precision: str) -> None:
        is_widest = precision == self.scheme.widest
        mixture = {} if is_widest else dict.fromkeys(self._taking(precision), precision)
        if mixture or self.base.is_rounded:
            self.uniform.append(self._entered(self._candidate(mixture), always_timed=True))
            self._board.choose()

    @property
    def potential(self) -> float:
        """The speed-up if error were no concern."""
        return max((each.speedup or 0 for each in self.uniform), default=0)

    def try_mixtures(self) -> None:
        board, judge = self._board, self._board.judge
        if all(map(judge.is_within, self.uniform)):
            return
        if self.base.is_rounded:
            self.base = self._measured({})
            board.choose()  # a first look cannot tell how much of a target it leaves for others
            if not judge.is_within(self.base):
                return
        seconds = self._seconds_for_noise / len(self.scheme.narrower)
        for precision in self.scheme.narrower:
            with suppress(RunError):
                for layer, noise in self._noise(precision, seconds).items():
                    gain = self._costs[layer] - self.scheme.cost(layer, precision)
                    self.options[layer].append(Option(precision, gain, noise))
        for _ in range(_MOST_ROUNDS):
            self._search_budgets()
            if board.choose():
                return

    def culprits(self) -> list[SkippedLayer]:
        """Where no candidate is within the error: the layers that add the most, the worst first."""
        if not (noise := {layer: min(o.noise for o in own) for layer, own in self.options.items()}):
            tried = [self.base] if self.base.bound is not None else self.uniform[:1]
            precision = next((p for each in tried for p in each.precisions), self.scheme.widest)
            with suppress(RunError, OutOfTime):
                noise = self._noise(precision, self._seconds_for_noise) if tried else {}
        worst = sorted(noise, key=lambda layer: -noise[layer])
        return [SkippedLayer(layer, "sensitive", sqrt(noise[layer])) for layer in worst]

    def _taking(self, precision: str) -> list[Node]:
        return [layer for layer in self.layers if not self.scheme.refusal(layer, precision)]

    def _noise(self, precision: str, seconds: float) -> dict[Node, float]:
        board, scheme, layers = self._board, self.scheme, self._taking(precision)
        expected = {layer: scheme.expected_noise(layer, precision) for layer in layers}

        def alone(group: Sequence[Node]) -> Model:
            precisions = dict.fromkeys(self.layers, FLOAT32) | dict.fromkeys(group, precision)
            return self._emulated(scheme.quantized(precisions))

        trials: Trial = partial(written, board, alone, self.base.engine)
        if precision != scheme.widest and (model := scheme.switchable(layers, precision)):
            with switched(board, self._emulated(model), layers) as trials:
                return layer_noise(board, trials, expected, precision, seconds)
        return layer_noise(board, trials, expected, precision, seconds)

    def _measured(self, mixture: Precisions) -> Candidate:
        return super()._measured(self.scheme.completed(mixture))

    def _candidate(self, mixture: Precisions) -> Candidate:
        candidate = super()._candidate(mixture)
        candidate.is_rounded = self.base.is_rounded
        if self._board.options.goal is Goal.COST:
            costs = self._costs | {
                layer: self.scheme.cost(layer, p) for layer, p in mixture.items()
            }
            candidate.speedup = sum(self._costs.values()) / (sum(costs.values()) or 1)
        return candidate

    def _as_run(self, mixture: Precisions) -> Model:
        return self._emulated(self.scheme.quantized(mixture))

    def _why_unmeasured(self, layer: Node) -> str:
        refusals = [self.scheme.refusal(layer, precision) for precision in self.scheme.narrower]
        return str(refusals[0]) if refusals and all(refusals) else "not measured"
