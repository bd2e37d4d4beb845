"""From the IR's graphs to NodeDefs and FunctionDefs. A node that was read is copied."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from itertools import count

from tensorplan.errors import ModelError, blaming
from tensorplan.formats.tensorflow.attributes import encode, functions_in, listed
from tensorplan.formats.tensorflow.protos import FunctionDef, NodeDef, Proto
from tensorplan.formats.tensorflow.source import NAMES_MARK, OUTPUTS_MARK, Source, tensor_name
from tensorplan.formats.tensorflow.tensors import store_tensor
from tensorplan.formats.tensorflow.types import code_of, store_shape
from tensorplan.ir import BodyRef, Data, DType, Effect, Graph, Node, Value

NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")


class Names:
    """Hands out names that TensorFlow accepts, each once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._suffixes: dict[str, count[int]] = {}

    def claim(self, wanted: str, *, is_valid: bool = False) -> str:
        if not is_valid:
            wanted = re.sub(r"[^A-Za-z0-9_./-]", "_", wanted).lstrip("_/-") or "node"
        name = wanted
        while name in self.taken:
            name = f"{wanted}_{next(self._suffixes.setdefault(wanted, count(1)))}"
        self.taken.add(name)
        return name

    def claim_identifier(self, wanted: str) -> str:
        """The name of a function's argument."""
        return self.claim(re.sub(r"^(?![a-z])|[^a-z0-9_]", "x", re.sub(r"\W", "_", wanted.lower())))


def code_for(value: Value) -> int:
    known = value.data or value.declared
    if known is None:
        raise ModelError(f"the element type of '{value.name}' is unknown")
    return code_of(DType.OPAQUE if known.dtype is DType.UNKNOWN else known.dtype)


class Scope:
    """The nodes of one graph or function, under the names that they are written with."""

    def __init__(self, graph: Graph, library: LibraryEncoder, taken: Iterable[str] = ()) -> None:
        self._graph, self._library = graph, library
        self.names = Names(taken)
        self.node_names: dict[Node, str] = {}  # those that are here beforehand are kept
        self.edges: dict[Value, str] = {}  # the caller gives the inputs theirs
        self.protos: list[Proto] = []
        self.defining: dict[Value, tuple[Proto, int]] = {}

    def add(self, name: str, op: str, *inputs: str, **types: int) -> Proto:
        proto = NodeDef(name=name, op=op, input=inputs)
        for attribute, code in types.items():
            proto.attr[attribute].type = code
        self.protos.append(proto)
        return proto

    def constant(self, name: str, data: Data) -> Proto:
        proto = self.add(self.names.claim(name), "Const")
        store_tensor(data, proto.attr["value"].tensor)
        proto.attr["dtype"].type = proto.attr["value"].tensor.dtype
        return proto

    def define(self, value: Value, proto: Proto, position: int = 0, port: str = "output:0") -> None:
        self.defining[value] = proto, position
        is_function = self._graph.is_function
        edge = f"{proto.name}:{port}" if is_function else tensor_name(proto.name, position)
        self.edges[value] = edge

    def encode(self) -> None:
        graph, names = self._graph, self.node_names
        for node in sorted(graph.nodes, key=lambda node: node.source is None):
            if node not in names:
                is_valid = isinstance(node.source, NodeDef) and node.source.name == node.name
                names[node] = self.names.claim(node.name or node.op, is_valid=is_valid)
        for value in graph.initializers:
            if value.data and value not in self.edges:
                self.define(value, self.constant(value.name, value.data))
        protos = [self._node(node) for node in graph.nodes]
        for node, proto in zip(graph.nodes, protos, strict=True):
            proto.input[:] = [self.edges[value] for value in node.inputs if value]
            proto.input.extend(f"^{names[earlier]}" for earlier in node.after if earlier in names)
        for proto in self.protos:
            self._drop_lost_colocations(proto)

    def _node(self, node: Node) -> Proto:
        proto = self.add("", node.op)
        with blaming(node):
            if isinstance(node.source, NodeDef):
                self._copy(node, proto)
            else:
                for name, attribute in node.attributes.items():
                    encode(attribute, proto.attr[name], lambda at: self._callee(node, at))
        proto.name, proto.op = self.node_names[node], node.op
        outputs = self._library.source.outputs.of(proto) or ()
        for position, value in enumerate(node.outputs):
            if value:
                read_as = value.source if isinstance(value.source, str) else f"output:{position}"
                port = outputs[position].port if position < len(outputs) else read_as
                self.define(value, proto, position, port)
        store_output_shapes(node.outputs, proto)
        return proto

    def _copy(self, node: Node, proto: Proto) -> None:
        copy_node(node.source, proto)
        if node.op in self._library.source.functions:
            self._callee(node, BodyRef(0))
        for name, attribute in node.attributes.items() if node.bodies else ():
            items = attribute if type(attribute) is tuple else (attribute,)
            for reference, item in zip(functions_in(proto.attr[name]), items, strict=False):
                if isinstance(item, BodyRef):
                    reference.name = self._callee(node, item)

    def _callee(self, node: Node, reference: BodyRef) -> str:
        """A polymorphic function keeps its name for a node that was read with its types."""
        body = node.bodies[reference.position]
        is_copied = isinstance(node.source, NodeDef)
        return body.name if is_copied and _is_polymorphic(body) else self._library.name_of(body)

    def _drop_lost_colocations(self, proto: Proto) -> None:
        """TensorFlow refuses a node that is to be placed with one that is gone."""
        if peers := listed(proto, "_class").s:
            names = (peer.removeprefix(b"loc:@").decode(errors="replace") for peer in peers)
            peers[:] = [peer for peer, n in zip(peers, names, strict=True) if n in self.names.taken]
            if not peers:
                del proto.attr["_class"]


