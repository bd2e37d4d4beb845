"""A walk over a model's nodes, which hands each to its family's rule."""

from collections import ChainMap, Counter
from collections.abc import Sequence

from tensorplan.codegen.builder import DTYPES, Builder
from tensorplan.codegen.expressions import Buffer, Unsupported
from tensorplan.codegen.known import has_elements, known_tensor, scales_of
from tensorplan.codegen.rules import RULES, Operation
from tensorplan.codegen.rules.elementwise import applied, dequantized, quantized
from tensorplan.codegen.steps import Block, Choice, ProgramPort
from tensorplan.codegen.tensors import Tensor
from tensorplan.errors import ShapeError
from tensorplan.formats.exact import exact_spec
from tensorplan.inference.evaluation import apply, checking_operands
from tensorplan.ir import (
    ABSENT,
    NOTHING_KNOWN,
    UNKNOWN,
    Data,
    Dim,
    DType,
    Element,
    Expr,
    Fact,
    Graph,
    Model,
    Node,
    Ratio,
    Value,
    needed_for,
)
from tensorplan.ir.dims import symbol
from tensorplan.ops.control import Branch, Call, Ports
from tensorplan.ops.sources import Constant, Measure

_EXACT_IN_FLOAT32 = 2**24


class Walk:
    """A value whose elements are known needs no tensor, unless it is read as data."""

    def __init__(self, model: Model, builder: Builder) -> None:
        self.b, self._dialect = builder, model.dialect
        self._facts, self._tensors = ChainMap[Value, Fact](), ChainMap[Value, Tensor]()
        self._uses = Counter[Value | None]()
        for graph in model.graphs():
            self._uses.update(graph.outputs)
            for node in graph.nodes:
                self._uses.update(() if isinstance(node.spec, Measure) else set(node.inputs))
        self._read = {v for g in model.graphs() for n in g.nodes for v in n.reads()} | {*self._uses}

    def input(self, value: Value, fact: Fact | None = None) -> ProgramPort:
        """Each open dim becomes a symbol, whatever formula the file has for it."""
        fact = fact or value.open_type or NOTHING_KNOWN
        if fact.shape is None or fact.dtype not in DTYPES or 0 in fact.shape:
            raise Unsupported(f"native takes no input like '{value.name}', which is {fact}")

        def named(axis: int, dim: Dim) -> Dim:
            name = f"{value.name}_{axis}" if dim is UNKNOWN else str(dim)
            return dim if isinstance(dim, int) else symbol(name)

        x = self.b.empty(tuple(named(*pair) for pair in enumerate(fact.shape)), fact.dtype)
        self._define(value, x)
        return ProgramPort(value.name, x.shape, x.load.buffer)

    def output(self, value: Value) -> ProgramPort:
        x = self._tensor(value)
        x = (
            x.operands_of("dequantize")[0]
            if scales_of(value, self._facts[value].dtype, x.rank)
            else x
        )
        self.b.assign(y := self.b.empty(x.shape, x.dtype), x)
        return ProgramPort(value.name, y.shape, y.load.buffer)

    def begin(self, graph: Graph) -> None:
        for value in (*graph.inputs, *graph.initializers):
            if value.data and value not in self._facts:
                self._define_constant(value, value.data)

    def graph(self, graph: Graph) -> None:
        self.begin(graph)
        needed = set(needed_for(value.producer for value in graph.outputs))
        for node in graph.nodes:
            try:
                if node in needed or node.spec.effects:
                    self.node(node)
            except Unsupported as error:
                raise Unsupported(f"native has no kernel for {node}: {error}") from error
            except ShapeError as error:
                raise ShapeError(f"{node}: {error}") from error

    def node(self, node: Node) -> None:
        self.b.node, spec = node, node.spec
        for value in node.reads():
            if value not in self._facts:
                raise Unsupported(
                    f"it cannot take '{value.name}', whose type or rank is not for it"
                )
        if isinstance(spec, Constant) and spec.tensor and node.outputs[0]:
            self._define_constant(node.outputs[0], spec.tensor)
        elif isinstance(spec, Call):
            self._bind(node, self._inlined(node, node.bodies[0], spec.ports[0]))
        elif isinstance(spec, Branch) and not (
            spec.by_index or spec.by_batch_size or spec.tests_size
        ):
            self._bind(node, self._branch(node, spec))
        else:
            self._operation(node)

    # Values

    def _define(self, value: Value, x: Tensor, fact: Fact | None = None) -> None:
        fact = Fact(x.dtype, x.shape) if fact is None else fact._replace(shape=x.shape)
        if scales := scales_of(value, fact.dtype, x.rank):
            codes = x if x.dtype is fact.dtype else quantized(x, *scales)
            x, fact = dequantized(codes, *scales), fact.typed()
        self._facts[value] = fact
        self._tensors[value] = self.b.shared(x) if self._uses[value] > 1 else self.b.limited(x)

    def _define_constant(self, value: Value, data: Data) -> None:
        x = Tensor.of(Buffer(data.dtype, data.size, data.array, is_in_file=True), data.shape)
        if data.size == 1 and data.dtype.is_native:
            x = Tensor.constant(data.array())
        self._define(value, x, data.fact)

    def _tensor(self, value: Value) -> Tensor:
        if value not in self._facts:
            raise Unsupported(f"native cannot give '{value.name}'")
        return self._tensors.get(value) or known_tensor(self._facts[value])

    def _is_held(self, element: Element, dtype: DType) -> bool:
        """Whether a formula is what the tensor holds, at the sizes that are then required."""
        if not isinstance(element, Expr | Ratio) or element is UNKNOWN:
            return True
        whole, denominator = element if isinstance(element, Ratio) else (element, 1)
        if denominator.bit_count() > 1:
            return False
        if dtype not in (DType.INT64, DType.BOOL):
            limit = _EXACT_IN_FLOAT32 if dtype.is_float else int(dtype.range.hi)
            try:
                self.b.require(limit - whole)
                self.b.require(whole + (0 if dtype.startswith("u") else limit))
            except ShapeError:
                return False
        return True

    # Nodes

    def _operation(self, node: Node) -> None:
        inputs = [self._facts[value] if value else ABSENT for value in node.inputs]
        results = [
            fact.holding(e if self._is_held(e, fact.dtype) else UNKNOWN for e in fact.value)
            if fact.value
            else fact
            for fact in (() if node.bodies else apply(node.spec, inputs))
        ]
        wanted = [
            (at, value)
            for at, value in enumerate(node.outputs)
            if value and (at == 0 or value in self._read)
        ]
        is_quantized = any(value.quantization for _, value in wanted)
        if (
            not is_quantized
            and len(results) >= len(node.outputs)
            and all(has_elements(results[at]) for at, _ in wanted)
            and not node.spec.effects
        ):
            self._facts.update((value, results[at]) for at, value in wanted)
            return
        spec = exact_spec(node, self._dialect)
        if spec is None or type(spec) not in RULES or not results:
            raise Unsupported("it does not know this op")
        for fact in (results[at] for at, _ in wanted if at < len(results)):
            if not fact.is_known or 0 in (fact.shape or ()):
                raise Unsupported("its result is empty, or has a size that depends on data")
            for dim in fact.shape or ():
                self.b.require(dim - 1)
        facts = spec.operands(inputs)

        def operand(position: int) -> Tensor:
            source = spec.input_of(position)
            value = (
                node.inputs[source] if source is not None and source < len(node.inputs) else None
            )
            if facts[position].size == 0:
                raise Unsupported("an operand is empty")
            return self._tensor(value) if value else known_tensor(facts[position])

        with checking_operands():
            made = RULES[type(spec)](self.b, Operation(spec, facts, results, operand))
        tensors = [made] if isinstance(made, Tensor) else list(made)
        if spec.activation:
            tensors[0] = applied(self.b, spec.activation, tensors[0])
        for at, value in wanted:
            if at >= len(tensors) or not (
                value.quantization or tensors[at].dtype is results[at].dtype
            ):
                raise Unsupported(f"it cannot give '{value.name}'")
            self._define(value, tensors[at], results[at])

    def _inlined(self, node: Node, body: Graph, ports: Ports) -> list[tuple[Tensor, Fact]]:
        outer = self._facts, self._tensors
        self._facts, self._tensors = self._facts.new_child(), self._tensors.new_child()
        try:
            for parameter, position in zip(body.inputs, ports.parameters, strict=True):
                if position is not None and (given := node.inputs[position]):
                    self._define(parameter, self._tensor(given), self._facts[given])
            self.graph(body)
            pairs = zip(ports.results, body.outputs, strict=True)
            results = {at: (self._tensor(y), self._facts[y]) for at, y in pairs if at is not None}
            return [results[at] for at in sorted(results)]
        finally:
            self._facts, self._tensors = outer
            self.b.node = node

    def _bind(self, node: Node, results: Sequence[tuple[Tensor, Fact]]) -> None:
        for value, (x, fact) in zip(node.outputs, results, strict=False):
            if value:
                self._define(value, x, fact)

    def _branch(self, node: Node, spec: Branch) -> list[tuple[Tensor, Fact]]:
        """Both sides write the same buffers. One that cannot run has a guard that never holds."""
        b, (condition, *_) = self.b, node.reads()
        if (taken := spec.taken(self._facts[condition])) is not None:
            return self._inlined(node, node.bodies[taken], spec.ports[taken])
        flag = b.copied(b.reshaped(self._tensor(condition), ()))
        blocks, targets = [Block(), Block()], list[Tensor]()
        for block, body, ports in zip(blocks, node.bodies, spec.ports, strict=True):
            with b.inside(block):
                try:
                    sides = [x for x, _ in self._inlined(node, body, ports)]
                except ShapeError:
                    block.items, block.guards = [], {-1: None}
                    continue
                targets = targets or [b.empty(x.shape, x.dtype) for x in sides]
                for target, x in zip(targets, sides, strict=True):
                    if Fact(x.dtype, x.shape).contradicts(Fact(target.dtype, target.shape)):
                        raise Unsupported("its branches give different shapes")
                    b.assign(target, b.reshaped(x, map(b.same, target.shape, x.shape)))
        if not targets:
            raise ShapeError("neither branch can run")
        b.add(Choice(blocks, flag.load))
        return [(target, Fact(target.dtype, target.shape)) for target in targets]
