"""A SavedModel's variables: an index in LevelDB's table format, and shards of raw tensors.

Format: https://github.com/google/leveldb/blob/main/doc/table_format.md
"""

from collections.abc import Hashable, Iterator
from functools import cached_property

import numpy as np
from google.protobuf.message import DecodeError

from tensorplan.errors import ModelError, TensorplanError
from tensorplan.formats.location import Location
from tensorplan.formats.tensorflow.protos import BundleEntry, BundleHeader, Proto
from tensorplan.formats.wire import varint
from tensorplan.ir import Array, Data, Fact, MissingDataError

INDEX = "variables/variables.index"
_FOOTER_BYTES = 48
_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")


class Checkpoint:
    """No file is opened, or downloaded, until a variable's elements are needed."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._files: dict[str, memoryview] = {}

    def contents(self, key: bytes) -> memoryview:
        shards, entries = self._index
        if key not in entries:
            raise MissingDataError(f"'{INDEX}' lacks '{key.decode(errors='replace')}'")
        entry = entries[key]
        name = f"variables/variables.data-{entry.shard_id:05}-of-{shards:05}"
        shard, end = self._file(name), entry.offset + entry.size
        if not 0 <= entry.offset <= end <= len(shard):
            raise MissingDataError(f"'{name}' is cut off: it has {len(shard):,} of {end:,} bytes")
        return shard[entry.offset : end]

    def check(self) -> None:
        """Raises MissingDataError unless every variable is there."""
        for key in self._index[1]:
            self.contents(key)

    @cached_property
    def _index(self) -> tuple[int, dict[bytes, Proto]]:
        try:
            records = dict(_records(self._file(INDEX)))
            header = BundleHeader.FromString(records.pop(b"", b""))
            if header.endianness:
                raise ModelError("it was written on a big-endian machine")
            return header.num_shards, {k: BundleEntry.FromString(v) for k, v in records.items()}
        except (ModelError, DecodeError) as error:
            raise MissingDataError(f"'{INDEX}' cannot be read: {error}") from error

    def _file(self, name: str) -> memoryview:
        if name not in self._files:
            try:
                path = self._location.fetch(name)
            except TensorplanError as error:
                raise MissingDataError(str(error)) from error
            if not path.is_file():
                raise MissingDataError(f"'{name}' is missing")
            if not self._location.contains(path):
                raise MissingDataError(f"'{name}' is a link to a file outside the model's folder")
            self._files[name] = self._location.files.map(path)
        return self._files[name]


def _records(table: memoryview) -> Iterator[tuple[bytes, bytes]]:
    if len(table) < _FOOTER_BYTES or table[-len(_MAGIC) :] != _MAGIC:
        raise ModelError("it is cut off, or no checkpoint index")
    footer = table[-_FOOTER_BYTES:]
    _, _, after_first = _handle(footer, 0)
    reached = 0
    for _, handle in _block(table, *_handle(footer, after_first)[:2]):
        start, end, _ = _handle(memoryview(handle), 0)
        if start < reached:
            raise ModelError("its blocks overlap")
        reached = end
        yield from _block(table, start, end)


def _handle(buffer: memoryview, position: int) -> tuple[int, int, int]:
    """Where a block starts and ends, and where the handle itself ends."""
    start, position = varint(buffer, position, len(buffer))
    size, position = varint(buffer, position, len(buffer))
    return start, start + size, position


def _block(table: memoryview, position: int, end: int) -> Iterator[tuple[bytes, bytes]]:
    """Each key is stored as what it does not share with the one before."""
    if end >= len(table) or table[end]:
        raise ModelError("a block is out of range, or compressed")
    restarts = int.from_bytes(table[end - 4 : end], "little")
    key, end = b"", end - 4 * (restarts + 1)
    while position < end:
        shared, position = varint(table, position, end)
        fresh, position = varint(table, position, end)
        size, position = varint(table, position, end)
        key = key[:shared] + table[position : position + fresh]
        position += fresh + size
        yield key, bytes(table[position - size : position])


class CheckpointData(Data):
    __slots__ = ("_checkpoint", "_key")

    def __init__(self, held: Fact, checkpoint: Checkpoint, key: bytes) -> None:
        super().__init__(held.dtype, held.static_shape)
        self._checkpoint, self._key = checkpoint, key

    @property
    def storage(self) -> Hashable:
        return self._checkpoint, self._key

    @property
    def is_at_hand(self) -> bool:
        return not self.is_weight  # only a setting is worth a download

    def array(self) -> Array:
        contents = self._checkpoint.contents(self._key)
        if len(contents) != self.nbytes:
            name = self._key.decode(errors="replace")
            raise ModelError(f"variable '{name}' does not hold the elements of its shape")
        return np.frombuffer(contents, self.dtype.numpy).reshape(self.shape)
