"""Which probes each runtime is given, and how often."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from itertools import count
from random import Random
from typing import Any, NamedTuple

from tensorplan.calibration import layers, streams
from tensorplan.calibration.graph_builder import GraphBuilder
from tensorplan.calibration.layers import Outputs
from tensorplan.cost.device import Device, roofline
from tensorplan.cost.instances import instances_of
from tensorplan.errors import ShapeError, needing, no_such
from tensorplan.inference import Inference, infer
from tensorplan.ir import Model

# Probes are sized for a fixed device, so that every machine is asked about the same sizes.
_YARDSTICK = Device(50, 30, matrix_gigaops={"float32": 200, "int8": 400})
_SHORT_NS, _LONG_NS = (0, 3e6), (3e6, 4e7)


class Probe(NamedTuple):
    """A recipe for probe models, and the range of lengths to draw them in."""

    recipe: Callable[[Any], Outputs]
    builder: Callable[[Random], GraphBuilder]
    length_ns: tuple[float, float]  # the least and the most, by the yardstick

    def drawn(self, random: Random) -> Inference:
        least, most = self.length_ns
        while True:
            builder = self.builder(random)
            try:
                inference = infer(builder.model(self.recipe(builder)))
            except ShapeError:  # the sizes that were drawn do not fit together
                continue
            timings = (
                roofline(instance.counts, _YARDSTICK) for instance in instances_of(inference)
            )
            if least <= sum(timing.total_ns for timing in timings if timing) <= most:
                return inference


class ProbeSuite:
    def __init__(self, backend: str, blank: Model, builder: type[GraphBuilder]) -> None:
        self.backend, self.blank, self.builder = backend, blank, builder
        self.kinds: list[Probe] = []

    def add(
        self,
        builder: type[GraphBuilder],
        recipe: Callable[..., Outputs],
        short: int,
        long: int = 0,
        *,
        each: str = "",
        is_quantized: bool = False,
    ) -> None:
        """So many short and long probes in each round, for each word as the recipe's argument."""
        start = partial(builder, self.blank, is_quantized=is_quantized)
        for words in [[word] for word in each.split()] or [[]]:
            bound = partial(_with_words, recipe, words)
            self.kinds += [Probe(bound, start, _SHORT_NS)] * short
            self.kinds += [Probe(bound, start, _LONG_NS)] * long

    def reference_model(self) -> Model:
        """One fixed model that both computes and streams, to time again and again."""
        builder = self.builder(self.blank, Random(0))
        x = builder.image(1, 64, 56, 56)
        for _ in range(3):
            x = builder.apply("add", x, builder.conv(builder.conv(x, 256, (1, 1)), 64, (1, 1)))
        return builder.model([x])

    def handover_model(self) -> Model:
        """Small products, which threads share, between ops that one thread runs alone.

        On several threads, its time is mostly that of passing data between cores.
        """
        builder = self.builder(self.blank, Random(0))
        x = builder.image(1, 32, 6, 96)
        for _ in range(6):
            x = builder.conv(x, 32, (1, 1))
            x = builder.apply("mul", x, builder.apply("relu6", builder.apply("add", x, 3)))
            x = builder.apply("tanh", x)
        return builder.model([x])

    def probes(self, seed: int = 0) -> Iterator[Inference]:
        """Yields probe models indefinitely, shuffled so that a slow spell passes for no slow op."""
        random = Random(seed)
        for _ in count():
            for probe in random.sample(self.kinds, len(self.kinds)):
                yield probe.drawn(random)


def _with_words(recipe: Callable[..., Outputs], words: list[str], builder: GraphBuilder) -> Outputs:
    return recipe(builder, *words)


def _common_suite(backend: str, blank: Model, builder: type[GraphBuilder]) -> ProbeSuite:
    suite = ProbeSuite(backend, blank, builder)
    add = partial(suite.add, builder)
    add(layers.convolutions, 12, 2)
    add(layers.narrow_convolutions, 8, 2)
    add(layers.stem, 3)
    add(layers.filter_bank, 3)
    add(layers.depthwise, 6)
    add(layers.grouped, 2)
    add(layers.separable_blocks, 20, 3)
    add(layers.residual_blocks, 2, 2)
    add(layers.resampling, 2, each="max average global transposed nearest linear")
    add(layers.linear_layers, 10, 2)
    add(layers.cold_linear_layers, 0, 2)
    add(layers.wide_linear_layer, 0, 1)
    add(layers.batched_products, 4, 1)
    add(layers.transformer_blocks, 4, 3)
    add(streams.unary, 1, each="relu relu6 leaky_relu hard_swish elu sigmoid tanh gelu gelu_tanh")
    add(streams.unary, 1, each="neg exp log sin sqrt pow cube floor")
    add(streams.binary, 4, each="add mul")
    add(streams.binary, 1, each="div max less")
    add(streams.binary, 0, 1, each="add")
    add(streams.select, 2)
    add(streams.normalization, 2, each="softmax plain residual")
    add(streams.normalization, 0, 1, each="softmax")
    add(streams.reduction, 1, each="sum mean max")
    add(streams.transposition, 5)
    add(streams.movement, 2, each="concat slice pad")
    add(streams.movement, 1, each="split tile gather reshape interleave")
    add(streams.bookkeeping, 2)
    add(streams.call, 2)

    quantized = partial(add, is_quantized=True)
    quantized(layers.convolutions, 5)
    quantized(layers.stem, 2)
    quantized(layers.depthwise, 2)
    quantized(layers.separable_blocks, 5)
    quantized(layers.resampling, 1, each="max global")
    quantized(layers.linear_layers, 2)
    quantized(streams.binary, 1, each="add mul")
    return suite


