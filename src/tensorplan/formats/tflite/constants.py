"""The elements of constants: where a file keeps them, and how they are packed into bytes."""

from collections.abc import Hashable
from itertools import accumulate, pairwise

import numpy as np

from tensorplan.errors import ModelError
from tensorplan.formats.tflite.container import Entry, at, span
from tensorplan.formats.tflite.schema import Record, listed, tables, text
from tensorplan.ir import Array, Data, DType, MissingDataError


class StoredData(Data):
    """A tensor in a buffer of the mapped file."""

    __slots__ = ("container", "record")

    def __init__(self, dtype: DType, entry: Entry) -> None:
        super().__init__(dtype, tuple(listed(entry.record.shape)))
        self.container, self.record = entry.container, entry.record

    def raw(self) -> Array:
        return self.container.buffer(self.record.buffer)

    def array(self) -> Array:
        if not self.dtype.bits and self.dtype is not DType.STRING:
            raise MissingDataError(f"cannot read the elements of a tensor of type {self.dtype}")
        try:
            if self.record.sparsity is None:
                return _decoded(self.raw(), self.dtype, self.size).reshape(self.shape)
            places = _places(self.record.sparsity, self.shape, self.size)
            dense = np.zeros(self.shape, self.dtype.numpy)
            dense[places] = _decoded(self.raw(), self.dtype, len(places[0]))
        except (AttributeError, LookupError, MemoryError, TypeError, ValueError) as error:
            raise ModelError(f"tensor '{text(self.record.name)}' is damaged: {error}") from error
        return dense

    @property
    def storage(self) -> Hashable:
        return self.container, self.record.buffer

    @property
    def is_at_hand(self) -> bool:
        # Rules would take quantized elements for the numbers that they stand for.
        return self.record.sparsity is None and not is_quantized(self.record)

    @property
    def stored_bytes(self) -> int:
        return self.nbytes if self.record.sparsity is None else len(self.raw())


class ExternalData(StoredData):
    """A tensor in a file beside the model."""

    __slots__ = ()

    def raw(self) -> Array:
        root, location = self.container.root, self.container.location
        found = [b for b in listed(root.externalBuffers) if b.id == self.record.externalBuffer]
        buffer = at(found, 0, "external buffer")
        name = text(at(root.externalBufferGroups, buffer.group, "buffer group").name)
        if buffer.packing not in (None, b"", b"unpacked"):
            raise MissingDataError(f"the weights in '{name}' are packed for one runtime")
        path = location.fetch(name)
        if not (path.is_file() and location.contains(path)):
            raise MissingDataError(f"the weights' file '{name}' is not beside the model")
        return span(location.files.map(path), buffer.offset, buffer.length)

    @property
    def storage(self) -> Hashable:
        return self.container, "external", self.record.externalBuffer


class Unfilled(Data):
    """A tensor without elements in the file: an op's state or scratch, or a stripped weight."""

    __slots__ = ("is_of_compiler", "is_state")

    def __init__(self, dtype: DType, record: Record) -> None:
        super().__init__(dtype, tuple(listed(record.shape)))
        self.is_state, self.is_of_compiler = bool(record.isVariable), False

    def array(self) -> Array:
        raise MissingDataError("the file holds no elements for this tensor")

    @property
    def is_at_hand(self) -> bool:
        return False

    @property
    def is_scratch(self) -> bool:
        return self.is_of_compiler

    @property
    def is_weight(self) -> bool:
        return super().is_weight and not (self.is_state or self.is_scratch)


def is_quantized(tensor: Record) -> bool:
    parameters = tensor.quantization
    if parameters is None:
        return False
    return bool(parameters.detailsType or (parameters.scale is not None and parameters.scale.size))


def encoded(data: Data) -> Array:
    """A constant as the bytes of a buffer."""
    if isinstance(data, StoredData):
        return data.raw()
    if isinstance(data, Unfilled):
        return np.empty(0, np.uint8)
    flat, bits = np.ascontiguousarray(data.array()).ravel(), data.dtype.bits
    if data.dtype is DType.STRING:
        items = [item.encode() if isinstance(item, str) else bytes(item) for item in flat]
        offsets = accumulate(map(len, items), initial=4 * (len(items) + 2))
        header = np.array([len(items), *offsets], "<i4").tobytes()
        return np.frombuffer(b"".join([header, *items]), np.uint8)
    if bits < 8:
        planes = np.unpackbits(flat.view(np.uint8)[:, None], 1, bits, "little")
        return np.packbits(planes, bitorder="little")
    return flat.view(np.uint8)


def _decoded(raw: Array, dtype: DType, count: int) -> Array:
    if dtype is DType.STRING:  # their number, an offset for each and one for the end, the bytes
        offsets = np.frombuffer(raw, "<i4", count + 1, 4).tolist()
        return np.array([raw[start:end].tobytes() for start, end in pairwise(offsets)], object)
    if dtype.bits < 8:  # the first element of a byte is in its low bits
        shifts = np.arange(0, 8, dtype.bits, dtype=np.uint8)
        raw = (raw[:, None] >> shifts & 2**dtype.bits - 1).ravel()
    return np.frombuffer(raw, dtype.numpy, count)


def _places(sparsity: Record, shape: tuple[int, ...], size: int) -> tuple[Array, ...]:
    """The coordinates of a sparse tensor's stored elements.

    They are the leaves of a tree with a level for each axis, and then one for each axis of a block.
    """
    count = 1
    levels: list[Array] = []
    for level in sparsity.dimMetadata:
        if level.format == tables.DimensionType.DENSE:
            if count * level.denseSize > size:
                raise ValueError("its levels hold more elements than its shape")
            children, indices = level.denseSize, np.tile(np.arange(level.denseSize), count)
        else:
            children = np.diff(level.arraySegments.values.astype(np.int64))
            indices = level.arrayIndices.values.astype(np.int64)
            if children.sum() != len(indices):
                raise ValueError("its segments do not cover its indices")
        levels = [*(np.repeat(above, children) for above in levels), indices]
        count = len(indices)
    order, rank = listed(sparsity.traversalOrder), len(shape)
    places = dict(zip(order[:rank], levels, strict=False))
    for axis, level, within in list(zip(order, sparsity.dimMetadata, levels, strict=True))[rank:]:
        blocked = int(sparsity.blockMap[axis - rank])
        places[blocked] = places[blocked] * level.denseSize + within
    return tuple(places[axis] for axis in range(rank))
