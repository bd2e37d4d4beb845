"""A .tflite file as it is stored: its tables unpacked, and its buffers left where they lie."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from tensorplan.errors import ModelError
from tensorplan.formats.location import Location
from tensorplan.formats.tflite.schema import IDENTIFIER, VERSION, Record, listed, tables, text
from tensorplan.ir import Array
from tensorplan.ir.verify import check_size

_T = TypeVar("_T")
_LEAST_ENTRY_BYTES = 8  # of a tensor or an operator: its offset in the list, and a bare table


class Entry(NamedTuple):
    """The source of a value, a node or a graph: its record, and its place in a file.

    A model that was joined from pieces has entries of several files.
    """

    record: Record
    container: "Container"
    subgraph: int
    position: int

    @property
    def name(self) -> str:
        return text(self.record.name)


@dataclass(frozen=True, eq=False)
class Container:
    location: Location
    contents: memoryview
    root: Record

    @classmethod
    def open(cls, location: Location) -> "Container":
        return cls.of_contents(location, location.files.map(location.path))

    @classmethod
    def of_contents(cls, location: Location, contents: memoryview) -> "Container":
        if contents[4:8] != IDENTIFIER:
            raise ModelError("this is no TFLite model: bytes 4 to 7 are not 'TFL3'")
        try:
            root = _unpacked(contents)
        except (struct.error, TypeError, ValueError) as error:
            raise ModelError(
                "the file is cut off or damaged: an offset points outside its "
                f"{len(contents):,} bytes"
            ) from error
        if root.version != VERSION:
            raise ModelError(f"the file has schema version {root.version}, not {VERSION}")
        if not root.subgraphs:
            raise ModelError("the file holds no subgraph")
        return cls(location, contents, root)

    def tensor(self, subgraph: int, index: int) -> Entry:
        record = at(self.root.subgraphs[subgraph].tensors, index, "tensor")
        return Entry(record, self, subgraph, index)

    def buffer(self, index: int) -> Array:
        """The bytes of a buffer, inside the flatbuffer or past its end."""
        if index == 0 and not self.root.buffers:
            return np.empty(0, np.uint8)
        record = at(self.root.buffers, index, "buffer")
        return self.either(record.data, record.offset, record.size)

    def either(self, inside: Array | None, offset: int, size: int) -> Array:
        """Bytes that are a vector, or else a span of the file. Offsets 0 and 1 stand for none."""
        if offset <= 1:
            return np.empty(0, np.uint8) if inside is None else inside
        return span(self.contents, offset, size)

    @property
    def has_buffers_outside(self) -> bool:
        return any(record.offset > 1 for record in listed(self.root.buffers))


def at(items: Sequence[_T] | None, index: int, kind: str) -> _T:
    if not items or not 0 <= index < len(items):
        raise ModelError(f"{kind} {index} is out of range: there are {len(items or ())}")
    return items[index]


def span(contents: memoryview, offset: int, size: int) -> Array:
    if offset + size > len(contents):
        raise ModelError(
            f"the file is cut off or damaged: a buffer ends at byte {offset + size:,} "
            f"of {len(contents):,}"
        )
    return np.frombuffer(contents[offset : offset + size], np.uint8)


def _unpacked(contents: memoryview) -> Record:
    """Lists may share their tables, so their lengths are checked before any is unpacked."""
    root = tables.Model.GetRootAs(contents)
    operators = entries = 0
    for subgraph in map(root.Subgraphs, range(root.SubgraphsLength())):
        operators += subgraph.OperatorsLength()
        entries += subgraph.OperatorsLength() + subgraph.TensorsLength()
    if entries * _LEAST_ENTRY_BYTES > len(contents):
        raise ModelError(f"the file is cut off or damaged: it lists {entries:,} tensors and ops")
    check_size(operators)
    return tables.ModelT.InitFromObj(root)
