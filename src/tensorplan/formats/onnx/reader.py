"""From a ModelProto to the IR."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import TypeAlias

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    ValueInfoProto,
)

from tensorplan.errors import ModelError
from tensorplan.formats.onnx.attributes import HOLD_GRAPHS, decode
from tensorplan.formats.onnx.dialect import Onnx
from tensorplan.formats.onnx.tensors import Tensors
from tensorplan.formats.onnx.types import dim_names, fact_of, text
from tensorplan.ir import (
    Attribute,
    BodyRef,
    Data,
    Fact,
    Graph,
    Model,
    Node,
    Op,
    ParameterRef,
    Value,
    sort_nodes,
)
from tensorplan.ir.verify import check_nesting, check_size, expanded_size
from tensorplan.ops.control import Call, Ports, leading
from tensorplan.ops.custom import Opaque
from tensorplan.ops.sources import Constant

FunctionKey: TypeAlias = tuple[str, str, str]  # domain, name, overload
Arguments: TypeAlias = Mapping[str, AttributeProto]

_UNBOUND = Op()


class ModelReader:
    """Reads a model's graph and its functions.

    A function whose nodes take attributes from the call is read once as it is written, for
    `Model.functions`, and once more for each set of arguments, as the body of those calls.
    """

    def __init__(self, proto: ModelProto, tensors: Tensors) -> None:
        self.proto, self.tensors = proto, tensors
        self.functions = {(f.domain, f.name, f.overload): f for f in proto.functions}
        self.decoded: dict[Hashable, tuple[Mapping[str, Attribute], Op]] = {}
        self._facts: dict[bytes, Fact] = {}
        self._dim_names = dim_names(proto.graph)
        self._bodies: dict[Hashable, Graph] = {}
        self._calling: list[FunctionKey] = []
        self._measured: set[FunctionKey] = set()
        self._nodes_specialized = 0

    def model(self) -> Model:
        if not self.proto.HasField("graph"):
            raise ModelError("the file holds no graph: it is cut off, or no ONNX model")
        if not self.proto.opset_import and self.proto.ir_version >= 3:
            raise ModelError("the model names no opset: the file is cut off or damaged")
        check_size(len(self.proto.graph.node))
        dialect = Onnx(_versions(self.proto.opset_import) or {"": 1})
        functions = [self._function(key, None) for key in self.functions]
        graph = GraphReader(self, dialect, {}).graph(self.proto.graph)
        respelt = self._dim_names.respelt()
        for value in graph.inputs:
            value.dim_aliases = respelt
        expanded_size(graph)
        self.tensors.warn_of_missing_files()
        return Model(graph, dialect, functions, source=self.proto)

    def declared(self, info: ValueInfoProto) -> Fact:
        key = info.type.SerializeToString()
        if key not in self._facts:
            self._facts[key] = fact_of(info.type, self._dim_names.dim)
        return self._facts[key]

    def callee(self, key: FunctionKey, given: Arguments | None) -> Graph:
        """The body of a call. `given` is None inside a function that is read as it is written."""
        written, proto = self._function(key, None), self.functions[key]
        if given is None or not (proto.attribute or proto.attribute_proto):
            return written
        if key not in self._measured:
            expanded_size(written)  # which refuses a call tree past the limit, before it is copied
            self._measured.add(key)
        return self._function(key, {a.name: a for a in proto.attribute_proto} | dict(given))

    def _function(self, key: FunctionKey, arguments: Arguments | None) -> Graph:
        values = arguments and tuple((k, v.SerializeToString()) for k, v in arguments.items())
        identity = key, None if arguments is None else values or ()
        if identity not in self._bodies:
            proto = self.functions[key]
            if key in self._calling:
                raise ModelError(f"function '{text(proto.name)}' calls itself")
            self._calling.append(key)
            check_nesting(len(self._calling))
            self._nodes_specialized += len(proto.node)
            check_size(self._nodes_specialized)
            if arguments is None and not (proto.attribute or proto.attribute_proto):
                arguments = {}
            opsets = _versions(self.proto.opset_import) | _versions(proto.opset_import)
            self._bodies[identity] = GraphReader(self, Onnx(opsets), arguments).function(proto)
            self._calling.pop()
        return self._bodies[identity]


def _versions(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


class GraphReader:
    """Reads one graph or function, and resolves the names in it."""

    def __init__(
        self,
        model: ModelReader,
        dialect: Onnx,
        arguments: Arguments | None,
        outer: GraphReader | None = None,
    ) -> None:
        self._model, self._dialect, self._arguments, self._outer = model, dialect, arguments, outer
        self._depth: int = outer._depth + 1 if outer else 0
        self._values: dict[str, Value] = {}
        self._ahead: set[Value] = set()  # read before the node that produces them
        self._protos: Iterable[NodeProto] = ()
        self._graph = Graph("")

    def graph(self, proto: GraphProto) -> Graph:
        graph, tensors = self._graph, self._model.tensors
        graph.name, graph.source = text(proto.name), proto
        constants = [(t.name, tensors.dense(t)) for t in proto.initializer]
        constants += [(t.values.name, tensors.sparse(t)) for t in proto.sparse_initializer]
        graph.initializers = [self._define(name, data) for name, data in constants]
        initialized = dict(self._values)
        for info in proto.input:
            if info.name not in initialized:
                graph.inputs.append(self._define(info.name))
            elif self._model.proto.ir_version >= 4:  # before, every initializer was listed here
                graph.inputs.append(initialized[info.name])
        self._read(proto.node, [info.name for info in proto.output])
        self._declare((*proto.value_info, *proto.output, *proto.input))
        return graph

    def function(self, proto: FunctionProto) -> Graph:
        graph = self._graph
        graph.name, graph.source, graph.is_function = text(proto.name), proto, True
        graph.namespace = text(proto.domain), text(proto.overload)
        graph.inputs = [self._define(name) for name in proto.input]
        self._read(proto.node, proto.output)
        return graph

    def _read(self, protos: Iterable[NodeProto], outputs: Iterable[str]) -> None:
        self._protos = protos
        self._graph.nodes = [self._node(proto) for proto in protos]
        self._graph.outputs = [self._find(name, "the graph's output list") for name in outputs]
        if self._ahead:
            sort_nodes(self._graph)

    def _declare(self, infos: Iterable[ValueInfoProto]) -> None:
        captured = set(self._graph.captures)
        for info in infos:
            value = self._values.get(info.name)
            if value is not None and value not in captured:
                value.declared = self._model.declared(info)

    def _define(self, name: str, data: Data | None = None) -> Value:
        value = self._values.get(name)
        if value is None:
            value = self._values[name] = Value(text(name), data=data)
        elif value not in self._ahead or value.producer is not None:
            raise ModelError(f"tensor '{value.name}' is defined twice")
        return value

    @cached_property
    def _produced(self) -> set[str]:
        return {name for proto in self._protos for name in proto.output}

    def _find(self, name: str, reader: str) -> Value:
        if name not in self._values:
            if name in self._produced:
                self._ahead.add(self._define(name))
            elif self._outer is not None:
                self._values[name] = self._outer._find(name, reader)
                self._graph.captures.append(self._values[name])
            else:
                raise ModelError(f"{reader} needs '{text(name)}', which nothing defines")
        return self._values[name]

    def _node(self, proto: NodeProto) -> Node:
        op, domain, known = text(proto.op_type), _domain(proto.domain), self._values
        node = Node(text(proto.name), op, domain, [], [], {}, _UNBOUND, source=proto)
        node.inputs = [
            known.get(name) or self._find(name, _describe(proto)) if name else None
            for name in proto.input[:]  # a slice is several times faster to walk
        ]
        for name in proto.output[:]:
            value = self._define(name) if name else None
            node.outputs.append(value)
            if value is not None:
                value.producer = node
        self._bind(node, proto)
        if node.bodies:  # one that reads its own node's result makes a cycle, which sorting reports
            self._ahead.update(value for value in node.reads() if value.producer is node)
        if isinstance(node.spec, Constant) and node.outputs and node.outputs[0]:
            node.outputs[0].data = node.spec.tensor
        return node

    def _bind(self, node: Node, proto: NodeProto) -> None:
        given, is_open = self._given(proto)
        functions = self._model.functions
        if functions and (key := (proto.domain, proto.op_type, proto.overload)) in functions:
            self._bind_call(node, key, given)
        elif is_open:
            self._decode(node, given)
            node.spec = Opaque.of(node)
        elif any(attribute.type in HOLD_GRAPHS for attribute in given.values()):
            self._decode(node, given)
            node.spec = self._dialect.bind(node)
        else:
            self._bind_plain(node, given)

    def _given(self, proto: NodeProto) -> tuple[Arguments, bool]:
        """The attributes with references resolved, and whether any has to stay open."""
        if not proto.attribute:
            return {}, False
        given = {attribute.name: attribute for attribute in proto.attribute[:]}
        references = [(name, a.ref_attr_name) for name, a in given.items() if a.ref_attr_name]
        if self._arguments is None:
            return given, bool(references)
        for name, parameter in references:
            if parameter in self._arguments:
                given[name] = self._arguments[parameter]
            else:
                del given[name]
        return given, False

    def _bind_plain(self, node: Node, given: Arguments) -> None:
        """Large models repeat a few kinds of node, so each kind is decoded once."""
        stored = [(name, attribute.SerializeToString()) for name, attribute in given.items()]
        version = self._dialect.opsets.get(node.domain)
        key = (node.domain, version, node.op, len(node.inputs), len(node.outputs), *stored)
        if decoded := self._model.decoded.get(key):
            node.attributes, node.spec = decoded
            return
        self._decode(node, given)
        node.spec = self._dialect.bind(node)
        if not any(isinstance(a, Data) and a.is_weight for a in node.attributes.values()):
            self._model.decoded[key] = node.attributes, node.spec

    def _bind_call(self, node: Node, key: FunctionKey, given: Arguments) -> None:
        self._decode(node, given)
        if node.bodies:  # a graph as an argument
            node.spec = Opaque.of(node)
            return
        body = self._model.callee(key, None if self._arguments is None else given)
        if len(node.inputs) > len(body.inputs) or len(node.outputs) > len(body.outputs):
            raise ModelError(f"{node} has more inputs or outputs than the function that it calls")
        parameters = leading(len(node.inputs), len(body.inputs))
        node.spec = Call((Ports(parameters, leading(len(node.outputs), len(body.outputs))),))
        node.bodies = (body,)

    def _decode(self, node: Node, given: Arguments) -> None:
        def body(proto: GraphProto) -> BodyRef:
            check_nesting(self._depth + 1)
            reader = GraphReader(self._model, self._dialect, self._arguments, self)
            node.bodies += (reader.graph(proto),)
            return BodyRef(len(node.bodies) - 1)

        # A `Branch` wants the body for true first, and files list the two in either order.
        node.attributes = {
            text(name): ParameterRef(text(proto.ref_attr_name))
            if proto.ref_attr_name
            else decode(proto, self._model.tensors, body)
            for name, proto in sorted(given.items(), key=lambda item: item[0] != "then_branch")
        }


def _describe(proto: NodeProto) -> str:
    return f"node '{text(proto.name or next(iter(proto.output), ''))}' ({text(proto.op_type)})"
