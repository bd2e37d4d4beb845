"""The search over precisions: each in all layers, and then the best mixture within the error."""

from collections import defaultdict
from collections.abc import Iterator
from math import inf, isfinite, sqrt
from typing import NamedTuple

from tensorplan.cost.device import matrix_peak
from tensorplan.cost.host import host_cpu
from tensorplan.ir import DType, Model
from tensorplan.runtime.backends import RunError
from tensorplan.tuning.allocation import Option, allocated
from tensorplan.tuning.candidates import Candidate, Goal
from tensorplan.tuning.contest import MARGIN, Contest
from tensorplan.tuning.layers import Layer, layers_of
from tensorplan.tuning.narrowing import Mixture, Narrower
from tensorplan.tuning.observing import observed
from tensorplan.tuning.precisions import FOR_SIZE, FOR_SPEED, Precision
from tensorplan.tuning.samples import FEW
from tensorplan.tuning.surveying import layer_noise, layer_times

_MOST_SURVEYED = 3  # precisions, for one engine
_MOST_MIXTURES = 5
_SHARE_FOR_NOISE = 0.45  # of the time that is left
_WORTH_ANOTHER_TRY = 1.02
_FIRST_SHARE = 0.6  # of the room for noise: the bound on errors is above their mean
_NEAR_THE_LIMIT = 0.93
_CLEARLY = 1.1  # by more than timings vary


class Uniform(NamedTuple):
    """One precision in every layer that can have it."""

    candidate: Candidate
    precision: Precision
    gains: dict[Layer, float]


