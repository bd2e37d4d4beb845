"""From a .tflite file to the IR. Every subgraph but the one that is run becomes a function."""

from collections import defaultdict
from collections.abc import Iterable

from tensorplan.errors import ModelError, no_such, option, warn
from tensorplan.formats.location import Location
from tensorplan.formats.tflite import options, tensors
from tensorplan.formats.tflite.constants import Unfilled
from tensorplan.formats.tflite.container import Container, Entry, at
from tensorplan.formats.tflite.dialect import Tflite
from tensorplan.formats.tflite.schema import ETHOS_U, listed, op_of, text
from tensorplan.ir import ArrayData, BodyRef, DType, Fact, Graph, Model, Node, Op, Value
from tensorplan.ir.verify import check_nesting, expanded_size
from tensorplan.ops.shapes import either

_DIALECT, _UNBOUND = Tflite(), Op()
_LEFT_OUT = -1


def read(location: Location, signature: str | None = None) -> Model:
    """Without a signature the graph is the first subgraph, which is what the interpreter runs."""
    return model_of(Container.open(location), signature)


def model_of(container: Container, signature: str | None = None) -> Model:
    reader = _ModelReader(container)
    graphs = [reader.graph(index) for index in range(len(container.root.subgraphs))]
    entries = {text(d.signatureKey): d.subgraphIndex for d in listed(container.root.signatureDefs)}
    if signature is not None and signature not in entries:
        raise no_such("signature", signature, entries)
    _check_references(container)
    if signature is None:
        signature = next((key for key, index in entries.items() if index == 0), None)
        if others := [f"'{key}'" for key, index in entries.items() if index]:
            used = "the first subgraph" if signature is None else f"signature '{signature}'"
            warn(f"using {used}; {option('signature')} picks another: {', '.join(others)}")
    main = graphs[0 if signature is None else entries[signature]]
    main.is_function = False
    for definition in listed(container.root.signatureDefs):
        if text(definition.signatureKey) == signature:
            aliases = {alias.tensorIndex: text(alias.name) for alias in listed(definition.inputs)}
            for value in main.inputs:
                value.alias = aliases.get(_entry(value).position) or None
    _type_variables([node for graph in graphs for node in graph.nodes])
    expanded_size(main)
    if reader.stripped:
        warn(
            f"the file holds no elements for {len(reader.stripped):,} of its constants, such as "
            f"'{reader.stripped[0]}'; it can be analyzed, but not run"
        )
    return Model(main, _DIALECT, [graph for graph in graphs if graph is not main], source=container)


def signature_of(model: Model) -> str | None:
    """The signature that runs the model's graph, unless it is the first subgraph."""
    container, source = model.source, model.graph.source
    if not isinstance(container, Container) or not isinstance(source, Entry) or not source.subgraph:
        return None
    definitions = listed(container.root.signatureDefs)
    return next(text(d.signatureKey) for d in definitions if d.subgraphIndex == source.subgraph)


class _ModelReader:
    def __init__(self, container: Container) -> None:
        self.container = container
        self.ops = [op_of(code) for code in listed(container.root.operatorCodes)]
        self.stripped: list[str] = []
        self._graphs: dict[int, Graph] = {}
        self._reading: list[int] = []

    def graph(self, index: int) -> Graph:
        if index not in self._graphs:
            record = at(self.container.root.subgraphs, index, "subgraph")
            if index in self._reading:
                raise ModelError(f"subgraph {index} calls itself")
            self._reading.append(index)
            check_nesting(len(self._reading) - 1)
            source = Entry(record, self.container, index, index)
            self._graphs[index] = _GraphReader(self, source).graph()
            self._reading.pop()
        return self._graphs[index]


