"""Sums a decoder's graph up, by following the tokens and the cache through one step.

Nothing here knows an architecture. Sizes are formulas over the cached length, and how they grow
with it tells full attention from sliding, and both from a recurrent state.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from tensorplan.cost.parameters import Parameters, parameters_of
from tensorplan.errors import UsageError, blaming
from tensorplan.formats.pytorch.checkpoint import Checkpoint
from tensorplan.formats.pytorch.types import Weight
from tensorplan.generation.decoder import AttentionLayer, Decoder, Experts, Limit, Projection, State
from tensorplan.generation.interface import PAST, Interface, size_at
from tensorplan.generation.names import layer_of
from tensorplan.generation.precision import NumberFormat
from tensorplan.ir import Data, Dim, Graph, Value
from tensorplan.ir.dims import symbols
from tensorplan.lowering import Kernel, Lowered, lower
from tensorplan.lowering.graph import Tensor, as_tensors, kernels_of
from tensorplan.lowering.storage import built_in_rules
from tensorplan.ops.attention import Attention, RaggedAttention
from tensorplan.ops.custom import Opaque
from tensorplan.ops.elementwise import Cast
from tensorplan.ops.experts import MixtureOfExperts
from tensorplan.ops.matmul import MatMul, PackedMatMul
from tensorplan.ops.quantize import DynamicQuantize
from tensorplan.ops.selection import TopK
from tensorplan.ops.sources import Measure

_NORMS = ("reduce_mean", "layer_norm", "rms_norm")  # each takes a kernel of its own
_LONG = 2**30  # a context past any window
_SPAN = 3 * 2**12  # of tokens, over which a compressed cache grows by whole entries


def read_decoder(interface: Interface) -> Decoder:
    inference = interface.infer()
    with blaming(interface.model.origin):
        return _Reader(interface, lower(inference, built_in_rules("generic"))).decoder()


def _at(dim: Dim, past: int = 1) -> int:
    """A formula's value for one new token of one sequence."""
    return size_at(dim, 1, 1, past)


def _growth(dim: Dim) -> int:
    """What one more cached token adds."""
    return _at(dim, 2) - _at(dim, 1)


def _stride(length: Dim) -> int:
    """The tokens that add one to a length, however long the context. 0 if none do."""
    added = _at(length, _LONG + _SPAN) - _at(length, _LONG)
    return _SPAN // added if added else 0


def _most(length: Dim) -> int | None:
    return None if _stride(length) else _at(length, _LONG)


@dataclass(eq=False)
class _Product:
    """A projection, whose split may change as the graph goes on."""

    projection: Projection
    source: Hashable  # the tensor that it reads


class _Flow(NamedTuple):
    """Where a tensor's elements come from."""

    has_tokens: bool = False
    products: frozenset[_Product] = frozenset()  # since the last that was split by rows
    states: frozenset[Value] = frozenset()  # since the last attention
    is_expanded: bool = False  # a projection has made it from the cache

    @classmethod
    def joined(cls, flows: Iterable["_Flow"]) -> "_Flow":
        first, *others = dict.fromkeys(flows) or [cls()]
        for other in others:
            first = cls(
                first.has_tokens or other.has_tokens,
                first.products | other.products,
                first.states | other.states,
                first.is_expanded or other.is_expanded,
            )
        return first


_RESIDUAL = _Flow(has_tokens=True)