def in_order_of(source: Iterable[Proto], protos: list[Proto]) -> list[Proto]:
    """Nodes as their file listed them, if none has come or gone. Otherwise they stay sorted."""
    names, by_name = [proto.name for proto in source], {proto.name: proto for proto in protos}
    return [by_name[name] for name in names] if by_name.keys() == set(names) else protos


def _is_polymorphic(function: Graph) -> bool:
    """Whether the graph is one instantiation of its source."""
    return isinstance(function.source, FunctionDef) and bool(function.source.signature.attr)


def copy_node(source: Proto, proto: Proto) -> None:
    proto.CopyFrom(source)
    for mark in (NAMES_MARK, OUTPUTS_MARK):
        proto.attr.pop(mark, None)


def store_output_shapes(values: Iterable[Value | None], proto: Proto) -> None:
    facts = [value.declared if value else None for value in values]
    if "_output_shapes" not in proto.attr and all(not f or f.shape is None for f in facts):
        return
    stored = proto.attr["_output_shapes"].list.shape
    for position, fact in enumerate(facts):
        shape = stored[position] if position < len(stored) else stored.add(unknown_rank=True)
        if fact is None:
            store_shape(None, shape)
        elif fact.dtype.is_container:
            store_shape(fact.shape if fact.dtype is DType.RESOURCE else (), shape)
        elif fact.dtype is not DType.UNKNOWN or fact.shape is not None:
            store_shape(fact.shape, shape)


class LibraryEncoder:
    """Encodes each function when a node first refers to it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.functions: dict[str, Proto] = {}
        self._names = Names(source.functions)
        self._written: dict[Graph, str] = {}

    def name_of(self, graph: Graph) -> str:
        if graph not in self._written:
            old: Proto = graph.source
            is_read = isinstance(old, FunctionDef) and not _is_polymorphic(graph)
            # Callers outside the model's graph may use a function that keeps its signature.
            arity = len(graph.inputs), len(graph.outputs)
            is_same = is_read and arity == (len(old.signature.input_arg), len(old.ret))
            is_free = is_same and old.signature.name not in self.functions
            name = old.signature.name if is_free else self._names.claim(graph.name)
            self._written[graph], self.functions[name] = name, FunctionDef()
            self._encode(graph, self.functions[name], old if is_same else None)
            self.functions[name].signature.name = name
        return self._written[graph]

    def _encode(self, graph: Graph, proto: Proto, old: Proto | None) -> None:
        signature, scope = proto.signature, Scope(graph, self)
        if old is None:
            ports = Names()
            for values, arguments in [
                (graph.inputs, signature.input_arg),
                (graph.outputs, signature.output_arg),
            ]:
                for value in values:
                    arguments.add(name=ports.claim_identifier(value.name), type=code_for(value))
        else:
            proto.CopyFrom(old)
        for value, argument in zip(graph.inputs, signature.input_arg, strict=True):
            scope.edges[value] = scope.names.claim(argument.name, is_valid=True)
        scope.encode()
        proto.ClearField("node_def")
        proto.node_def.extend(in_order_of(old.node_def if old else (), scope.protos))
        for value, argument in zip(graph.outputs, signature.output_arg, strict=True):
            proto.ret[argument.name] = scope.edges[value]
        _store_control_outputs(graph, scope.node_names, proto)


def _store_control_outputs(graph: Graph, names: Mapping[Node, str], proto: Proto) -> None:
    """The nodes that must run though no result needs them."""
    old = {node.name: node for node in getattr(graph.source, "node_def", ())}
    keys = {name: key for key, name in proto.control_ret.items()}
    kept = {}
    for node, name in names.items():
        source: Proto = node.source
        if source is not None and old.get(source.name) == source:
            kept.update({keys[source.name]: name} if source.name in keys else {})
        elif node.bodies or Effect.STATEFUL in node.spec.effects:
            kept[name] = name
    if kept != dict(proto.control_ret):
        proto.control_ret.clear()
        proto.control_ret.update(kept)
        proto.signature.control_output[:] = kept
        proto.signature.is_stateful = True
