"""TensorFlow as shared code sees it."""

from dataclasses import dataclass
from pathlib import Path

from tensorplan.formats.binding import Native
from tensorplan.formats.tensorflow.bindings import standard
from tensorplan.formats.tensorflow.encoder import TensorFlowEncoder
from tensorplan.formats.tensorflow.protos import NodeDef, Proto
from tensorplan.formats.tensorflow.types import is_quantized
from tensorplan.formats.tensorflow.writer import write
from tensorplan.ir import Facts, Model, Node, Op
from tensorplan.ops.custom import Opaque
from tensorplan.ops.views import Identity


@dataclass(frozen=True)
class TensorFlow:
    is_folder: bool = False  # a SavedModel
    name = "tensorflow"
    uses_tf32 = True  # `tf.config.experimental.tensor_float_32_execution_enabled`
    encoder = TensorFlowEncoder()

    @property
    def suffix(self) -> str:
        return "" if self.is_folder else ".pb"

    def bind(self, node: Node) -> Op:
        spec = standard.bind(Native(node)) or Opaque.of(node)
        # StopGradient and its like do nothing in a run, but a model may be trained again.
        is_marker = isinstance(spec, Identity) and node.op != "Identity"
        return spec.as_stand_in() if is_marker or _has_quantized_type(node) else spec

    def probe(self, node: Node, inputs: Facts) -> Facts | None:
        return None

    def write(self, model: Model, path: Path) -> None:
        write(model, path)


def _has_quantized_type(node: Node) -> bool:
    """The IR does not tell qint8 from int8, so a new node or constant would get the wrong one."""
    proto: Proto = node.source
    attributes = proto.attr.values() if isinstance(proto, NodeDef) else ()
    return any(is_quantized(attribute.type) for attribute in attributes)