class _GraphReader:
    def __init__(self, model: _ModelReader, source: Entry) -> None:
        self._model, self._source, record = model, source, source.record
        self._inputs, self._outputs = listed(record.inputs), listed(record.outputs)
        self._values = [
            Value(
                text(tensor.name),
                declared=tensors.declared_type(tensor),
                quantization=tensors.quantization_of(tensor),
                source=source._replace(record=tensor, position=index),
            )
            for index, tensor in enumerate(listed(record.tensors))
        ]
        self._defined: set[Value] = set()

    def graph(self) -> Graph:
        record = self._source.record
        name = text(record.name) or f"subgraph {self._source.subgraph}"
        graph = Graph(name, is_function=True, source=self._source)
        graph.outputs = [self._value(index) for index in self._outputs]
        graph.inputs = [self._input(index) for index in self._inputs]
        self._name_apart([*graph.inputs, *graph.outputs])
        operators = enumerate(listed(record.operators))
        graph.nodes = [
            self._node(self._source._replace(record=op, position=n)) for n, op in operators
        ]
        for value in graph.outputs:
            self._read(value)
        for value in self._values:
            if value not in self._defined and self._has_buffer(value):
                self._read(value)
        graph.initializers = [value for value in self._values if value.data]
        return graph

    def _value(self, index: int) -> Value:
        return at(self._values, index, "tensor")

    def _name_apart(self, first: list[Value]) -> None:
        """Files refer to tensors by index, so names may repeat or be left out."""
        owners = {value.name: value for value in reversed([*first, *self._values]) if value.name}
        for index, value in enumerate(self._values):
            while owners.setdefault(value.name, value) is not value or not value.name:
                value.name = f"{value.name}#{index}"

    def _input(self, index: int) -> Value:
        value = self._defining(self._value(index))
        tensor = _entry(value).record
        value.declared, value.open_axes = tensors.stored_type(tensor), tensors.open_axes(tensor)
        value.is_resizable = True
        return value

    def _defining(self, value: Value) -> Value:
        if value in self._defined:
            cause = "is read before the op that writes it" if value.data else "is defined twice"
            raise ModelError(f"tensor '{value.name}' {cause}")
        self._defined.add(value)
        return value

    def _has_buffer(self, value: Value) -> bool:
        return len(self._model.container.buffer(_entry(value).record.buffer)) > 0

    def _read(self, value: Value, op: str = "") -> Value:
        """What is read and was not produced is a constant, or an op's state or scratch."""
        if value not in self._defined:
            self._defined.add(value)
            value.data = data = tensors.data_of(_entry(value))
            value.declared = Fact(data.dtype, data.shape)
            if isinstance(data, Unfilled) and op == ETHOS_U:
                data.is_of_compiler = True
            elif isinstance(data, Unfilled) and not data.is_state:
                self._model.stripped.append(value.name)
        return value

    def _node(self, source: Entry) -> Node:
        operator, model = source.record, self._model
        domain, op = at(model.ops, operator.opcodeIndex, "operator code")
        node = Node(f"{op}#{source.position}", op, domain, [], [], {}, _UNBOUND, source=source)
        for index in listed(operator.inputs):
            node.inputs.append(None if index == _LEFT_OUT else self._read(self._value(index), op))
        for index in listed(operator.outputs):
            node.outputs.append(None if index == _LEFT_OUT else self._defining(self._value(index)))
        for value in filter(None, reversed(node.outputs)):
            value.producer, node.name = node, value.name  # operators have no names of their own
        for index in listed(operator.intermediates):
            self._value(index)

        def body(index: int) -> BodyRef:
            node.bodies += (model.graph(index),)
            return BodyRef(len(node.bodies) - 1)

        node.attributes = attributes = options.decode(operator, body)
        custom = model.container.either(
            operator.customOptions,
            operator.largeCustomOptionsOffset,
            operator.largeCustomOptionsSize,
        )
        if len(custom):  # which may hold a whole compiled model
            attributes[options.CUSTOM_OPTIONS] = ArrayData(custom)
        node.spec = _DIALECT.bind(node)
        return node


def _entry(value: Value) -> Entry:
    assert isinstance(value.source, Entry)
    return value.source


def _check_references(container: Container) -> None:
    """Checks the references that only a writer follows."""
    root = container.root
    for index in [entry.buffer for entry in listed(root.metadata)] + listed(root.metadataBuffer):
        container.buffer(index)
    for definition in listed(root.signatureDefs):
        at(root.subgraphs, definition.subgraphIndex, "subgraph")
        for alias in listed(definition.inputs) + listed(definition.outputs):
            container.tensor(definition.subgraphIndex, alias.tensorIndex)


def _type_variables(nodes: Iterable[Node]) -> None:
    """A handle does not say what its variable holds. The tensors that go in and out of it do."""
    handles: defaultdict[object, list[Node]] = defaultdict(list)
    held: defaultdict[object, list[Fact]] = defaultdict(list)
    for node in nodes:
        if node.op == "VAR_HANDLE":
            handles[_variable(node)].append(node)
        elif node.op in ("ASSIGN_VARIABLE", "READ_VARIABLE") and node.inputs and node.inputs[0]:
            passed = filter(None, [*node.inputs[1:], *node.outputs])
            if handle := node.inputs[0].producer:
                held[_variable(handle)] += (value.declared for value in passed if value.declared)
    for variable, facts in held.items():
        ranked = [fact for fact in facts if fact.shape is not None] or facts
        for node in handles[variable] if ranked else ():
            for value in filter(None, node.outputs):
                value.declared = Fact(DType.RESOURCE, (), None, (either(ranked),))
            node.spec = _DIALECT.bind(node)


def _variable(handle: Node) -> object:
    return handle.attributes.get("container", ""), handle.attributes.get("shared_name", "")
