"""From the IR to a .tflite file. What did not change is copied from the source's records."""

from collections.abc import Hashable, Iterator, Mapping
from copy import copy
from math import inf
from pathlib import Path

import numpy as np

from tensorplan.errors import ModelError
from tensorplan.files import Chunk, write_atomically
from tensorplan.formats.tflite import offline_plan, options, tensors
from tensorplan.formats.tflite.constants import encoded
from tensorplan.formats.tflite.container import Container, Entry
from tensorplan.formats.tflite.layout import laid_out
from tensorplan.formats.tflite.schema import (
    ETHOS_U,
    Record,
    code_record,
    listed,
    op_of,
    tables,
    text,
)
from tensorplan.formats.tflite.versions import needed_by, release
from tensorplan.ir import Array, Data, Graph, Model, Node, Value

_BY_POSITION = (b"model_control_dependencies", offline_plan.NAME)  # of ops and tensors
_MIN_RUNTIME = b"min_runtime_version"
_OF_PIECES = (_MIN_RUNTIME, b"reduced_precision_support")


def write(model: Model, path: Path) -> None:
    write_atomically({path: encoded_file(model)})


def encoded_file(model: Model, offsets: Mapping[Value, int] | None = None) -> Iterator[Chunk]:
    """`offsets` become the offline plan. Without them, the source's stays while it holds."""
    encoder = _ModelEncoder(model)
    return laid_out(encoder.root(offsets), encoder.container, keeps_files=not encoder.is_piece)


def _place(item: Graph | Node | Value) -> float:
    """Things keep the order that they had in the file, and new ones come last."""
    return item.source.position if isinstance(item.source, Entry) else inf


def _dataflow(root: Record) -> list[object]:
    """All that an offline plan rests on: tensors' sizes, and which op reads and writes which."""
    codes = [op_of(code) for code in listed(root.operatorCodes)]
    return [
        (
            [(tensor.type, listed(tensor.shape)) for tensor in listed(graph.tensors)],
            [
                (codes[op.opcodeIndex], listed(op.inputs), listed(op.outputs))
                for op in listed(graph.operators)
            ],
            listed(graph.inputs),
            listed(graph.outputs),
        )
        for graph in root.subgraphs
    ]


