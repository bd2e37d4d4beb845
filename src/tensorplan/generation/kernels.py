"""The kernels of a step of generation: the work of each, and the terms that a GPU's time is in.

The terms follow what the kernels loop over. `scripts/fit_vllm.py` fits their rates to timings.
"""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

from tensorplan.cost.latency.amounts import CALL, Feature
from tensorplan.generation.decoder import AttentionLayer
from tensorplan.generation.precision import NumberFormat

ACTIVATION_BYTES = 2  # in every kernel that was timed
_TILE, _ROW_STEP = 128, 64  # the side of a product's tile; the rows that a tensor core takes


class Launch(NamedTuple):
    """One run of a kernel on one device."""

    name: str  # its class
    precision: str  # of its weights or its cache
    part: str  # what it moves: the weights, the cache, activations, or messages between GPUs
    macs: float
    bytes: float
    terms: Sequence[Feature]

    @property
    def key(self) -> str:
        """The name under which a profile has its rates."""
        return f"{self.name}_{self.precision}" if self.precision else self.name


def matmul(rows: float, depth: float, columns: float, precision: NumberFormat) -> Launch:
    weights = depth * columns * precision.bits / 8
    read, written = rows * depth * ACTIVATION_BYTES, rows * columns * ACTIVATION_BYTES
    padded = ceil(rows / _ROW_STEP) * _ROW_STEP * depth * columns
    tiles = ceil(rows / _TILE) * ceil(columns / _TILE)
    terms = [
        Feature("calls_by_rows", 1, rows),
        Feature("weight_bytes_by_bytes", weights, weights),
        Feature("weight_bytes_by_rows", weights, rows),
        Feature("macs_by_rows", padded, rows),
        Feature("macs_by_tiles", padded, tiles),
        Feature("macs_by_depth", padded, depth),
        Feature("depth_by_tiles", depth, tiles),
        Feature("input_bytes", read),
        Feature("result_bytes", written),
    ]
    macs = rows * depth * columns
    return Launch("matmul", precision.name, "weights", macs, weights + read + written, terms)


def experts(
    tokens: float, count: int, chosen: int, width: int, weights_each: float, precision: NumberFormat
) -> Launch:
    """Only the experts that some token reaches are read. The rates allow for uneven routing."""
    visits, reached = tokens * chosen, count * (1 - (1 - chosen / count) ** tokens)
    weights, macs = reached * weights_each * precision.bits / 8, visits * weights_each
    moved = 2 * visits * width * ACTIVATION_BYTES
    load = 1 + 16 * visits / count  # of an expert. Curves start at 1, and this is often below it.
    terms = [
        Feature("calls_by_tokens", 1, tokens),
        Feature("weight_bytes_by_bytes", weights, weights),
        Feature("weight_bytes_by_load", weights, load),
        Feature("weight_bytes_by_inner", weights, weights_each / width),
        Feature("macs_by_load", macs, load),
        Feature("macs_by_inner", macs, weights_each / width),
        Feature("token_bytes", moved),
        Feature("width", width),
    ]
    return Launch("experts", precision.name, "weights", macs, weights + moved, terms)


def decode_attention(
    sequences: float, keys: float, layer: AttentionLayer, precision: NumberFormat
) -> Launch:
    """Engines attend to a latent cache as it is, with the projections moved onto the queries."""
    keys = layer.keys_at(keys)
    widths = 2 * layer.cached if layer.is_latent else layer.width + layer.value_width
    cache = sequences * keys * layer.cached * precision.bits / 8
    macs, tasks = sequences * keys * layer.heads * widths, sequences * layer.cache_heads
    terms = [
        Feature("calls_by_keys", 1, keys),
        Feature("cache_bytes_by_bytes", cache, cache),
        Feature("cache_bytes_by_width", cache, widths / 2),
        Feature("macs_by_group", macs, layer.heads / layer.cache_heads),
        Feature("keys_by_tasks", keys, tasks),
        Feature("tasks_by_width", tasks, widths / 2),
    ]
    return Launch("decode_attention", precision.name, "cache", macs, cache, terms)


def prefill_attention(
    sequences: float, new: float, past: float, layer: AttentionLayer, precision: NumberFormat
) -> Launch:
    """Each query meets only the keys before it, within its window."""

    def pairs(length: float) -> float:
        seen = min(length, layer.window or length)
        return seen * (seen + 1) / 2 + (length - seen) * seen

    keys, widths = (
        (pairs(past + new) - pairs(past)) / new / layer.stride,
        layer.width + layer.value_width,
    )
    queries = sequences * new * layer.heads
    macs, moved = queries * keys * widths, queries * widths * ACTIVATION_BYTES
    cache = sequences * (past + new) / layer.stride * layer.cached * precision.bits / 8
    terms = [
        CALL,
        Feature("macs_by_macs", macs, macs),
        Feature("macs_by_keys", macs, keys),
        Feature("macs_by_width", macs, widths / 2),
        Feature("query_bytes_by_width", moved, widths / 2),
        Feature("cache_bytes", cache),
        Feature("keys", keys),
        Feature("tasks", sequences * layer.cache_heads),
    ]
    return Launch("prefill_attention", precision.name, "cache", macs, moved + cache, terms)


def elementwise(moved: float, part: str = "activations") -> Launch:
    """The small ops between two large kernels, which engines fuse into one."""
    return Launch("elementwise", "", part, 0, moved, [CALL, Feature("bytes", moved)])


def all_reduce(size: float, gpus: int) -> Launch:
    terms = [CALL, Feature("messages_by_bytes", size, size)]
    return Launch("all_reduce", str(gpus), "communication", 0, size, terms)