def _onnx_suite(backend: str) -> ProbeSuite:
    """For any runtime that reads ONNX."""
    from tensorplan.calibration import onnx_probes as probes
    from tensorplan.calibration.onnx_builder import OnnxGraphBuilder, blank_model

    suite = _common_suite(backend, blank_model(), OnnxGraphBuilder)
    suite.add(probes.DynamicallyQuantized, layers.linear_layers, 3)
    suite.add(probes.DynamicallyQuantized, layers.cold_linear_layers, 0, 1)
    suite.add(probes.DynamicallyQuantized, layers.transformer_blocks, 3, 1)
    suite.add(probes.Packed, layers.linear_layers, 2)
    suite.add(probes.Packed, layers.cold_linear_layers, 0, 1)
    add = partial(suite.add, OnnxGraphBuilder)
    add(probes.signal_convolutions, 6)
    add(probes.channel_norms, 2, each="BatchNormalization InstanceNormalization")
    add(streams.unary, 1, each="erf hard_sigmoid softplus reciprocal")
    add(probes.conversion, 1, each="cast quantize dequantize dynamic_quantize swish")
    add(probes.conversion, 1, each="logic cumulative_sum arg_reduce across")
    add(probes.rms_norm, 1)
    add(probes.recurrence, 3)
    return suite


def _onnxruntime_suite() -> ProbeSuite:
    from tensorplan.calibration import decoder_probes as decoders
    from tensorplan.calibration import onnx_probes as probes
    from tensorplan.calibration.onnx_builder import OnnxGraphBuilder

    suite = _onnx_suite("onnxruntime")
    suite.add(probes.Unblocked, layers.convolutions, 4, 1)
    suite.add(probes.Unblocked, layers.narrow_convolutions, 2)
    suite.add(probes.Unblocked, layers.stem, 1)
    suite.add(probes.Unblocked, layers.depthwise, 1)
    suite.add(probes.Unblocked, layers.residual_blocks, 1, 2)
    suite.add(decoders.PackedOnIntegers, layers.linear_layers, 4, 1)
    suite.add(decoders.PackedOnIntegers, layers.wide_linear_layer, 1, 1)
    suite.add(decoders.PackedOnIntegers, layers.one_row_layers, 0, 2)
    suite.add(decoders.PackedOnIntegers, decoders.decoder_blocks, 2, 1, each="decode prefill")
    add = partial(suite.add, OnnxGraphBuilder)
    add(layers.one_row_layers, 0, 1)
    add(streams.unary, 1, each="is_nan")
    add(probes.bias_gelu, 1)
    add(probes.fused_attention, 1)
    add(decoders.cached_attention, 3, 2, each="decode prefill")
    add(decoders.decoder_blocks, 1, 1, each="decode")
    add(probes.branches, 2)
    return suite


def _openvino_suite() -> ProbeSuite:
    with needing("openvino", "calibrating OpenVINO"):
        version("openvino")
    return _onnx_suite("openvino")


def _litert_suite() -> ProbeSuite:
    with needing("tflite", "calibrating LiteRT"):
        from tensorplan.formats.tflite.blank import blank_model
    from tensorplan.calibration.tflite_builder import Hybrid, TfliteGraphBuilder

    suite = _common_suite("litert", blank_model(), TfliteGraphBuilder)
    suite.add(Hybrid, layers.linear_layers, 3)
    suite.add(Hybrid, layers.convolutions, 3)
    suite.add(Hybrid, layers.separable_blocks, 2)
    suite.add(TfliteGraphBuilder, streams.unary, 1, each="square rsqrt")
    quantized = partial(suite.add, TfliteGraphBuilder, is_quantized=True)
    quantized(layers.convolutions, 5)
    quantized(layers.narrow_convolutions, 4)
    quantized(layers.separable_blocks, 6)
    quantized(layers.resampling, 1, each="average global linear")
    quantized(streams.normalization, 1, each="softmax")
    quantized(streams.unary, 1, each="hard_swish sigmoid")
    quantized(streams.movement, 1, each="concat pad")
    return suite


_SUITES = {"onnxruntime": _onnxruntime_suite, "openvino": _openvino_suite, "litert": _litert_suite}


def suite_for(backend: str) -> ProbeSuite:
    if backend.lower() not in _SUITES:
        raise no_such("backend that can be calibrated", backend, [*_SUITES, "llama.cpp"])
    return _SUITES[backend.lower()]()
