"""The precisions that this machine's engines run fast, each tried and timed in an ONNX model."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorplan.cost.device import matrix_peak
from tensorplan.cost.host import host_cpu
from tensorplan.engines.base import RunError
from tensorplan.engines.registry import find_engine
from tensorplan.evaluation.samples import FEW
from tensorplan.ir import NOTHING_KNOWN, Dim, DType, Model, Node
from tensorplan.quantization.fused import gptq_seconds
from tensorplan.quantization.layers import Layer, layers_of
from tensorplan.quantization.precisions import FOR_SIZE, FOR_SPEED, Precision
from tensorplan.quantization.quantizer import Quantizer
from tensorplan.quantization.schemes import Precisions
from tensorplan.tuning.activations import observed
from tensorplan.tuning.allocation import Option
from tensorplan.tuning.candidates import Candidate, Goal
from tensorplan.tuning.leaderboard import MARGIN, Leaderboard
from tensorplan.tuning.mixtures import Mixer
from tensorplan.tuning.sensitivity import layer_noise, layer_times, switched

_MOST_SURVEYED = 3  # precisions, for one engine
_SHARE_FOR_GPTQ = 0.4
_SHARE_OF_PEAK = 0.7
_CLEARLY = 1.1  # by more than timings vary


class Uniform(NamedTuple):
    """One precision in every layer that can have it."""

    candidate: Candidate
    precision: Precision
    gains: dict[Layer, float]


class EngineMixer(Mixer):
    """For one variant of the model on one engine, which is `base`."""

    def __init__(self, board: Leaderboard, base: Candidate, model: Model) -> None:
        super().__init__(board, base)
        self._model, self._layers = model, {layer.op: layer for layer in layers_of(model.graph)}
        model.files.release_pages()
        self._timed: set[Layer] = set()  # in some precision
        self.uniform: list[Uniform] = []
        self._named: dict[str, Precision] = {}  # those that are in some layer's options
        self._is_outpaced = False  # even with every layer quantized, it would not have won
        self._quantizer = Quantizer(model, [*self._layers.values()], {})
        self.is_for_speed = board.options.goal is Goal.SPEED

    @property
    def layers(self) -> Sequence[Node]:
        """Narrowing a table saves bytes, and no time."""
        own = self._layers.values()
        return [layer.op for layer in own if layer.kind != "table" or not self.is_for_speed]

    def try_uniform(self) -> None:
        if not (precisions := list(self._precisions())):
            return
        if self.is_for_speed:
            self._observe()
            if not self._quantizer.seen:
                return
        for precision in precisions:
            if layers := self._worth_trying(precision):
                self._try_in_all(layers, precision)
            if self._leads_in_int8:
                return

    @property
    def _leads_in_int8(self) -> bool:
        """If that is within the error in all layers, no other precision or mixture is faster."""
        leader = self._board.leader
        return any(each.candidate is leader and each.precision.takes_gptq for each in self.uniform)

    def _precisions(self) -> Iterator[Precision]:
        """Ranges are fitted only to real samples, as real inputs would overrun those of noise."""
        kinds, first_dims = {x.kind for x in self._layers.values()}, _first_dims(self._model)
        fast = find_engine(str(self.base.engine.backend)).fast_precisions
        for precision in FOR_SPEED if self.is_for_speed else FOR_SIZE:
            is_fast = precision.key in fast or not self.is_for_speed
            if precision.is_calibrated and self._board.baseline.given < FEW:
                # Only convolutions have fixed ranges.
                precision = precision._replace(kinds=tuple({*precision.kinds} - {"conv"}))
            if precision.name == self.base.engine.precision:
                continue
            if precision.spans_the_batch and not all(isinstance(dim, int) for dim in first_dims):
                continue
            if is_fast and kinds.intersection(precision.kinds):
                yield precision

    def _worth_trying(self, precision: Precision) -> list[Layer]:
        """The layers to try in this precision. Empty if a finer one is already past the error."""
        layers = self._quantizer.taking(precision)
        finer = (each.candidate for each in self.uniform if each.precision.name == precision.finer)
        if precision.finer and not any(map(self._board.judge.is_within, finer)):
            return []
        if self.is_for_speed and precision.only_saves_traffic:
            layers = list(filter(self._is_bound_by_memory, layers))
        return layers

    def _is_bound_by_memory(self, layer: Layer) -> bool:
        """Asks this machine's roofline. A weight of 4 bytes serves for 2 ops in each row."""
        device = host_cpu(self.base.engine.threads)
        ridge = matrix_peak(device, DType.FLOAT32) / device.gb_per_s
        return self._quantizer.seen[layer.x].rows * 2 / 4 < ridge

    def _try_in_all(self, layers: list[Layer], precision: Precision) -> None:
        board, base = self._board, self.base
        candidate = self._candidate({layer.op: precision.name for layer in layers})
        quantized = self._quantizer.quantized(dict.fromkeys(layers, precision))
        with board.saved_on_trial(quantized.model) as (candidate.path, model):
            owners = quantized.layers
            del quantized  # its weights
            board.enter(candidate, model, always_timed=True)
            if candidate.failure:
                return
            self._timed.update(layers)
            if not self.is_for_speed:
                gains = {layer: layer.stored_bytes * (1 - precision.bits / 32) for layer in layers}
                if (candidate.speedup or 0) * _CLEARLY >= 1:
                    self.uniform.append(Uniform(candidate, precision, gains))
            elif (candidate.speedup or 0) > (base.speedup or 1) * _CLEARLY:
                self.times = self.times or self._base_times()
                times = layer_times(board, candidate, model, owners)
                gains = {x: self.times.get(x.op, 0) - times.get(x.op, 0) for x in layers}
                self.uniform.append(Uniform(candidate, precision, gains))

    def _base_times(self) -> dict[Node, float]:
        owners = {node: layer for layer in self._layers.values() for node in layer.nodes}
        return layer_times(
            self._board, self.base, self._model, [*map(owners.get, self._model.graph.nodes)]
        )

    @property
    def potential(self) -> float:
        """The speed-up, or the bytes saved, if error were no concern."""
        if self.is_for_speed:
            return max((each.candidate.speedup or 0 for each in self.uniform), default=0)
        return max((sum(each.gains.values()) for each in self.uniform), default=0)

    def try_mixtures(self) -> None:
        board = self._board
        if self.is_for_speed and self.potential < (board.leader.speedup or 1) * MARGIN:
            kinds = {each.precision.kinds for each in self.uniform}
            if len(kinds) < 2:  # or convolutions and products might gain together
                self._is_outpaced = True
                return
        if self._leads_in_int8:
            self._is_outpaced = True
            return
        surveyed = [*map(self._with_gptq, self._undominated()[:_MOST_SURVEYED])]
        seconds = self._seconds_for_noise / (len(surveyed) or 1)
        for _, precision, gains in surveyed:
            self._named[precision.name], layers = precision, {layer.op: 1.0 for layer in gains}
            try:
                with switched(
                    board, self._quantizer.switchable([*gains], precision), [*layers]
                ) as trial:
                    noise = layer_noise(board, trial, layers, precision.name, seconds)
            except RunError:
                continue
            for layer, gain in self._steadied(gains).items():
                self.options[layer.op].append(Option(precision.name, gain, noise[layer.op]))
        self._search_budgets()

    def _with_gptq(self, uniform: Uniform) -> Uniform:
        """GPTQ's rounding is slow, so it is for where plain rounding was not enough."""
        board, precision = self._board, uniform.precision
        if (
            not precision.takes_gptq
            or gptq_seconds(uniform.gains) > board.clock.left_s * _SHARE_FOR_GPTQ
        ):
            return uniform
        self._observe(with_examples=True)
        return uniform._replace(precision=precision._replace(name=f"{precision.name} by GPTQ"))

    def _observe(self, *, with_examples: bool = False) -> None:
        board, threads = self._board, self.base.engine.threads
        board.clock.announce("observing the tensors")
        board.close_engines()
        samples = [sample.feeds for sample in board.baseline.fitted]
        layers = self._quantizer.layers
        seen = observed(self._model, layers, samples, threads, with_examples=with_examples)
        self._quantizer = Quantizer(self._model, layers, seen)

    @property
    def ceiling(self) -> float:
        """The most speed-up to be expected. int8 has four times the peak of float32, and twice that
        of a narrow float, but some of a model's time is in other ops."""
        return (self.base.speedup or 1) * (2 if self.base.engine.precision else 4) * _SHARE_OF_PEAK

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
        if not (whole := sum(self.times.get(layer.op, 0) for layer in gains)):
            return gains
        rate = sum(gains.values()) / whole
        return {
            layer: (gain + rate * self.times.get(layer.op, 0)) / 2 for layer, gain in gains.items()
        }

    def _as_run(self, mixture: Precisions) -> Model:
        chosen = {self._layers[layer]: self._named[name] for layer, name in mixture.items()}
        return self._quantizer.quantized(chosen).model

    def _why_unmeasured(self, layer: Node) -> str:
        own, promising = self._layers[layer], {x for each in self.uniform for x in each.gains}
        is_no_faster = own in self._timed and (self._is_outpaced or own not in promising)
        return "no gain" if is_no_faster else "not measured"


def _first_dims(model: Model) -> list[Dim]:
    types = (value.open_type or NOTHING_KNOWN for value in model.graph.inputs)
    return [fact.dim(0) for fact in types if fact.rank != 0]
