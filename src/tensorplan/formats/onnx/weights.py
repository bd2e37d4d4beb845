"""Deciding where a written model's tensors go: inside it, or in one file beside it."""

from collections.abc import Hashable
from pathlib import Path

from onnx import TensorProto, numpy_helper

from tensorplan.errors import warn
from tensorplan.files import Chunk
from tensorplan.formats.onnx.layout import LAYOUT, RAW_DATA
from tensorplan.formats.onnx.tensors import ExternalData, MappedData, ProtoData
from tensorplan.formats.onnx.types import CODES
from tensorplan.formats.skeleton import LARGE_BYTES, Span, Spans
from tensorplan.ir import Data, DType, MissingDataError

_ALIGNMENT = 64
_MAPPABLE_BYTES = 1 << 20  # from this size on, a tensor starts on a page so runtimes can map it
_PAGE = 4096


class WeightsWriter:
    """Encodes tensors without copying their elements."""

    def __init__(self, external: Path | None = None, *, all_outside: bool = False) -> None:
        """Puts every tensor inside the model, unless `external` is given."""
        self.spans = Spans(LAYOUT)
        self.external, self._all_outside = external, all_outside
        self.chunks: list[Chunk] = []
        self._offsets: dict[Hashable, int] = {}
        self._size = 0

    def tensor(self, data: Data) -> TensorProto:
        proto = TensorProto()
        if isinstance(data, ProtoData):
            proto.CopyFrom(data.proto)
        elif data.nbytes < LARGE_BYTES or data.dtype.bits < 8:
            proto = numpy_helper.from_array(data.array())
        else:
            proto = TensorProto(data_type=CODES[data.dtype], dims=data.shape)
        is_inside = isinstance(data, MappedData) or type(data) is ProtoData
        is_large = data.nbytes >= LARGE_BYTES and data.dtype is not DType.STRING
        if self.external and (
            isinstance(data, ExternalData) or (is_large and (self._all_outside or not is_inside))
        ):
            self._put_outside(data, proto, self.external.name)
        elif span := _span(data):
            _clear_elements(proto)
            proto.raw_data = self.spans.token(span)
        return proto

    def _put_outside(self, data: Data, proto: TensorProto, location: str) -> None:
        try:
            contents = _raw(data)
        except MissingDataError as error:
            if isinstance(data, ExternalData) and data.file.is_remote:
                raise  # the file would name weights that are nowhere near it
            warn(f"{error}, so the model is written without those weights. It still names the file")
            return
        if data.storage not in self._offsets:
            padding = -self._size % (_PAGE if len(contents) >= _MAPPABLE_BYTES else _ALIGNMENT)
            self._offsets[data.storage] = self._size + padding
            self._size += padding + len(contents)
            self.chunks += [bytes(padding), contents]
        _clear_elements(proto)
        proto.data_location = TensorProto.EXTERNAL
        entries = {
            "location": location,
            "offset": self._offsets[data.storage],
            "length": len(contents),
        }
        for key, value in entries.items():
            proto.external_data.add(key=key, value=str(value))


def _span(data: Data) -> Span | None:
    """The elements, if they are to stay out of the TensorProto."""
    if isinstance(data, ProtoData):
        return data.span()
    is_held = data.nbytes < LARGE_BYTES or data.dtype.bits < 8
    return None if is_held else Span(RAW_DATA, _raw(data))


def _raw(data: Data) -> memoryview:
    span = data.span() if isinstance(data, ProtoData) else None
    if span and span.field == RAW_DATA:
        return span.contents
    if data.dtype.bits < 8:
        return memoryview(numpy_helper.from_array(data.array()).raw_data)
    return data.array().ravel().view("uint8").data


def _clear_elements(proto: TensorProto) -> None:
    for field, value in proto.ListFields():
        if field.name.endswith("_data") or (field.name == "data_location" and value):
            proto.ClearField(field.name)