class Mixer:
    """For one form of the model on one engine, which is `base`."""

    def __init__(self, contest: Contest, base: Candidate, model: Model) -> None:
        self.base, self._contest, self._model = base, contest, model
        self.layers = layers_of(model.graph)
        model.files.release_pages()
        self.timed: set[Layer] = set()  # in some precision
        self.uniform: list[Uniform] = []
        self.options: defaultdict[Layer, list[Option[Precision]]] = defaultdict(list)
        self.times: dict[Layer, float] = {}  # in `base`, as shares of the original's time
        self._narrower = Narrower(model, self.layers, {})
        self.is_for_speed = contest.terms.goal is Goal.SPEED

    def try_uniform(self) -> None:
        contest, base = self._contest, self.base
        if not (precisions := list(self._precisions())):
            return
        if self.is_for_speed:
            contest.announce("observing the tensors")
            contest.make_room()
            seen = observed(self._model, self.layers, contest.samples.fitted, base.engine.threads)
            if not seen:
                return
            self._narrower = Narrower(self._model, self.layers, seen)
        for precision in precisions:
            if layers := self._worth_trying(precision):
                self._try_in_all(layers, precision)

    def _precisions(self) -> Iterator[Precision]:
        """Ranges are fitted only to real samples, as real inputs would overrun those of noise."""
        kinds, backend = {layer.kind for layer in self.layers}, self.base.engine.backend
        for precision in FOR_SPEED if self.is_for_speed else FOR_SIZE:
            is_fast = backend in precision.speeds_up or not self.is_for_speed
            is_sound = not precision.is_calibrated or self._contest.samples.given >= FEW
            if is_fast and is_sound and kinds.intersection(precision.kinds):
                yield precision

    def _worth_trying(self, precision: Precision) -> list[Layer]:
        """None of them if even a finer precision is past the error in all."""
        layers = self._narrower.taking(precision)
        finer = (each.candidate for each in self.uniform if each.precision.name == precision.finer)
        if precision.finer and not any(map(self._contest.is_within, finer)):
            return []
        if self.is_for_speed and precision.only_saves_traffic:
            layers = list(filter(self._is_bound_by_memory, layers))
        return layers

    def _is_bound_by_memory(self, layer: Layer) -> bool:
        """Asks this machine's roofline. A weight of 4 bytes serves for 2 ops in each row."""
        device = host_cpu(self.base.engine.threads)
        ridge = matrix_peak(device, DType.FLOAT32) / device.gb_per_s
        return self._narrower.seen[layer.x].rows * 2 / 4 < ridge

    def _try_in_all(self, layers: list[Layer], precision: Precision) -> None:
        contest, base = self._contest, self.base
        candidate = Candidate(base.form, base.engine, dict.fromkeys(layers, precision))
        narrowed = self._narrower.narrowed(candidate.mixture)
        with contest.passing(narrowed.model) as (candidate.path, model):
            owners = narrowed.layers
            del narrowed  # its weights
            contest.enter(candidate, model, always_timed=True)
            if candidate.failure:
                return
            self.timed.update(layers)
            if not self.is_for_speed:
                gains = {layer: layer.stored_bytes * (1 - precision.bits / 32) for layer in layers}
                if (candidate.speedup or 0) * _CLEARLY >= 1:
                    self.uniform.append(Uniform(candidate, precision, gains))
            elif (candidate.speedup or 0) > (base.speedup or 1) * _CLEARLY:
                self.times = self.times or self._base_times()
                times = layer_times(contest, candidate, model, owners)
                gains = {layer: self.times.get(layer, 0) - times.get(layer, 0) for layer in layers}
                self.uniform.append(Uniform(candidate, precision, gains))

    def _base_times(self) -> dict[Layer, float]:
        owners = {node: layer for layer in self.layers for node in layer.nodes}
        return layer_times(
            self._contest, self.base, self._model, [*map(owners.get, self._model.graph.nodes)]
        )

    @property
    def potential(self) -> float:
        """The speed-up, or the bytes saved, if error were no concern."""
        if self.is_for_speed:
            return max((each.candidate.speedup or 0 for each in self.uniform), default=0)
        return max((sum(each.gains.values()) for each in self.uniform), default=0)

    def try_mixtures(self) -> None:
        contest = self._contest
        if self.is_for_speed and self.potential < (contest.leader.speedup or 1) * MARGIN:
            kinds = {each.precision.kinds for each in self.uniform}
            if len(kinds) < 2:  # or convolutions and products might gain together
                return
        surveyed = self._undominated()[:_MOST_SURVEYED]
        seconds = contest.left_s * _SHARE_FOR_NOISE / (len(surveyed) or 1)
        for _, precision, gains in surveyed:
            try:
                noise = layer_noise(contest, self._narrower, [*gains], precision, seconds)
            except RunError:
                continue
            for layer, gain in self._steadied(gains).items():
                self.options[layer].append(Option(precision, gain, noise[layer]))
        self._search_budgets()

    def _undominated(self) -> list[Uniform]:
        """Those that no other beats in both gain and error, the most accurate first."""

        def beats(a: Uniform, b: Uniform) -> bool:
            is_closer = (a.candidate.error or 0) < (b.candidate.error or 0)
            gains_as_much = sum(a.gains.values()) * _CLEARLY > sum(b.gains.values())
            return is_closer and gains_as_much and a.gains.keys() >= b.gains.keys()

        left = [b for b in self.uniform if not any(beats(a, b) for a in self.uniform)]
        return sorted(left, key=lambda each: each.candidate.error or 0)

    def _steadied(self, gains: dict[Layer, float]) -> dict[Layer, float]:
        """Halfway to each layer's share of the whole gain.

        One layer's times are noisy, and neighbours gain together, as they share conversions.
        """
        if not (whole := sum(self.times.get(layer, 0) for layer in gains)):
            return gains
        rate = sum(gains.values()) / whole
        return {
            layer: (gain + rate * self.times.get(layer, 0)) / 2 for layer, gain in gains.items()
        }

    def _search_budgets(self) -> None:
        """The sum of the layers' noise only estimates the error. Each measurement corrects it."""
        contest, base = self._contest, self.base
        floor = (base.bound or 0) ** 2
        room = contest.limit**2 - floor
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
            if contest.is_within(candidate):
                low, gained = max(budget, noise), gain
                if candidate.bound > contest.limit * _NEAR_THE_LIMIT:
                    return
            else:
                high = noise
            added = candidate.bound**2 - floor
            budget = noise * room / added * _NEAR_THE_LIMIT if added > 0 else inf
            if not low < budget < high:
                budget = sqrt(low * high) if low and isfinite(high) else 4 * low or high / 4

    def _measured(self, mixture: Mixture) -> Candidate:
        """It may have been in the contest already, as all layers in one precision have."""
        for earlier in self._contest.candidates:
            if (earlier.engine, earlier.mixture) == (self.base.engine, mixture):
                return earlier
        candidate = Candidate(self.base.form, self.base.engine, mixture)
        narrowed = self._narrower.narrowed(mixture).model
        with self._contest.passing(narrowed) as (candidate.path, model):
            del narrowed  # its weights
            self._contest.enter(candidate, model)
        return candidate


def reasons_to_stay_wide(
    mixer: Mixer, mixture: Mixture
) -> Iterator[tuple[Layer, str, float | None]]:
    """Each layer that a mixture leaves alone, why, and the least error that it would have added."""
    promising = {layer for each in mixer.uniform for layer in each.gains}
    for layer in mixer.layers:
        if layer in mixture or (layer.kind == "table" and mixer.is_for_speed):
            continue
        if useful := [option for option in mixer.options.get(layer, ()) if option.gain > 0]:
            yield layer, "sensitive", sqrt(min(option.noise for option in useful))
        elif layer in mixer.options or (layer in mixer.timed and layer not in promising):
            yield layer, "no gain", None
        else:
            yield layer, "not measured", None