class _Reader:
    def __init__(self, interface: Interface, lowered: Lowered) -> None:
        self._interface, self._lowered = interface, lowered
        self._facts = lowered.inference.root.facts
        self._states = {past: self._state(past, now) for past, now in interface.states.items()}
        self._flows: dict[object, _Flow] = {v: _Flow(states=frozenset([v])) for v in self._states}
        self._flows[interface.tokens] = _RESIDUAL
        self._products: list[_Product] = []
        self._experts: list[Experts] = []
        self._attention: list[AttentionLayer] = []
        self._reduced: set[Hashable] = set()  # the inputs of branches that end in an all-reduce
        self._scales: dict[Hashable, int] = {}  # their elements and the zero points', by storage
        self._inner_norms: list[int] = []
        self._limits: list[Limit] = []
        self._scores: tuple[int, int, int | None] | None = None  # awaiting their values
        self._chosen = 0
        products = [kernel for kernel in lowered.kernels() if _is_projection(kernel)]
        if not products:
            raise UsageError(
                "this model keeps a state, but has no matrix of weights to give logits"
            )
        self._head = products[-1]
        self._width = _at(self._head.x.fact.dim(-1))

    def decoder(self) -> Decoder:
        self._walk(self._lowered.graph)
        *products, head = self._products
        parameters, states = self._parameters(), list(self._states.values())
        cached = next((state for state in states if not state.is_recurrent), states[0])
        dtype, stated = self._head.x.fact.dtype, self._interface.positions
        matrices: list[Projection | Experts] = [p.projection for p in self._products]
        matrices += self._experts
        sources: dict[Hashable, int] = {}
        return Decoder(
            parameters=parameters.elements,
            dtype=dtype if dtype.is_float else self._facts[self._interface.logits].dtype,
            cache=NumberFormat.of(cached.dtype),
            projections=[
                replace(p.projection, source=sources.setdefault(p.source, len(sources)))
                for p in products
            ],
            head=replace(head.projection, split="columns"),
            experts=self._experts,
            attention=self._attention,
            states=states,
            inner_norms=self._inner_norms,
            all_reduces=len(self._reduced),
            other_weights=parameters.elements - sum(matrix.weights for matrix in matrices),
            other_bytes=parameters.bytes - sum(m.precision.bytes_of(m.weights) for m in matrices),
            has_all_logits="seq" in symbols(self._head.y.fact.size),
            table=min(self._limits, default=None),
            stated=Limit(stated, "its configuration") if stated else None,
            uncounted=sorted({k.op for k in self._lowered.kernels() if isinstance(k.spec, Opaque)}),
        )

    def _parameters(self) -> Parameters:
        model = self._interface.model
        if isinstance(model.source, Checkpoint):
            return Parameters(model.source.parameters, model.source.parameter_bytes)
        found = parameters_of(model)
        return found._replace(elements=found.elements - sum(self._scales.values()))

    def _state(self, past: Value, present: Value) -> State:
        given, kept = self._facts[past], self._facts[present]
        layer = layer_of(past.name)
        if not (elements := _growth(given.size)):
            if length := next((dim for dim in given.shape or () if _stride(dim)), None):
                elements = _at(given.size) // _at(length)
                return State(given.dtype, elements, 1, stride=_stride(length), layer=layer)
            return State(given.dtype, _at(given.size), layer=layer)
        width = next(dim for dim in reversed(given.shape or ()) if not _growth(dim))
        window = _most(kept.size // elements) if kept.is_known else None
        return State(given.dtype, elements, elements // _at(width), window, layer=layer)

    def _flow(self, *tensors: Tensor) -> _Flow:
        return _Flow.joined(flow for t in tensors if (flow := self._flows.get(t.source)))

    def _walk(self, graph: Graph) -> None:
        for kernel in kernels_of(graph):
            for body in kernel.bodies:
                self._walk(body)
            inner = (result for body in kernel.bodies for result in as_tensors(body.outputs))
            flow = self._through(
                kernel, self._flow(*(inner if kernel.bodies else kernel.arguments))
            )
            self._flows.update((result.source, flow) for result in kernel.results)

    def _through(self, kernel: Kernel, flow: _Flow) -> _Flow:
        spec = kernel.spec
        if isinstance(spec, Measure):
            return _Flow()
        if isinstance(spec, RaggedAttention):
            raise UsageError(f"{kernel} has a paged cache, whose size the graph does not give")
        if isinstance(spec, Attention):
            return self._fused_attention(kernel, spec, flow)
        if isinstance(spec, MixtureOfExperts):
            return self._routed(kernel, spec.chosen, kernel.operands[2:], flow)
        if _is_projection(kernel) and (flow.has_tokens or flow.states):
            return self._projected(kernel, flow)
        if isinstance(spec, MatMul) and (stack := kernel.operands[1]).is_constant:
            if any(p.projection.columns == stack.shape[0] for p in flow.products) and self._chosen:
                return self._routed(kernel, self._chosen, [stack], flow)
            if flow.has_tokens and stack.fact.rank == 3:
                return self._grouped(kernel, stack, flow)
        if isinstance(spec, MatMul):
            return self._attention_product(kernel, flow)
        if isinstance(spec, TopK):
            self._chosen = _at(kernel.operands[1].fact.item)
        if flow.products and kernel.kind in _NORMS and not _growth(kernel.x.fact.size):
            self._inner_norms.append(_at(kernel.x.fact.size))
        self._note_lookup(kernel)
        return flow

    def _note_lookup(self, kernel: Kernel) -> None:
        """A table that is not indexed by tokens is indexed by positions."""
        if not any(t.is_constant and (t.fact.rank or 0) > 1 for t in kernel.arguments):
            return
        lookup = kernel.spec.lookup([operand.fact for operand in kernel.operands])
        if lookup and not self._flow(kernel.operands[lookup[0]]).has_tokens:
            self._note_table(kernel, lookup[1])
        elif kernel.kind == "slice" and _growth(kernel.y.fact.size):
            lengths = (dim for dim in kernel.y.fact.shape or () if _growth(dim))
            self._note_table(kernel, next(lengths))

    def _note_table(self, kernel: Kernel, length: Dim) -> None:
        if tokens := _most(length):
            self._limits.append(Limit(tokens, f"the table of positions of {kernel}"))

    def _precision(self, kernel: Kernel, matrices: Iterable[Tensor], weights: int) -> NumberFormat:
        """The precision as stored. A packed matrix has its scales in the kernel's other inputs."""
        matrices = list(matrices)
        dtype = next((d.dtype for m in matrices for d in _stored(m)), matrices[0].fact.dtype)
        bits = getattr(kernel.spec, "bits", 0)
        stored = kernel.arguments if bits else matrices
        parts = {d.storage: d for t in stored if t.is_constant for d in _stored(t) if d.is_weight}
        size = sum(data.nbytes for data in parts.values())
        own = {data.storage for matrix in matrices for data in islice(_stored(matrix), 1)}
        self._scales.update((key, data.size) for key, data in parts.items() if key not in own)
        name = f"int{bits}" if bits else NumberFormat.of(dtype).name.removeprefix("u")
        return NumberFormat(name, 8 * size / weights or dtype.bits)

    def _projected(self, kernel: Kernel, flow: _Flow) -> _Flow:
        x, (left, right) = kernel.x, kernel.operands[:2]
        matrix, axis = (right, -1) if right.is_constant else (left, -2)
        depth, columns = _at(x.fact.dim(axis)), _at(kernel.y.fact.dim(axis))
        precision = self._precision(kernel, [matrix], depth * columns)
        product = _Product(
            Projection(depth, columns, precision, "columns", _name(matrix)), _root(x)
        )
        self._products.append(product)
        if flow.products and columns == self._width:
            product.projection = replace(product.projection, split="rows")
            self._reduced.add(min(flow.products, key=self._products.index).source)
            return _RESIDUAL
        # A gate on a whole branch, or the weights that mix several residual streams.
        if columns == 1 or (depth > self._width and not flow.products):
            _keep_whole([product])
            return _RESIDUAL
        if not any(self._states[state].is_recurrent for state in flow.states):
            _keep_whole(flow.products)  # they make a latent vector, which all the heads read
        is_expanded = bool(_growth(x.fact.size))
        products = frozenset([product, *flow.products])
        return _Flow(True, products, flow.states, is_expanded)

    def _grouped(self, kernel: Kernel, stack: Tensor, flow: _Flow) -> _Flow:
        """Each group of heads has a matrix of its own."""
        weights, depth = _at(stack.fact.size), _at(stack.fact.dim(-2))
        precision = self._precision(kernel, [stack], weights)
        projection = Projection(depth, weights // depth, precision, "columns", _name(stack))
        self._products.append(product := _Product(projection, _root(kernel.x)))
        return _Flow(True, flow.products | {product})

    def _routed(self, kernel: Kernel, chosen: int, stacks: list[Tensor], flow: _Flow) -> _Flow:
        stacks = [stack for stack in stacks if stack.fact.present]
        count, packing = stacks[0].shape[0], kernel.spec.packing(2, stacks[0].fact.dtype)
        weights = sum(_at(stack.fact.size) for stack in stacks) * packing
        precision = self._precision(kernel, stacks, weights)
        names = list(map(_name, stacks))
        self._experts.append(
            Experts(count, chosen, self._width, weights // count, precision, names)
        )
        routers = [product for product in flow.products if product.projection.columns == count]
        for router in routers:
            router.projection = replace(router.projection, split="none", is_router=True)
            self._reduced.add(router.source)
        return _RESIDUAL

    def _fused_attention(self, kernel: Kernel, spec: Attention, flow: _Flow) -> _Flow:
        facts = [operand.fact for operand in kernel.operands]
        query, key, value = spec.heads_of(facts)
        for past in filter(self._states.__contains__, (t.source for t in kernel.operands[3:5])):
            assert isinstance(past, Value)
            if self._states[past].is_recurrent:  # a buffer of a fixed size
                _, heads, room, width = map(_at, self._facts[past].dims(4))
                self._states[past] = State(facts[3].dtype, heads * width, heads, room=room)
                if not spec.evicts:
                    self._limits.append(Limit(room, f"the buffer '{past.name}'"))
            elif spec.evicts:
                self._states[past] = replace(self._states[past], window=spec.window)
        if facts[7].present:
            self._note_table(kernel, facts[7].dim(0))
        window = spec.window or _most(PAST if facts[3].present else key.length)
        return self._attended(_at(query.heads), _at(query.width), _at(value.width), window, flow)

    def _attention_product(self, kernel: Kernel, flow: _Flow) -> _Flow:
        """Queries times keys give scores that grow with the cache. Those then meet the values."""
        result = kernel.y.fact
        if flow.states and (heads := _growth(result.size)):
            self._scores = heads, _at(kernel.operands[0].fact.dim(-1)), _most(result.dim(-1))
        elif self._scores and flow.states:
            (heads, width, window), self._scores = self._scores, None
            return self._attended(heads, width, _at(result.size) // heads, window, flow)
        return flow

    def _attended(
        self, heads: int, width: int, value_width: int, window: int | None, flow: _Flow
    ) -> _Flow:
        if read := [state for state in flow.states if not self._states[state].is_recurrent]:
            for state in read if flow.is_expanded else ():
                self._states[state] = replace(self._states[state], is_latent=True)
            states = [self._states[state] for state in read]
            stride = max(state.stride for state in states)
            states = [state for state in states if state.stride == stride]
            cache = max(state.heads for state in states), sum(state.elements for state in states)
            layer = AttentionLayer(heads, width, value_width, *cache, window, flow.is_expanded)
            self._attention.append(replace(layer, stride=stride, layer=states[0].layer))
        return _Flow(True, flow.products)


def _is_projection(kernel: Kernel) -> bool:
    if not isinstance(kernel.spec, MatMul | PackedMatMul):
        return False
    ranks = [operand.fact.rank for operand in kernel.operands[:2] if operand.is_constant]
    return ranks == [2] or isinstance(kernel.spec, PackedMatMul)


def _stored(tensor: Tensor) -> Iterator[Data]:
    """What the file keeps for a constant, which may be transposed or dequantized on loading."""
    pending = [tensor.source]
    while pending:
        if isinstance(value := pending.pop(), Value):
            if value.data:
                yield value.data
            elif value.producer:
                pending += reversed(value.producer.inputs)


def _name(matrix: Tensor) -> str:
    """As the checkpoint has it, before any cast or view."""
    return (
        next((data.name for data in _stored(matrix) if isinstance(data, Weight)), "").removeprefix(
            "model."
        )
        or matrix.name
    )


def _root(tensor: Tensor) -> Tensor:
    """What a tensor is a view, a cast or a quantized copy of."""
    while (k := tensor.producer) and (k.spec.is_view or isinstance(k.spec, Cast | DynamicQuantize)):
        tensor = k.x
    return tensor


def _keep_whole(products: Iterable[_Product]) -> None:
    for product in products:
        product.projection = replace(product.projection, split="none")
