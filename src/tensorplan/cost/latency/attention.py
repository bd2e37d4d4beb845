"""The terms of fused attention with a cache, on a CPU."""

from math import ceil

from tensorplan.cost.latency.amounts import Description, Feature, Setting, nbytes, number, streamed
from tensorplan.lowering.graph import Kernel
from tensorplan.ops.attention import Attention

_TILE_KEYS = 512  # about as many as ONNX Runtime takes at once, with 1 MB of L2 cache


def cached_attention(kernel: Kernel, spec: Attention, setting: Setting) -> Description:
    operands = [operand.fact for operand in kernel.operands]
    query, key, value = spec.heads_of(operands)
    batch, heads, new, width = map(number, query)
    cached = number(spec.lengths(operands, key)[0])
    keys, widths = (
        min(cached, spec.window + new if spec.window else cached),
        width + number(value.width),
    )
    tasks = batch * heads
    idle = ceil(tasks / setting.threads) * setting.threads / (tasks or 1)  # threads share out heads
    masked = max(new - _TILE_KEYS, 0) // 2  # on average; tiles of keys after the query are skipped
    scores = tasks * new * (keys - masked)
    macs = scores * widths
    is_in_place = spec.shared_buffers(operands, [result.fact for result in kernel.results])
    copied = 0 if is_in_place else nbytes(*kernel.results[1:3])
    terms = [
        Feature("macs_by_width", macs, width),
        Feature("macs_by_keys", macs, keys),
        Feature("idle_macs", macs * (idle - 1)),
        Feature("scores", scores),
        Feature("heads", tasks),
        Feature("copied_bytes_by_footprint", copied, setting.footprint),
    ]
    if new > 1:
        return "prefill_attention", [*terms, *streamed(kernel.x)]
    each_head = keys * widths * operands[3].dtype.bits // 8
    read = batch * number(key.heads) * each_head
    return "decode_attention", [
        *terms,
        Feature("cache_bytes_by_footprint", read, setting.footprint),
        Feature("reread_bytes_by_bytes", tasks * each_head - read, each_head),
    ]
