"""From a GraphDef or a SavedModel's files to a model."""

import re

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from tensorplan.errors import LimitError, ModelError, UsageError, no_such, option, warn
from tensorplan.files import read_text
from tensorplan.formats.location import Location
from tensorplan.formats.skeleton import Spans
from tensorplan.formats.tensorflow.interface import signature_graph, whole_graph
from tensorplan.formats.tensorflow.protos import (
    GRAPH_LAYOUT,
    SAVED_MODEL_LAYOUT,
    GraphDef,
    Proto,
    SavedModel,
)
from tensorplan.formats.tensorflow.reader import Library
from tensorplan.formats.tensorflow.source import DEFAULT_SIGNATURE, Feed, Saved, Source
from tensorplan.formats.tensorflow.variables import attach_tensors
from tensorplan.ir import Graph, Model
from tensorplan.ir.verify import expanded_size

# A SavedModel opens with its schema's version or a meta graph, whatever its file is called.
_SAVED_MODEL = re.compile(rb"\x08|\s*(saved_model_schema_version|meta_graphs)\b")
_TEXT = re.compile(rb"(\xef\xbb\xbf)?\s*(#.*\s*)?(node|versions|library)\s*:?\s*[{<]\s")
_HEAD_BYTES = 256


def read(location: Location, signature: str | None = None) -> Model:
    path, contents = location.path, location.files.map(location.path)
    head = bytes(contents[:_HEAD_BYTES])
    is_saved = path.stem == "saved_model" and head[:1] != b"\n" and not _TEXT.match(head)
    is_saved |= bool(_SAVED_MODEL.match(head))
    if signature is not None and not is_saved:
        raise UsageError("a GraphDef has no signatures to choose from")
    proto = SavedModel() if is_saved else GraphDef()
    spans = Spans(SAVED_MODEL_LAYOUT if is_saved else GRAPH_LAYOUT)
    if path.suffix.lower() == ".pbtxt" or _TEXT.match(head):  # tf.io.write_graph's default is text
        _parse_text(read_text(path), proto)
    else:
        _parse_binary(spans.cut(contents), proto)
    if not is_saved:
        return _model(Source(proto, spans))
    saved = _chosen(proto, signature, location)
    return _model(Source(saved.meta_graph.graph_def, spans, saved))


def from_text(text: str) -> Model:
    """Reads a GraphDef."""
    _parse_text(text, proto := GraphDef())
    return _model(Source(proto, Spans(GRAPH_LAYOUT)))


def _parse_text(text: str, proto: Proto) -> None:
    try:
        text_format.Parse(text, proto)
    except (text_format.ParseError, ValueError) as error:
        kind = proto.DESCRIPTOR.name
        raise ModelError(f"this is not a {kind} in text form: {error!s:.300}") from error
    except RecursionError as error:
        raise LimitError("messages nest deeper than protobuf can read") from error


def _parse_binary(skeleton: bytes, proto: Proto) -> None:
    try:
        proto.ParseFromString(skeleton)
    except DecodeError as error:
        kind = proto.DESCRIPTOR.name
        raise ModelError(
            f"the file is damaged or no {kind}; if it is an ONNX model, end its name in .onnx"
        ) from error


def _chosen(proto: Proto, signature: str | None, location: Location) -> Saved:
    """The meta graph that is tagged for serving, and the signature in it."""
    tags = [set(meta_graph.meta_info_def.tags) for meta_graph in proto.meta_graphs]
    if not tags:
        raise ModelError("the file holds no graph: it is cut off, or no TensorFlow model")
    position = min(range(len(tags)), key=lambda i: ("serve" not in tags[i], len(tags[i])))
    meta_graph = proto.meta_graphs[position]
    names = sorted(name for name in meta_graph.signature_def if not name.startswith("__"))
    if signature is not None and signature not in names:
        raise no_such("signature", signature, names)
    if not names and meta_graph.HasField("object_graph_def"):
        raise ModelError("it has no signature; save it with tf.saved_model.save(..., signatures=)")
    if signature is None and names:
        signature = DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in names else names[0]
        if signature != DEFAULT_SIGNATURE and len(names) > 1:
            choices = ", ".join(names)
            warn(f"took the signature '{signature}'; {option('signature')} picks among {choices}")
    return Saved(proto, position, signature, location)


def _model(source: Source) -> Model:
    if not source.nodes:
        raise ModelError("the file holds no nodes: it is cut off, or no TensorFlow model")
    library, saved = Library(source), source.saved
    if saved and saved.signature is not None:
        graph = signature_graph(library, saved.meta_graph.signature_def[saved.signature])
    else:
        graph = whole_graph(library)
    expanded_size(graph)
    if saved:
        attach_tensors(graph, library, saved)
    functions = [body for body in graph.walk() if body.is_function]
    source.read_functions.update(function.name for function in functions)
    source.read_nodes.update(_nodes_behind(graph))
    return Model(graph, library.dialect, functions, source=source)


def _nodes_behind(graph: Graph) -> list[str]:
    feeds = [value.source for value in graph.inputs if isinstance(value.source, Feed)]
    placeholders = [feed.node.name for feed in feeds if feed.is_placeholder]
    return placeholders + [node.name for node in graph.nodes if node.source]