class _ModelEncoder:
    def __init__(self, model: Model) -> None:
        assert isinstance(model.source, Container)
        self.container, self.is_piece = model.source, model.graph.source is None
        self.is_resizable = any(value.open_axes for value in model.graph.inputs)
        order = model.graph.walk() if self.is_piece else sorted(model.graphs(), key=_place)
        self.subgraphs = {graph: index for index, graph in enumerate(order)}
        self._known_codes = [*listed(self.container.root.operatorCodes)]
        self._codes: dict[Record, int] = {}
        self._runtimes: list[str] = []  # that the new nodes need
        self._buffers: list[Array] = [np.empty(0, np.uint8)]
        self._buffer_indices: dict[Hashable, int] = {}

    def root(self, offsets: Mapping[Value, int] | None) -> Record:
        root = copy(self.container.root)
        encoders = [_GraphEncoder(self, graph) for graph in self.subgraphs]
        root.subgraphs = [encoder.subgraph() for encoder in encoders]
        root.operatorCodes = list(self._codes)
        root.signatureDefs = None if self.is_piece else list(self._signatures(encoders))
        is_renumbered = len(encoders) != len(self.container.root.subgraphs) or any(
            encoder.is_renumbered for encoder in encoders
        )
        drops_plan = offsets is not None or (
            offline_plan.is_in(self.container) and _dataflow(root) != _dataflow(self.container.root)
        )
        if drops_plan and not self.is_piece and ("", ETHOS_U) in map(op_of, root.operatorCodes):
            raise ModelError(
                "Vela compiled this model for addresses that no longer hold once it is changed; "
                "change the model first, and compile it then"
            )
        root.metadata = [
            self._metadata(entry)
            for entry in listed(root.metadata)
            if (entry.name in _OF_PIECES or not self.is_piece)
            and not (is_renumbered and entry.name in _BY_POSITION)
            and not (drops_plan and entry.name == offline_plan.NAME)
        ]
        if offsets:
            root.metadata.append(self._plan(encoders, offsets))
        root.metadataBuffer = [*map(self._copied, listed(root.metadataBuffer))] or None
        root.externalBuffers = root.externalBufferGroups = None  # their weights have moved in
        root.buffers = self._buffers
        return root

    def buffer(self, data: Data | None) -> int:
        return 0 if data is None else self._added(data.storage, encoded(data))

    def code(self, node: Node) -> int:
        source = node.source
        is_new = not isinstance(source, Entry) or bool(node.origins)
        if is_new and (needs := needed_by(node)):
            record = self._code_of_version(node, needs[0])
            self._runtimes.append(needs[1])
        elif isinstance(source, Entry):
            record = source.container.root.operatorCodes[source.record.opcodeIndex]
        else:
            record = self._code_of_version(node, None)
        return self._codes.setdefault(record, len(self._codes))

    def _code_of_version(self, node: Node, version: int | None) -> Record:
        """Where the version is not known, the latest that the file needs already will do."""
        known = [code for code in self._known_codes if op_of(code) == (node.domain, node.op)]
        if fitting := [code for code in known if version in (None, code.version)]:
            return max(fitting, key=lambda code: code.version)
        record = code_record(node.domain, node.op)
        record.version = version or record.version
        self._known_codes.append(record)
        return record

    def _added(self, storage: Hashable, raw: Array) -> int:
        if len(raw) and storage not in self._buffer_indices:
            self._buffer_indices[storage] = len(self._buffers)
            self._buffers.append(raw)
        return self._buffer_indices.get(storage, 0)

    def _copied(self, index: int) -> int:
        return self._added(("metadata", index), self.container.buffer(index))

    def _plan(self, encoders: "list[_GraphEncoder]", offsets: Mapping[Value, int]) -> Record:
        listing = [offsets.get(v, offline_plan.ONLINE) for graph in encoders for v in graph.tensors]
        entry = tables.MetadataT()
        entry.name = offline_plan.NAME
        entry.buffer = self._added(entry.name, offline_plan.encoded(listing, len(encoders)))
        return entry

    def _metadata(self, source: Record) -> Record:
        entry = copy(source)
        if source.name == _MIN_RUNTIME:
            stored = self.container.buffer(source.buffer).tobytes()
            old = text(stored.partition(b"\0")[0])
            if (needed := max([old, *self._runtimes], key=release)) != old:
                padded = np.frombuffer(needed.encode().ljust(len(stored), b"\0"), np.uint8)
                entry.buffer = self._added(_MIN_RUNTIME, padded)
                return entry
        entry.buffer = self._copied(source.buffer)
        return entry

    def _signatures(self, encoders: "list[_GraphEncoder]") -> Iterator[Record]:
        by_origin = {_place(encoder.graph): encoder for encoder in reversed(encoders)}
        for source in listed(self.container.root.signatureDefs):
            encoder, definition = by_origin[source.subgraphIndex], copy(source)
            graph, stored = encoder.graph, self.container.root.subgraphs[source.subgraphIndex]
            definition.subgraphIndex = self.subgraphs[graph]
            definition.inputs = encoder.aliases(source.inputs, stored.inputs, graph.inputs)
            definition.outputs = encoder.aliases(source.outputs, stored.outputs, graph.outputs)
            yield definition


