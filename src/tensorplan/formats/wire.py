"""Protocol Buffers at the level of bytes, to lift weights out of a message without parsing it.

Encoding: https://protobuf.dev/programming-guides/encoding/
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tensorplan.errors import LimitError, ModelError
from tensorplan.files import Chunk

MAX_MESSAGE_BYTES = 2**31 - 1
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_MAX_DEPTH = 100  # of the protobuf library, which parses what is left


class Field(NamedTuple):
    """A length-delimited field: its number, and offsets to its tag, its payload and its end."""

    number: int
    tag: int
    start: int
    end: int


def fields(buffer: memoryview, position: int, end: int) -> Iterator[Field]:
    """The length-delimited fields of the message between two offsets."""
    while position < end:
        tag = position
        key, position = varint(buffer, position, end)
        kind = key & 7
        if kind in (_VARINT, _DELIMITED):
            length, position = varint(buffer, position, end)
        if kind == _DELIMITED:
            position += length
        elif kind in (_FIXED32, _FIXED64):
            position += 4 if kind == _FIXED32 else 8
        elif kind != _VARINT:
            raise ModelError(f"the file is damaged or no model: byte {tag:,} starts no field")
        if position > end:
            raise ModelError(
                f"the file is cut off or damaged: {position - end:,} bytes are missing"
            )
        if kind == _DELIMITED:
            yield Field(key >> 3, tag, position - length, position)


def delimited(number: int, payload: list[Chunk]) -> list[Chunk]:
    return [_encode(number << 3 | _DELIMITED) + _encode(sum(map(len, payload))), *payload]


@dataclass(frozen=True)
class MessageEditor:
    """Re-encodes the chosen leaves of a message, and copies nothing else."""

    routes: Mapping[str, Mapping[int, str]]  # for each message type, the fields that lead to leaves
    is_wanted: Callable[[Field], bool]
    edit_leaf: Callable[[memoryview], list[Chunk]]

    def edit(self, message: memoryview, kind: str) -> list[Chunk]:
        return self._edit(message, 0, len(message), kind, 0)

    def _edit(self, buffer: memoryview, start: int, end: int, kind: str, depth: int) -> list[Chunk]:
        if kind not in self.routes:
            return self.edit_leaf(buffer[start:end])
        if depth > _MAX_DEPTH:
            raise LimitError(f"messages nest deeper than protobuf's limit of {_MAX_DEPTH}")
        routes, copied = self.routes[kind], start
        chunks: list[Chunk] = []
        for field in fields(buffer, start, end):
            if field.number in routes and self.is_wanted(field):
                inner = self._edit(buffer, field.start, field.end, routes[field.number], depth + 1)
                chunks += [buffer[copied : field.tag], *delimited(field.number, inner)]
                copied = field.end
        return [*chunks, buffer[copied:end]]


def varint(buffer: memoryview, position: int, end: int) -> tuple[int, int]:
    number = shift = 0
    while position < end and shift < 70:
        byte = buffer[position]
        position += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position
        shift += 7
    raise ModelError(f"the file is cut off or damaged at byte {position:,}")


def _encode(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([0x80 | group for group in groups[:-1]] + groups[-1:])
