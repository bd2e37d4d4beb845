"""The precision of each of a checkpoint's weights: from its files, or else from its settings."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tensorplan.errors import TensorplanError, UsageError
from tensorplan.formats.pytorch.checkpoint import Checkpoint, Parameter
from tensorplan.formats.safetensors import StoredTensor, stored_tensors
from tensorplan.generation.names import layer_of, spellings, within_layer
from tensorplan.generation.precision import NumberFormat
from tensorplan.generation.quantizers import quantization_of
from tensorplan.ir import DType

# What a server of text does not load: encoders, heads that draft tokens, and old buffers.
_UNLOADED = re.compile(
    r"vision|visual|audio|speech|projector|mlp1|(^|\.)mtp|inv_freq$|\.attn\.(masked_)?bias$"
)
_FLOATS = {"BF16": DType.BFLOAT16, "F16": DType.FLOAT16, "F32": DType.FLOAT32}


class Storage(NamedTuple):
    precisions: Mapping[str, NumberFormat]  # by the weight's name
    source: str  # "safetensors" or "config"
    method: str | None = None  # of quantization
    cache: NumberFormat | None = None  # if the checkpoint states it
    dtype: DType | None = None  # of the files' unquantized weights
    failure: UsageError | None = None  # why the precisions are not known
    notes: Sequence[str] = ()


def storage_of(checkpoint: Checkpoint) -> Storage:
    found = _from_settings(checkpoint)
    try:
        tensors = _loaded(stored_tensors(checkpoint.location), checkpoint.weights)
    except TensorplanError as error:
        return found._replace(notes=[f"the weights are sized from the configuration, as {error}"])
    if not tensors:
        return found
    floats = [tensor for tensor in tensors if tensor.dtype in _FLOATS]
    dtype = _FLOATS[max(floats, key=lambda tensor: tensor.bytes).dtype] if floats else None
    precisions = _apportioned(tensors, checkpoint.weights, found.precisions)
    return found._replace(precisions=precisions, source="safetensors", dtype=dtype, failure=None)


def _from_settings(checkpoint: Checkpoint) -> Storage:
    plain = {weight.name: NumberFormat.of(DType(weight.dtype)) for weight in checkpoint.weights}
    if not checkpoint.quantization:
        return Storage(plain, "config")
    try:
        method, precision_of, cache = quantization_of(checkpoint.quantization)
        stated = {w.name: precision for w in checkpoint.weights if (precision := precision_of(w))}
    except UsageError as error:
        method = str(checkpoint.quantization.get("quant_method"))
        return Storage(plain, "config", method, failure=error)
    return Storage(plain | stated, "config", method, cache)


def _loaded(tensors: Sequence[StoredTensor], weights: Sequence[Parameter]) -> list[StoredTensor]:
    layers = {None, *(layer_of(weight.name) for weight in weights)}
    is_tied = all(weight.kind != "head" for weight in weights)
    return [
        tensor
        for tensor in tensors
        if layer_of(tensor.name) in layers
        and not _UNLOADED.search(tensor.name)
        and not (is_tied and "lm_head." in tensor.name)
    ]


def _key(name: str) -> tuple[int | None, str]:
    """What a module has in common with its tensors, whatever stands before its layer."""
    if re.search(r"\.(experts|switch_mlp)(\.|$)", name):
        return layer_of(name), "experts"
    return layer_of(name), name if layer_of(name) is None else within_layer(name)


def _apportioned(
    tensors: Sequence[StoredTensor],
    weights: Sequence[Parameter],
    stated: Mapping[str, NumberFormat],
) -> dict[str, NumberFormat]:
    """A module gets the bytes of its tensors, scales included.

    Where the files name or join modules in another way, those of a layer share what is left of it,
    in the proportions that the settings give them. So the total is always that of the files.
    """
    weights = [weight for weight in weights if not _UNLOADED.search(weight.name)]
    modules = {w: _key(w.name.removesuffix(".weight").removesuffix(".bias")) for w in weights}
    known = {_key(name): modules[w] for w in weights for name in spellings(w)}
    known |= {key: key for key in modules.values()}
    held: defaultdict[object, list[StoredTensor]] = defaultdict(list)
    for tensor in tensors:
        owner = known.get(_key(tensor.name)) or known.get(_key(tensor.name.rpartition(".")[0]))
        held[owner or layer_of(tensor.name)].append(tensor)
    groups: defaultdict[object, list[Parameter]] = defaultdict(list)
    for weight, module in modules.items():
        groups[module if module in held else module[0]].append(weight)
    found: dict[str, NumberFormat] = {}
    for group, members in groups.items():
        size = sum(tensor.bytes for tensor in held[group])
        expected = sum(stated[weight.name].bytes_of(weight.elements) for weight in members)
        types: Counter[str] = Counter()
        for tensor in held[group]:
            types[tensor.dtype] += tensor.bytes
        for weight in members:
            usual = stated[weight.name]
            bits = usual.bits * size / expected if size else usual.bits
            found[weight.name] = _named(usual, bits, next(iter(types.most_common(1)), ("",))[0])
    if spare := sum(t.bytes for owner in held.keys() - groups.keys() for t in held[owner]):
        table = max(weights, key=lambda weight: (weight.kind == "embedding", weight.elements))
        own = found[table.name]
        found[table.name] = own._replace(bits=own.bits + 8 * spare / table.elements)
    return found


def _named(stated: NumberFormat, bits: float, dtype: str) -> NumberFormat:
    """The settings name a packed type better than the files do, unless they are far off."""
    if dtype in _FLOATS and bits >= 16:
        return NumberFormat(_FLOATS[dtype].value, bits)
    if not dtype or (stated.is_quantized and abs(bits - stated.bits) < 1):
        return stated._replace(bits=bits)
    return NumberFormat("fp8" if dtype.startswith("F8") else f"int{max(int(bits), 1)}", bits)
