"""A decoder with its weights or its cache in another precision."""

from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from tensorplan.generation.decoder import Decoder, Experts, Projection
from tensorplan.generation.precision import Precision
from tensorplan.ir import DType

_Matrix = TypeVar("_Matrix", Projection, Experts)
_ONNX_BLOCK = 32  # the weights that share a scale, as ONNX Runtime's quantizer writes them
_EXEMPTIONS = ("modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules")
_METHODS = {"fp8": "fp8", "fbgemm_fp8": "fp8", "mxfp4": "mxfp4", "nvfp4": "nvfp4"}


def stated_precision(quantization: dict[str, Any]) -> Precision | None:
    """Of the weights of a checkpoint, from its configuration's `quantization_config`."""
    method = str(quantization.get("quant_algo") or quantization.get("quant_method")).lower()
    if method in _METHODS:
        return Precision.named(_METHODS[method])
    match quantization:
        case {
            "config_groups": {"group_0": {"weights": {"num_bits": 4 | 8 as bits, "type": "float"}}}
        }:
            return Precision.named("fp8" if bits == 8 else "nvfp4")
        case {"config_groups": {"group_0": {"weights": {"num_bits": 4 | 8 as bits}}}}:
            return Precision.named(f"int{bits}")
        case {"bits": 2 | 4 | 8 as bits}:
            return Precision.named(f"int{bits}")
        case {"load_in_4bit": True} | {"load_in_8bit": True}:
            return Precision.named("int4" if quantization.get("load_in_4bit") else "int8")
    return None


def exempt_modules(quantization: dict[str, Any]) -> list[str]:
    """Patterns of the names of the modules that a checkpoint leaves unquantized."""
    lists = (found for key in _EXEMPTIONS if isinstance(found := quantization.get(key), list))
    patterns = (str(pattern) for found in lists for pattern in found)
    return [pattern.removeprefix("re:").removeprefix(".*").rstrip("$") for pattern in patterns]


def with_weights(
    decoder: Decoder, precision: Precision, exempt: list[str], *, is_onnx: bool
) -> Decoder:
    """Quantizers leave embeddings, norms and routers alone. Only ONNX Runtime's does the head."""
    if not precision.is_quantized:
        # A checkpoint may keep a few weights wider than the rest, as DeepSeek does its routers.
        is_as_stored = decoder.precision == decoder.dtype.value == precision.name
        return decoder if is_as_stored else _widened(decoder, precision)
    if is_onnx and precision.name == "int4":
        precision = precision._replace(bits=4 + decoder.dtype.bits / _ONNX_BLOCK)

    def converted(matrix: _Matrix) -> _Matrix:
        is_kept = any(fnmatchcase(f".{matrix.name}.", f"*{pattern}.*") for pattern in exempt)
        if (
            is_kept
            or matrix.precision.name == precision.name
            or getattr(matrix, "is_router", False)
        ):
            return matrix
        return replace(matrix, precision=precision)

    return replace(
        decoder,
        projections=list(map(converted, decoder.projections)),
        experts=list(map(converted, decoder.experts)),
        head=converted(decoder.head) if is_onnx else decoder.head,
    )


def _widened(decoder: Decoder, precision: Precision) -> Decoder:
    """The activations and the cache follow the weights."""
    return replace(
        decoder,
        dtype=DType(precision.name),
        cache=decoder.cache if decoder.cache.is_quantized else precision,
        projections=[replace(matrix, precision=precision) for matrix in decoder.projections],
        experts=[replace(matrix, precision=precision) for matrix in decoder.experts],
        head=replace(decoder.head, precision=precision),
        other_bytes=precision.bytes_of(decoder.other_weights),
    )
