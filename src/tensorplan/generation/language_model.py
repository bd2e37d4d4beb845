"""A model as `llm` sees it: its decoder as it is stored, and in the precisions asked about."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from tensorplan.errors import UsageError, needing, option
from tensorplan.formats.pytorch.checkpoint import Checkpoint
from tensorplan.generation.converting import (
    computing_in,
    quantized_onnx,
    requantized,
    widened,
    with_precisions,
)
from tensorplan.generation.decoder import Decoder
from tensorplan.generation.interface import Interface, interface_of
from tensorplan.generation.llama_cpp.types import DEFAULT_TYPE, cache_type, file_type
from tensorplan.generation.precision import NumberFormat
from tensorplan.generation.reading import read_decoder
from tensorplan.generation.storage import Storage, storage_of
from tensorplan.ir import Model

if TYPE_CHECKING:
    from tensorplan.formats.gguf import GgufTensor


@dataclass(frozen=True, eq=False)
class LanguageModel:
    interface: Interface
    stored: Decoder  # as the file has it
    decoder: Decoder  # in the precisions that were asked for
    storage: Storage | None = None  # of a checkpoint
    quantized_to: str | None = None  # if a checkpoint's weights would have to be
    tensors: "Sequence[GgufTensor]" = ()  # in llama.cpp
    file_type: str | None = None  # likewise

    @property
    def weights(self) -> str:
        return self.file_type or self.decoder.precision

    @property
    def model(self) -> Model:
        return self.interface.model

    @property
    def checkpoint(self) -> Checkpoint | None:
        return source if isinstance(source := self.model.source, Checkpoint) else None

    @property
    def is_onnx(self) -> bool:
        return self.model.dialect.name == "onnx"


@lru_cache(maxsize=4)
def as_traced(model: Model) -> LanguageModel:
    """With each weight in the type that the graph gives it."""
    interface = interface_of(model)
    decoder = read_decoder(interface)
    return LanguageModel(interface, decoder, decoder)


@lru_cache(maxsize=4)
def _as_stored(model: Model) -> LanguageModel:
    found = as_traced(model)
    if not found.checkpoint:
        return found
    if found.checkpoint.gguf:
        raise UsageError("only llama.cpp runs a GGUF file; name the repository that it came from")
    storage = storage_of(found.checkpoint)
    decoder = with_precisions(found.decoder, found.checkpoint.weights, storage.precisions)
    decoder = computing_in(decoder, storage.dtype or decoder.dtype)
    decoder = replace(decoder, cache=storage.cache or decoder.cache)
    return LanguageModel(found.interface, decoder, decoder, storage)


def for_llama_cpp(model: Model, weights: str | None, cache: str | None) -> LanguageModel:
    with needing("torch", "pricing llama.cpp"):
        from tensorplan.generation.llama_cpp.tensors import stated_type, tensors_in

    found = as_traced(model)
    if not (checkpoint := found.checkpoint):
        raise UsageError(
            "llama.cpp needs a GGUF file, or a folder or repository with a config.json"
        )
    decoder = replace(found.decoder, cache=cache_type(cache or "f16"))
    widths = (width for a in decoder.attention for width in (a.width, a.value_width))
    if odd := next((width for width in widths if width % decoder.cache.group), None):
        raise UsageError(
            f"llama.cpp keeps no cache in {decoder.cache.name} for heads of {odd}, which its "
            f"blocks of {decoder.cache.group} do not divide; leave {option('cache')} out"
        )
    found, header = replace(found, decoder=decoder), checkpoint.gguf
    if header and (weights is None or file_type(weights) == stated_type(header)):
        return replace(found, tensors=header.tensors, file_type=stated_type(header))
    is_mxfp4 = checkpoint.quantization.get("quant_method") == "mxfp4"
    wanted = file_type(weights or ("mxfp4" if is_mxfp4 else DEFAULT_TYPE))
    tensors = tensors_in(checkpoint, found.stored, wanted)
    return replace(found, tensors=tensors, file_type=wanted, quantized_to=wanted)


def language_model(model: Model, weights: str | None, cache: str | None) -> LanguageModel:
    asked, cached = (
        None if name is None else NumberFormat.named(name) for name in (weights, cache)
    )
    found = _as_stored(model)
    if asked:
        found = _converted(found, asked)
    elif found.storage and found.storage.failure:
        raise UsageError(str(found.storage.failure))
    return replace(found, decoder=replace(found.decoder, cache=cached or found.decoder.cache))


def _converted(found: LanguageModel, asked: NumberFormat) -> LanguageModel:
    stored, storage, checkpoint = found.stored, found.storage, found.checkpoint
    if not asked.is_quantized:
        is_new = storage and storage.method
        decoder = widened(stored, asked)
        return replace(found, decoder=decoder, quantized_to=asked.name if is_new else None)
    if not (storage and checkpoint):
        return replace(found, decoder=quantized_onnx(stored, asked))
    if asked.name == stored.quantized_as:
        return found
    precisions = requantized(stored, checkpoint.weights, storage.precisions, asked)
    decoder = with_precisions(stored, checkpoint.weights, precisions)
    return replace(found, decoder=decoder, quantized_to=None if storage.failure else asked.name)
