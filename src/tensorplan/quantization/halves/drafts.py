"""A builder for the few ONNX nodes that go between a model's own."""

from tensorplan.editing import NodeBuilder
from tensorplan.formats.onnx.types import CODES
from tensorplan.ir import NOTHING_KNOWN, Attribute, Dialect, DType, Graph, NativeOp, Operand, Value


class Drafts(NodeBuilder):
    """Names may repeat those of the model, until `make_names_unique` has run."""

    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect, {})

    def op(self, name: str, *inputs: Operand, **attributes: Attribute) -> Value:
        return self.native(NativeOp(name, inputs, attributes), [NOTHING_KNOWN])[0]

    def cast(self, x: Value, dtype: DType) -> Value:
        return self.op("Cast", x, to=CODES[dtype])

    def move_into(self, graph: Graph) -> None:
        """Appends what has been drafted since the last call."""
        graph.nodes += self.nodes
        graph.initializers += self.constants
        self.nodes, self.constants = [], []
