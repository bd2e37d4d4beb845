"""All that one run of a model asks of a device, kernel by kernel."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorplan.cost.latency.classes import describe
from tensorplan.cost.latency.kernels import Kernel, KernelGraph
from tensorplan.cost.latency.lowering import lower
from tensorplan.cost.latency.rules import TINY, Rules
from tensorplan.cost.latency.terms import CALL, Setting, Term, counted, nbytes, size
from tensorplan.cost.rows import Row
from tensorplan.inference import Inference
from tensorplan.ir import UNKNOWN, DType
from tensorplan.ops.control import Control
from tensorplan.ops.indexing import Gather
from tensorplan.ops.movement import Movement
from tensorplan.ops.sources import Measure

SHARED = "any"
"""The class whose terms every kernel pays."""

RUN = "run"
"""The class of a call into the runtime."""

OTHER, OTHER_PRODUCT = "other", "other_product"
"""The classes that stand in for those that were never timed."""

_IN_ANY_CACHE, _PAST_ANY_CACHE = 1 << 16, 1 << 27
_PRODUCTS = ("conv", "conv_transpose", "matmul", "packed_matmul")


class Demand(NamedTuple):
    """Of one kernel."""

    op: str
    rows: Sequence[Row]
    runs: int | None  # None while its sizes are formulas
    name: str = ""  # its class
    dtype: str = ""  # unless it is float32, or does not matter
    terms: Sequence[Term] = ()
    shared: Sequence[Term] = ()

    @property
    def key(self) -> str:
        """Under which a profile has its rates."""
        return f"{self.name}_{self.dtype}" if self.dtype else self.name

    def roughly(self) -> "Demand":
        """Described by its counts alone."""
        terms = [term for term in counted(self.rows[0]) if term.amount]
        name = OTHER_PRODUCT if self.rows[0].count.macs else OTHER
        return self._replace(name=name, dtype="", terms=[CALL, *terms])


def demands_of(
    inference: Inference, rows: Sequence[Row], rules: Rules, threads: int
) -> list[Demand]:
    graph = lower(inference, rows, rules)
    kernels = [k for k in graph.in_order() if not any(step.matches(k) for step in rules.free)]
    live = list(_live_bytes(graph, kernels))
    footprint = _weight_bytes(kernels) + max(live, default=0)
    setting = Setting(rules.block, rules.tile, threads or 1, _clamped(footprint))
    demands = [_demand(kernel, setting) for kernel in kernels]
    if rules.tile:  # a GPU's kernels were timed alone, on tensors that were already there
        return demands
    demands = [
        own._replace(shared=[*_shared(kernel, setting, _clamped(held))]) if own.runs else own
        for own, kernel, held in zip(demands, kernels, live, strict=True)
    ]
    return [*demands, _run(graph, kernels[-1].rows if kernels else rows[-1:])]


def _demand(kernel: Kernel, setting: Setting) -> Demand:
    row, tensors = kernel.rows[0], (*kernel.reads, *kernel.results)
    dims = (dim for tensor in tensors for dim in tensor.fact.all_dims())
    if not (isinstance(row.runs, int) and all(isinstance(d, int) or d is UNKNOWN for d in dims)):
        return Demand(kernel.op, kernel.rows, None)
    found = Demand(kernel.op, kernel.rows, row.runs)
    if isinstance(kernel.spec, Control):
        trips = row.frame.visits[row.node].active_bodies()
        return found._replace(
            name="subgraph", terms=[CALL, Term("values", len(tensors) * len(trips))]
        )
    if row.count.inaccurate:
        return found._replace(name=f"unknown {kernel.op}")
    if isinstance(kernel.spec, Measure) or all(size(tensor) <= TINY for tensor in tensors):
        return found._replace(
            name="tiny", terms=[Term("views", 1) if kernel.spec.is_view else CALL]
        )
    name, terms = describe(kernel, setting)
    return found._replace(name=name, dtype=_dtype(kernel), terms=[CALL, *terms])


def _dtype(kernel: Kernel) -> str:
    if kernel.spec.is_view or kernel.kind in ("quantize", "dequantize", "cast", "where"):
        return ""
    dtype = kernel.x.fact.dtype
    if isinstance(kernel.spec, Movement):  # only the elements' width matters, and only if narrow
        return DType.INT8 if kernel.y.fact.dtype.bits == 8 else ""
    is_usual = dtype in (DType.FLOAT32, DType.BOOL) or dtype.is_container
    return "" if is_usual else dtype.removeprefix("u")


def _shared(kernel: Kernel, setting: Setting, live_bytes: int) -> Iterator[Term]:
    """What the rest of the model does to a kernel: it empties caches, and fills other cores'."""
    yield Term("calls_by_footprint", 1, setting.footprint)
    if kernel.spec.is_view or isinstance(kernel.spec, Measure | Control):
        return
    if written := nbytes(*kernel.results):
        yield Term("written_bytes_by_footprint", written, setting.footprint)
        yield Term("written_bytes_by_live_bytes", written, live_bytes)
    source = kernel.x.producer
    while source and source.spec.is_view:
        source = source.x.producer
    if source and (source.kind in _PRODUCTS) != (kernel.kind in _PRODUCTS):
        side = "before" if kernel.kind in _PRODUCTS else "after"
        if handed := nbytes(kernel.x):
            yield Term(f"bytes_{side}_product_by_bytes", handed, handed)


def _weight_bytes(kernels: Sequence[Kernel]) -> int:
    """Of those that a run reads whole."""
    readers = [kernel for kernel in kernels if not isinstance(kernel.spec, Gather)]
    return nbytes(*(t for kernel in readers for t in kernel.reads if t.is_constant))


def _live_bytes(graph: KernelGraph, kernels: Sequence[Kernel]) -> Iterator[int]:
    """While each kernel runs. Fusing spares tensors that `cost.memory` counts between nodes."""
    last_readers = {tensor: kernel for kernel in kernels for tensor in kernel.reads}
    held = nbytes(*graph.inputs)
    for kernel in kernels:
        held += nbytes(*kernel.results)
        yield 0 if kernel.spec.is_view else held
        ended = (
            t for t in (*kernel.reads, *kernel.results) if last_readers.get(t, kernel) is kernel
        )
        held -= nbytes(*(tensor for tensor in ended if tensor.producer and not tensor.is_result))


def _clamped(footprint: int) -> int:
    return min(max(footprint, _IN_ANY_CACHE), _PAST_ANY_CACHE)


def _run(graph: KernelGraph, rows: Sequence[Row]) -> Demand:
    ends = (*graph.inputs, *graph.outputs)
    given, taken = nbytes(*graph.inputs), nbytes(*graph.outputs)
    terms = [
        CALL,
        Term("tensors", len(ends)),
        Term("input_bytes_by_bytes", given, given),
        Term("output_bytes_by_bytes", taken, taken),
    ]
    return Demand("(call)", rows, 1, RUN, terms=[term for term in terms if term.amount])
