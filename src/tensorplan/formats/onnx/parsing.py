"""From an ONNX file, text or proto to a model."""

import re
from itertools import accumulate

from google.protobuf.message import DecodeError
from onnx import ModelProto, parser

from tensorplan.errors import LimitError, ModelError, UsageError
from tensorplan.files import read_text
from tensorplan.formats.location import Location
from tensorplan.formats.onnx.layout import LAYOUT
from tensorplan.formats.onnx.reader import ModelReader
from tensorplan.formats.onnx.tensors import Tensors
from tensorplan.formats.skeleton import Spans
from tensorplan.ir import Model
from tensorplan.limits import MAX_NESTING

_BRACKETS = re.compile(r'"(?:[^"\\]|\\.)*"|#.*|([{(])|([})])')


def read(location: Location, signature: str | None = None) -> Model:
    if signature is not None:
        raise UsageError("an ONNX model has no signatures to choose from")
    spans = Spans(LAYOUT)
    if location.path.suffix.lower() == ".onnxtxt":
        proto = _parse_text(read_text(location.path))
    else:
        proto = _parse_binary(spans.cut(location.files.map(location.path)))
    return ModelReader(proto, Tensors(location, spans)).model()


def from_proto(proto: ModelProto) -> Model:
    """The model keeps a copy, so the caller may go on changing `proto`."""
    own = ModelProto()
    own.CopyFrom(proto)
    return ModelReader(own, Tensors(None, Spans(LAYOUT))).model()


def from_text(source: str) -> Model:
    return from_proto(_parse_text(source))


def _parse_binary(skeleton: bytes) -> ModelProto:
    try:
        return ModelProto.FromString(skeleton)
    except DecodeError as error:
        raise _unreadable(error) from error


def _parse_text(source: str) -> ModelProto:
    steps = (bool(opens) - bool(closes) for opens, closes in _BRACKETS.findall(source))
    if max(accumulate(steps), default=0) > MAX_NESTING:  # onnx's parser would overflow its stack
        raise LimitError(f"brackets nest deeper than the limit of {MAX_NESTING}")
    try:
        return parser.parse_model(source)
    except DecodeError as error:
        raise _unreadable(error) from error
    except (parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        cause = error.args[0].decode() if isinstance(error.args[0], bytes) else str(error)
        raise ModelError(f"this is not valid ONNX text: {' '.join(cause.split())[:300]}") from error


def _unreadable(error: DecodeError) -> ModelError:
    return ModelError(
        "the file is damaged, is no ONNX model, or nests subgraphs deeper than the 31 levels "
        f"that protobuf reads ({error})"
    )
