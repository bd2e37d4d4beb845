"""TFLite as shared code sees it."""

from dataclasses import dataclass
from pathlib import Path

from tensorplan.formats.binding import Native
from tensorplan.formats.tflite.bindings import builtin
from tensorplan.formats.tflite.encoder import TfliteEncoder
from tensorplan.formats.tflite.writer import write
from tensorplan.ir import Facts, Model, Node, Op
from tensorplan.ops.custom import Opaque
from tensorplan.ops.movement import Transpose
from tensorplan.ops.sources import Measure
from tensorplan.ops.views import View


@dataclass(frozen=True)
class Tflite:
    name = "tflite"
    uses_tf32 = False
    suffix = ".tflite"
    encoder = TfliteEncoder()

    def bind(self, node: Node) -> Op:
        spec = None if node.domain else builtin.bind(Native(node))
        if spec and _requantizes(node, spec):
            return spec.as_stand_in()
        return spec or Opaque.of(node)

    def probe(self, node: Node, inputs: Facts) -> Facts | None:
        return None

    def write(self, model: Model, path: Path) -> None:
        write(model, path)


def _requantizes(node: Node, spec: Op) -> bool:
    """Specs do not say what quantization does. It does nothing where elements only move."""
    scales = {value.quantization for value in (*node.inputs, *node.outputs) if value} - {None}
    if not scales or isinstance(spec, Measure):
        return False
    ends = (*node.inputs[:1], *node.outputs[:1])
    is_uniform = len(scales) == 1 and all(value and value.quantization for value in ends)
    is_per_tensor = all(scale and len(scale.scales) == 1 for scale in scales)
    return not (isinstance(spec, View | Transpose) and is_uniform and is_per_tensor)
