"""From the IR to an ONNX file. What did not change is copied from the source's records."""

from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import count
from os.path import lexists
from pathlib import Path
from typing import Any

from google.protobuf.message import Message
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    StringStringEntryProto,
    ValueInfoProto,
    printer,
)

from tensorplan.errors import LimitError, warn
from tensorplan.files import Chunk, holds, write_atomically
from tensorplan.formats.onnx.attributes import HOLD_GRAPHS, HOLD_TENSORS, encode
from tensorplan.formats.onnx.tensors import ExternalData, SparseData
from tensorplan.formats.onnx.types import dim_names, fact_of, text, type_of
from tensorplan.formats.onnx.weights import WeightsWriter
from tensorplan.formats.wire import MAX_MESSAGE_BYTES
from tensorplan.ir import BodyRef, Data, Graph, Model, Node, Op, Value


def write(model: Model, path: Path) -> None:
    """A weights file that exists is never written over: any other model may be using it."""
    if path.suffix.lower() == ".onnxtxt":
        write_atomically({path: [printer.to_text(to_proto(model)).encode()]})
        return
    is_split = any(isinstance(data, ExternalData) for data in _constants(model))
    names = (path.with_name(f"{path.name}{f'.{n}' if n else ''}.data") for n in count())
    passed, external = list[Path](), next(names)
    weights = WeightsWriter(external if is_split else None)
    chunks = _serialize(model, weights)
    if is_huge := sum(map(len, chunks)) > MAX_MESSAGE_BYTES:
        chunks = _serialize(model, weights := WeightsWriter(external, all_outside=True))
    while lexists(external) and not holds(external, weights.chunks):
        passed.append(external)
        external = next(names)
    if passed and weights.chunks:
        chunks = _serialize(model, weights := WeightsWriter(external, all_outside=is_huge))
    is_replaced, is_new = path.exists(), weights.chunks and not lexists(external)
    write_atomically(({external: weights.chunks} if is_new else {}) | {path: chunks})
    if passed and is_replaced:
        warn(
            f"'{path.name}' does not use {', '.join(repr(old.name) for old in passed)}, which "
            "was left as it is; delete it unless another model does"
        )


def to_proto(model: Model) -> ModelProto:
    """The model in memory, with all its weights."""
    chunks = _serialize(model, WeightsWriter())
    if sum(map(len, chunks)) > MAX_MESSAGE_BYTES:
        raise LimitError("a model over 2 GB can only be written as a binary .onnx file")
    return ModelProto.FromString(b"".join(chunks))


def skeleton_of(model: Model, weights: WeightsWriter) -> ModelProto:
    """The model with a token of `weights.spans` for each large tensor."""
    return _Encoder(model, weights).model()


def _serialize(model: Model, weights: WeightsWriter) -> list[Chunk]:
    return weights.spans.splice(skeleton_of(model, weights).SerializeToString())


def _constants(model: Model) -> Iterator[Data]:
    for graph in model.graphs():
        yield from (value.data for value in graph.initializers if value.data)
        for node in graph.nodes:
            yield from (item for item in node.attributes.values() if isinstance(item, Data))


def _fields(message: Message, skipped: Container[str]) -> dict[str, Any]:
    """Protobuf reads a string that is not UTF-8 as bytes, and refuses to store those."""
    return {
        field.name: text(item) if isinstance(item, bytes) else item
        for field, item in message.ListFields()
        if field.name not in skipped
    }


def _copy_notes(originals: Sequence[NodeProto], proto: NodeProto) -> None:
    """Tools find a node's module and source line here. For each key, the first entry wins."""
    if doc := "\n".join(dict.fromkeys(text(n.doc_string) for n in originals if n.doc_string)):
        proto.doc_string = doc
    entries: dict[str, StringStringEntryProto] = {}
    for entry in (entry for original in originals for entry in original.metadata_props):
        entries.setdefault(entry.key, entry)
    proto.metadata_props.extend(entries.values())


