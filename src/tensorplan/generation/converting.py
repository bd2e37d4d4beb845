"""A decoder with its weights in other precisions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from tensorplan.formats.pytorch.checkpoint import Parameter
from tensorplan.generation.decoder import Decoder, Experts, Projection
from tensorplan.generation.precision import NumberFormat
from tensorplan.ir import DType

_Matrix = TypeVar("_Matrix", Projection, Experts)
_ONNX_BLOCK = 32  # the weights that share a scale, as ONNX Runtime's quantizer writes them


def with_precisions(
    decoder: Decoder, weights: Sequence[Parameter], precisions: Mapping[str, NumberFormat]
) -> Decoder:
    """A traced decoder, with each weight as `precisions` has it. The rest are not loaded."""
    elements = {weight.name: weight.elements for weight in weights if weight.name in precisions}
    tables = [
        w.name for w in weights if w.kind == "embedding" and w.shape[0] == decoder.head.columns
    ]

    def converted(matrix: _Matrix, names: Sequence[str]) -> _Matrix:
        if not (names := [name for name in names if name in elements]):
            return matrix
        bits = sum(precisions[name].bits * elements[name] for name in names)
        mean = bits / sum(elements[name] for name in names)
        return replace(matrix, precision=precisions[names[0]]._replace(bits=mean))

    head = decoder.head
    decoder = replace(
        decoder,
        projections=[converted(matrix, [matrix.name]) for matrix in decoder.projections],
        experts=[converted(matrix, matrix.names) for matrix in decoder.experts],
        head=converted(head, [head.name] if head.name in elements else tables[:1]),
        other_bytes=0,
    )
    total = sum(precisions[name].bytes_of(count) for name, count in elements.items())
    return replace(decoder, other_bytes=total - decoder.weight_bytes)


def requantized(
    decoder: Decoder,
    weights: Sequence[Parameter],
    stored: Mapping[str, NumberFormat],
    to: NumberFormat,
) -> dict[str, NumberFormat]:
    """Quantizers leave tables, norms and routers alone, and whatever the checkpoint's own did."""
    routers = {projection.name for projection in decoder.projections if projection.is_router}
    chosen = {name for name, precision in stored.items() if precision.is_quantized}
    chosen = chosen or {weight.name for weight in weights if weight.is_in_layer} - routers
    return {name: to if name in chosen else precision for name, precision in stored.items()}


def quantized_onnx(decoder: Decoder, precision: NumberFormat) -> Decoder:
    """ONNX Runtime's quantizer takes the head too."""
    if precision.name == "int4":
        precision = precision._replace(bits=4 + decoder.dtype.bits / _ONNX_BLOCK, group=_ONNX_BLOCK)

    def converted(matrix: _Matrix) -> _Matrix:
        is_kept = matrix.precision.name == precision.name or getattr(matrix, "is_router", False)
        return matrix if is_kept else replace(matrix, precision=precision)

    return replace(
        decoder,
        projections=list(map(converted, decoder.projections)),
        experts=list(map(converted, decoder.experts)),
        head=converted(decoder.head),
    )


def widened(decoder: Decoder, precision: NumberFormat) -> Decoder:
    """All in one type of float. The activations and the cache follow the weights."""
    # A checkpoint may keep a few weights wider than the rest, as DeepSeek does its routers.
    is_narrower = any(matrix.precision.is_quantized for matrix in decoder.matrices)
    if decoder.precision == decoder.dtype.value == precision.name and not is_narrower:
        return decoder
    return replace(
        computing_in(decoder, DType(precision.name)),
        projections=[replace(matrix, precision=precision) for matrix in decoder.projections],
        experts=[replace(matrix, precision=precision) for matrix in decoder.experts],
        head=replace(decoder.head, precision=precision),
        other_bytes=precision.bytes_of(decoder.other_weights),
    )


def computing_in(decoder: Decoder, dtype: DType) -> Decoder:
    cache = decoder.cache if decoder.cache.is_quantized else NumberFormat.of(dtype)
    return replace(decoder, dtype=dtype, cache=cache)
