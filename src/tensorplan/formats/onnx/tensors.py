"""ONNX's constants, wherever the file keeps their elements."""

from collections.abc import Hashable
from functools import cached_property
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import SparseTensorProto, TensorProto, numpy_helper

from tensorplan.errors import ModelError, TensorplanError, warn
from tensorplan.formats.location import Location
from tensorplan.formats.onnx.layout import RAW_DATA
from tensorplan.formats.onnx.types import dtype_of, text
from tensorplan.formats.skeleton import Span, Spans
from tensorplan.formats.wire import delimited
from tensorplan.ir import Array, Data, MissingDataError


class ProtoData(Data):
    """A tensor whose elements are in its TensorProto."""

    __slots__ = ("proto",)

    def __init__(self, proto: TensorProto) -> None:
        super().__init__(dtype_of(proto.data_type), tuple(proto.dims[:]))
        self.proto = proto
        if self.shape and min(self.shape) < 0:
            raise ModelError(f"tensor '{text(proto.name)}' has a negative dim")

    def span(self) -> Span | None:
        """The stored elements, if they are outside the proto."""
        return None

    def array(self) -> Array:
        span = self.span()
        raw = self.proto.raw_data if span is None else span.field == RAW_DATA and span.contents
        try:
            if raw and self.dtype.bits >= 8:
                return np.frombuffer(raw, self.dtype.numpy).reshape(self.shape)
            if span is None:
                return numpy_helper.to_array(self.proto)
            whole = TensorProto(data_type=self.proto.data_type, dims=self.shape)
            whole.MergeFromString(b"".join(delimited(span.field, [span.contents])))
            return numpy_helper.to_array(whole)
        except (ValueError, TypeError, DecodeError) as error:
            name = text(self.proto.name)
            raise ModelError(f"tensor '{name}' does not hold the elements of its shape") from error


class MappedData(ProtoData):
    """A tensor whose elements are elsewhere in the model's file."""

    __slots__ = ("_span",)

    def __init__(self, proto: TensorProto, span: Span) -> None:
        super().__init__(proto)
        self._span = span

    def span(self) -> Span:
        return self._span


class WeightsFile:
    """A file of external data. It is not opened, or downloaded, until its elements are needed."""

    def __init__(self, location: Location | None, name: str) -> None:
        self.name, self._location = name, location
        self.path: Path | None = location.beside(name) if location else None
        self.needed_bytes = 0
        if location and self.path:
            location.files.check_same(self.path)

    @property
    def problem(self) -> str | None:
        if self._location is None or self.path is None:
            return "cannot be found, as the model was not read from a file"
        if not self.path.is_file():
            return "is missing"
        if not self._location.contains(self.path):
            return "is a link to a file outside the model's folder"
        if (size := self.path.stat().st_size) < self.needed_bytes:
            return f"is cut off or no weights file: it has {size:,} of {self.needed_bytes:,} bytes"
        return None

    @cached_property
    def is_at_hand(self) -> bool:
        return self.problem is None

    @property
    def is_remote(self) -> bool:
        return self._location is not None and self._location.hub is not None

    @cached_property
    def contents(self) -> memoryview:
        if self._location and self.is_remote:
            try:
                self.path = self._location.fetch(self.name)
            except TensorplanError as error:
                raise MissingDataError(str(error)) from error
        if self._location and self.path:
            self._location.files.check_same(self.path)
            if not self.problem:
                return self._location.files.map(self.path)
        raise MissingDataError(f"the weights file '{self.name}' {self.problem}")


class ExternalData(ProtoData):
    """A tensor whose elements are in another file."""

    __slots__ = ("_end", "_start", "file")

    def __init__(self, proto: TensorProto, file: WeightsFile, entries: dict[str, str]) -> None:
        super().__init__(proto)
        offset, length = entries.get("offset", "0"), entries.get("length", str(self.nbytes))
        if not all(number.isdecimal() and len(number) < 20 for number in (offset, length)):
            raise ModelError(f"tensor '{text(proto.name)}' has a bad external offset or length")
        self.file, self._start = file, int(offset)
        self._end = self._start + (int(length) or self.nbytes)
        file.needed_bytes = max(file.needed_bytes, self._end)

    @property
    def storage(self) -> Hashable:
        return self.file, self._start, self._end

    @property
    def outside_path(self) -> Path | None:
        return self.file.path

    @property
    def is_at_hand(self) -> bool:
        # Weights do not decide shapes, so only small settings are worth a download.
        return self.file.is_at_hand or (self.file.is_remote and not self.is_weight)

    def span(self) -> Span:
        return Span(RAW_DATA, self.file.contents[self._start : self._end])


class SparseData(Data):
    __slots__ = ("_indices", "_values", "proto")

    def __init__(self, proto: SparseTensorProto, values: Data, indices: Data) -> None:
        super().__init__(values.dtype, tuple(proto.dims))
        self.proto, self._values, self._indices = proto, values, indices

    @property
    def stored_bytes(self) -> int:
        return self._values.nbytes + self._indices.nbytes

    def array(self) -> Array:
        dense, indices = np.zeros(self.shape, self.dtype.numpy), self._indices.array()
        try:
            target = dense.reshape(-1) if indices.ndim == 1 else dense
            target[tuple(np.atleast_2d(indices.T))] = self._values.array()
        except (IndexError, ValueError) as error:
            raise ModelError("a sparse tensor's indices do not fit its shape") from error
        return dense


class Tensors:
    """Makes the `Data` of one model's tensors."""

    def __init__(self, location: Location | None, spans: Spans) -> None:
        self._location, self._spans = location, spans
        self.files: dict[str, WeightsFile] = {}

    def dense(self, proto: TensorProto) -> Data:
        if proto.data_location != TensorProto.EXTERNAL:
            span = self._spans.get(proto.raw_data)
            return MappedData(proto, span) if span else ProtoData(proto)
        entries = {text(entry.key): text(entry.value) for entry in proto.external_data}
        name = entries.get("location", "")
        if name not in self.files:
            self.files[name] = WeightsFile(self._location, name)
        return ExternalData(proto, self.files[name], entries)

    def sparse(self, proto: SparseTensorProto) -> Data:
        return SparseData(proto, self.dense(proto.values), self.dense(proto.indices))

    def warn_of_missing_files(self) -> None:
        lost = [file for file in self.files.values() if not file.is_remote and file.problem]
        if lost:
            others = f" (and {len(lost) - 1} more)" if len(lost) > 1 else ""
            warn(
                f"the weights file '{lost[0].name}'{others} {lost[0].problem}. "
                "Shapes and costs do not need it; running or rewriting the model does."
            )
