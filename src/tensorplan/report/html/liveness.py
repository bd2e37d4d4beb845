"""The data of a page's plot of memory, and of its list of what is alive at the peak."""

from collections.abc import Iterator, Mapping

from tensorplan.analyses.liveness import live_bytes
from tensorplan.cost.costs import Costs
from tensorplan.cost.memory import BufferSizes
from tensorplan.ir import UNKNOWN, Value
from tensorplan.lowering.graph import kernels_of, outermost
from tensorplan.report.documents import Json


def liveness_data(costs: Costs, numbers: Mapping[Value, int]) -> Json | None:
    """None while sizes are formulas. `numbers` gives the page's tensor for a file's value."""
    memory, peak = costs.memory, costs.memory.peak_position
    steps = memory.steps()
    if peak is None or not all(isinstance(step, int) for step in steps):
        return None
    unsized = live_bytes(memory.buffers, _is_unsized, range(len(steps)))
    return {
        "steps": steps,
        "isPartial": [count != 0 for count in unsized],
        "nodes": [outermost(k.sites[0]).label for k in kernels_of(costs.lowered.graph)],
        "peak": peak,
        "live": list(_alive(costs, peak, numbers)),
    }


def _is_unsized(value: Value) -> int:
    return bool(value.declared and value.declared.present and value.declared.nbytes is UNKNOWN)


def _alive(costs: Costs, peak: int, numbers: Mapping[Value, int]) -> Iterator[Json]:
    sizes, kernel = BufferSizes(costs.lowered), kernels_of(costs.lowered.graph)[peak]

    def row(value: Value, span: str) -> Json:
        return {
            "name": value.name,
            "tensor": numbers.get(value.source) if isinstance(value.source, Value) else None,
            "type": str(value.declared),
            "bytes": None if _is_unsized(value) else sizes.of(value),
            "span": span,
        }

    for value, first, last in costs.memory.buffers:
        if value.declared and first <= peak <= last:
            yield row(value, f"from step {first + 1:,} to {last + 1:,}")
    if kernel.bodies:
        inside, where = sizes.alive_inside(kernel), f"inside step {peak + 1:,}"
        if inside is None:
            name = "the tensors of the loop's fullest trip"
            yield {"name": name, "type": "", "bytes": sizes.inside(kernel), "span": where}
        yield from (row(value, where) for value in inside or ())
