"""A part of a .tflite file, with the signatures and the metadata that still apply."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from struct import error as StructError
from typing import Any

import flatbuffers
import numpy as np

from tensorplan.errors import warn
from tensorplan.formats.tflite.container import Container, Entry
from tensorplan.formats.tflite.schema import Record, listed, tables
from tensorplan.ir import Model, Value

_DESCRIPTION = b"TFLITE_METADATA"  # TFLite Support's, which describes tensors by their positions
# The fields of its ModelMetadata and SubGraphMetadata, all of which are offsets.
_MODEL_FIELDS, _SUBGRAPHS = 8, 3
_SUBGRAPH_FIELDS = 10
_OF_INPUTS, _OF_OUTPUTS = (2, 5, 7), (3, 6, 8)  # the tensors, their process units, their groups


def as_part(part: Model) -> Model:
    """`part` still has the whole file's container. Its other signatures stay as they are."""
    container, source, graph = part.source, part.graph.source, part.graph
    assert isinstance(container, Container)
    assert isinstance(source, Entry)
    ends = [
        (listed(source.record.inputs), _positions(graph.inputs)),
        (listed(source.record.outputs), _positions(graph.outputs)),
    ]
    root = copy(container.root)
    root.signatureDefs = [
        _narrowed(definition, ends) if definition.subgraphIndex == source.subgraph else definition
        for definition in listed(root.signatureDefs)
    ]
    root.buffers, root.metadata = [*listed(root.buffers)], [*listed(root.metadata)]
    for index, entry in reversed(list(enumerate(root.metadata))):
        if entry.name == _DESCRIPTION and source.subgraph == 0:
            del root.metadata[index]
            try:
                described = _redescribed(container.buffer(entry.buffer).tobytes(), ends)
            except (StructError, TypeError, IndexError):
                warn("the model's TFLITE_METADATA is damaged, and was left out")
                continue
            root.metadata.insert(index, entry := copy(entry))
            root.buffers.append(buffer := tables.BufferT())
            entry.buffer, buffer.data = len(root.buffers) - 1, np.frombuffer(described, np.uint8)
    entries = {0, *(definition.subgraphIndex for definition in root.signatureDefs)}
    roots = [
        f for f in part.functions if isinstance(f.source, Entry) and f.source.subgraph in entries
    ]
    reached = {inner for entry_point in (graph, *roots) for inner in entry_point.walk()}
    functions = [function for function in part.functions if function in reached]
    return replace(part, source=replace(container, root=root), functions=functions)


def without_metadata(container: Container, name: bytes) -> Container:
    root = copy(container.root)
    root.metadata = [entry for entry in listed(root.metadata) if entry.name != name]
    return replace(container, root=root)


_Ends = Sequence[tuple[list[int], list[int]]]  # for inputs and outputs: the tensors before, and now


def _positions(values: Sequence[Value]) -> list[int]:
    return [value.source.position if isinstance(value.source, Entry) else -1 for value in values]


def _narrowed(definition: Record, ends: _Ends) -> Record:
    """A signature without the tensors that are gone. The writer adds those that are new."""
    kept, ((_, inputs), (_, outputs)) = copy(definition), ends
    kept.inputs = [alias for alias in listed(definition.inputs) if alias.tensorIndex in inputs]
    kept.outputs = [alias for alias in listed(definition.outputs) if alias.tensorIndex in outputs]
    return kept


def _redescribed(stored: bytes, ends: _Ends) -> bytes:
    """New tables that point into a copy of the old bytes. A new tensor gets an empty entry."""
    builder = flatbuffers.Builder()
    builder.Prep(16, len(stored))
    start = builder.CreateByteVector(stored) - 4  # a builder counts back from the end

    def fields(position: int, count: int) -> tuple[Any, list[int]]:
        table = flatbuffers.Table(stored, position)
        slots = (table.Offset(4 + 2 * field) for field in range(count))
        return table, [slot and start - table.Indirect(position + slot) for slot in slots]

    def items(table: Any, field: int) -> list[int]:
        slot = table.Offset(4 + 2 * field)
        first, count = (table.Vector(slot), table.VectorLen(slot)) if slot else (0, 0)
        return [table.Indirect(first + 4 * index) for index in range(count)]

    def new_table(offsets: Sequence[int]) -> int:
        builder.StartObject(len(offsets))
        for field, offset in enumerate(offsets):
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        return int(builder.EndObject())

    def new_vector(offsets: Sequence[int]) -> int:
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())

    model, of_model = fields(int.from_bytes(stored[:4], "little"), _MODEL_FIELDS)
    first, *others = items(model, _SUBGRAPHS)
    subgraph, of_subgraph = fields(first, _SUBGRAPH_FIELDS)
    for (before, now), (tensors, *about_all) in zip(ends, (_OF_INPUTS, _OF_OUTPUTS), strict=True):
        if before != now:
            old = dict(zip(before, items(subgraph, tensors), strict=False))
            of_subgraph[tensors] = new_vector(
                [start - old[t] if t in old else new_table([]) for t in now]
            )
            for field in about_all:
                of_subgraph[field] = 0
    of_model[_SUBGRAPHS] = new_vector([new_table(of_subgraph), *(start - at for at in others)])
    builder.Finish(new_table(of_model), stored[4:8])
    return bytes(builder.Output())