class _Encoder:
    def __init__(self, model: Model, weights: WeightsWriter) -> None:
        assert isinstance(model.source, ModelProto)
        self._model, self._source, self._weights = model, model.source, weights
        self._dim_names = dim_names(self._source.graph)

    def model(self) -> ModelProto:
        is_whole = self._model.graph.source is not None
        skipped = ("graph", "functions") if is_whole else ("graph", "functions", "training_info")
        proto = ModelProto(**_fields(self._source, skipped))
        proto.graph.CopyFrom(self._graph(self._model.graph))
        proto.functions.extend(map(self._function, self._model.functions))
        return proto

    def _graph(self, graph: Graph) -> GraphProto:
        source = (
            graph.source if isinstance(graph.source, GraphProto) else GraphProto(name=graph.name)
        )
        rebuilt = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")
        proto = GraphProto(**_fields(source, rebuilt))
        for node in graph.nodes:
            self._node(node, proto.node.add())
        for value in graph.initializers:
            if isinstance(value.data, SparseData):
                proto.sparse_initializer.append(value.data.proto)
                proto.sparse_initializer[-1].values.name = value.name
            elif value.data is not None:
                proto.initializer.append(self._weights.tensor(value.data))
                proto.initializer[-1].name = value.name
        proto.input.extend(self._infos(self._listed_inputs(graph, source), source.input))
        proto.output.extend(self._infos(graph.outputs, source.output, set(graph.inputs)))
        proto.value_info.extend(self._annotations(graph, source))
        return proto

    def _listed_inputs(self, graph: Graph, source: GraphProto) -> list[Value]:
        """Before IR version 4, the inputs list the initializers too."""
        if self._source.ir_version >= 4:
            return graph.inputs
        order = {text(info.name): position for position, info in enumerate(source.input)}
        unlisted = {text(tensor.name) for tensor in source.initializer} - set(order)
        listed = graph.inputs + [
            value for value in graph.initializers if value.name not in unlisted
        ]
        return sorted(listed, key=lambda value: order.get(value.name, len(order)))

    def _annotations(self, graph: Graph, source: GraphProto) -> Iterator[ValueInfoProto]:
        values = {value.name: value for value in graph.values()}
        listed = {*graph.outputs, *self._listed_inputs(graph, source)}
        defined = {name for node in source.node for name in node.output}
        defined |= {item.name for items in (source.input, source.initializer) for item in items}
        for info in source.value_info:
            value = values.get(text(info.name))
            if value is None and info.name not in defined:
                yield info
            elif value is not None and value.declared is not None:
                yield self._info(value, info, is_kept=value in listed)
        done = {text(info.name) for info in source.value_info}
        for name, value in values.items():
            if (
                name not in done
                and value not in listed
                and value.declared
                and type_of(value.declared)
            ):
                yield self._info(value, None)

    def _infos(
        self, values: list[Value], stored: Iterable[ValueInfoProto], kept: Container[Value] = ()
    ) -> Iterator[ValueInfoProto]:
        by_name = {text(info.name): info for info in stored}
        for value in values:
            yield self._info(value, by_name.get(value.name), is_kept=value in kept)

    def _info(
        self, value: Value, stored: ValueInfoProto | None, *, is_kept: bool = False
    ) -> ValueInfoProto:
        """`is_kept`: the value's declared type came from another entry, so this one stands."""
        fact = value.declared or (value.data and value.data.fact.typed())
        if stored is not None and (
            is_kept or fact in (None, fact_of(stored.type, self._dim_names.dim))
        ):
            return stored
        info = ValueInfoProto(name=value.name)
        if stored is not None:
            info.CopyFrom(stored)
        if fact and (proto := type_of(fact, self._dim_names.name)):
            info.type.CopyFrom(proto)
        return info

    def _function(self, graph: Graph) -> FunctionProto:
        assert isinstance(graph.source, FunctionProto)
        proto = FunctionProto()
        proto.CopyFrom(graph.source)
        proto.ClearField("node")
        proto.input[:] = [value.name for value in graph.inputs]
        proto.output[:] = [value.name for value in graph.outputs]
        for value in graph.initializers:  # which a function cannot have
            assert value.data is not None
            constant = Node("", "Constant", "", [], [value], {"value": value.data}, Op())
            self._node(constant, proto.node.add())
        for node in graph.nodes:
            self._node(node, proto.node.add())
        return proto

    def _node(self, node: Node, proto: NodeProto) -> None:
        def body(reference: BodyRef) -> GraphProto:
            return self._graph(node.bodies[reference.position])

        def encoded(name: str) -> AttributeProto:
            return encode(name, node.attributes[name], self._weights.tensor, body)

        if isinstance(node.source, NodeProto):
            proto.CopyFrom(node.source)
            for attribute in proto.attribute:
                if attribute.type in HOLD_GRAPHS + HOLD_TENSORS and not attribute.ref_attr_name:
                    for field in ("t", "g", "tensors", "graphs"):
                        attribute.ClearField(field)
                    attribute.MergeFrom(encoded(text(attribute.name)))
        else:
            proto.op_type = node.op
            proto.attribute.extend(map(encoded, node.attributes))
            if node.domain:
                proto.domain = node.domain
            _copy_notes([n.source for n in node.origins if isinstance(n.source, NodeProto)], proto)
        if node.name != text(proto.name):
            proto.name = node.name
        proto.input[:] = [value.name if value else "" for value in node.inputs]
        proto.output[:] = [value.name if value else "" for value in node.outputs]