class _GraphEncoder:
    def __init__(self, model: _ModelEncoder, graph: Graph) -> None:
        self._model, self.graph = model, graph
        values = list(graph.values())
        self._by_place = {v.source[1:]: v for v in values if isinstance(v.source, Entry)}
        self._inner: dict[Value, None] = {}
        for node in graph.nodes:
            if isinstance(node.source, Entry):
                for index in listed(node.source.record.intermediates):
                    self._find(node.source, index)
        for value in values:
            self._scales(value)
        ordered = sorted([*values, *self._inner], key=_place)
        self._indices = {value: index for index, value in enumerate(ordered)}

    @property
    def tensors(self) -> list[Value]:
        return list(self._indices)

    @property
    def is_renumbered(self) -> bool:
        source = self.graph.source
        return not isinstance(source, Entry) or any(
            list(map(_place, items)) != list(range(len(stored or ())))
            for items, stored in (
                (self._indices, source.record.tensors),
                (self.graph.nodes, source.record.operators),
            )
        )

    def subgraph(self) -> Record:
        graph = self.graph
        record = (
            copy(graph.source.record) if isinstance(graph.source, Entry) else tables.SubGraphT()
        )
        if graph.source is None:
            record.name = graph.name
        inputs, outputs = set(graph.inputs), set(graph.outputs)
        record.tensors = [self._tensor(v, v in inputs, v in outputs) for v in self._indices]
        record.inputs = [self._indices[value] for value in graph.inputs]
        record.outputs = [self._indices[value] for value in graph.outputs]
        record.operators = list(map(self._operator, graph.nodes))
        return record

    def aliases(self, stored: Record, ends: Array | None, values: list[Value]) -> list[Record]:
        """A signature's names for the inputs or the outputs, which were the tensors at `ends`."""
        assert isinstance(self.graph.source, Entry)
        container, origin = self.graph.source.container, self.graph.source.subgraph
        before = listed(ends)
        named: dict[bytes, Value] = {}
        for alias in listed(stored):
            value = self._by_place.get((container, origin, alias.tensorIndex))
            if alias.tensorIndex in before and value not in values:
                name = container.tensor(origin, alias.tensorIndex).name
                heir = (
                    values[before.index(alias.tensorIndex)] if len(values) == len(before) else None
                )
                value = next((other for other in values if other.name == name), heir)
            if value is not None:
                named[alias.name] = value
        for value in values:
            if value not in named.values() and _place(value) not in before:
                named[value.name.encode()] = value
        aliases = [tables.TensorMapT() for _ in named]
        for alias, (key, value) in zip(aliases, named.items(), strict=True):
            alias.name, alias.tensorIndex = key, self._indices[value]
        return aliases

    def _find(self, referrer: Entry, index: int) -> Value:
        """A tensor that a record refers to and the graph may not hold, such as an intermediate."""
        entry = referrer.container.tensor(referrer.subgraph, index)
        if (place := entry[1:]) not in self._by_place:
            value = Value(
                entry.name,
                data=tensors.data_of(entry),
                quantization=tensors.quantization_of(entry.record),
                source=entry,
            )
            self._by_place[place], self._inner[value] = value, None
        return self._by_place[place]

    def _scales(self, value: Value) -> dict[str, Value]:
        """The tensors that hold a blockwise quantization's scales and zero points, by field."""
        if not isinstance(source := value.source, Entry) or value.quantization is None:
            return {}
        details = source.record.quantization and source.record.quantization.details
        indices = {field: getattr(details, field, -1) for field in ("scales", "zeroPoints")}
        return {field: self._find(source, n) for field, n in indices.items() if n >= 0}

    def _tensor(self, value: Value, is_input: bool, is_output: bool) -> Record:
        tensor = tensors.record_of(value, is_input=is_input, is_resizable=self._model.is_resizable)
        tensor.buffer, tensor.externalBuffer = self._model.buffer(value.data), 0
        source = None if self._model.is_piece and (is_input or is_output) else value.source
        if isinstance(source, Entry) and value.name == f"{source.name}#{source.position}":
            tensor.name = source.record.name  # as it was before the reader told it apart
        if (scales := self._scales(value)) and tensor.quantization.details:
            tensor.quantization = copy(tensor.quantization)
            tensor.quantization.details = copy(tensor.quantization.details)
            for field, holder in scales.items():
                setattr(tensor.quantization.details, field, self._indices[holder])
        return tensor

    def _operator(self, node: Node) -> Record:
        source = node.source if isinstance(node.source, Entry) else None
        operator = options.encode(
            node,
            source and source.record,
            lambda body: self._model.subgraphs[node.bodies[body.position]],
        )
        operator.opcodeIndex = self._model.code(node)
        operator.inputs = [self._indices[value] if value else -1 for value in node.inputs]
        operator.outputs = [self._indices[value] if value else -1 for value in node.outputs]
        if source and source.record.intermediates is not None:
            found = (self._find(source, n) for n in listed(source.record.intermediates))
            operator.intermediates = [self._indices[value] for value in found]
        custom = node.attributes.get(options.CUSTOM_OPTIONS)
        if isinstance(custom, Data):
            operator.customOptions = encoded(custom)
        operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0
        return operator
