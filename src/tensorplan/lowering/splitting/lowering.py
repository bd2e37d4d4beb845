"""A model's main graph as a runtime hands it to a delegate."""

from collections.abc import Callable
from dataclasses import replace

from tensorplan.analyses.constness import is_foldable, is_pure, stored_values
from tensorplan.inference import Frame, Inference
from tensorplan.ir import Fact, Graph, Node, Value
from tensorplan.lowering import Kernel, Lowering, LoweringRules
from tensorplan.lowering.graph import is_constant
from tensorplan.ops.elementwise import Cast
from tensorplan.ops.mobile import Densify
from tensorplan.ops.quantize import Dequantize, Quantize
from tensorplan.ops.sources import Constant, Measure

_UNPACKING = Cast | Densify | Dequantize | Quantize
"""On constants, these are how a file stores a weight, and engines want them beside its reader."""


class DelegateLowering(Lowering):
    """Pieces are written as the file's own nodes, so nothing is inlined, dropped or fused. Only
    QDQ groups are merged, whatever their op: no cut may part one."""

    def __init__(self, loaded: Inference, folds: Callable[[Node], bool]) -> None:
        """`folds`: whether the runtime computes a node on loading, if its inputs are constant."""
        super().__init__(loaded, LoweringRules())
        self._folds, self._stored = folds, stored_values(loaded.model.graph)

    def visit_of(self, frame: Frame[Fact], node: Node) -> None:
        return None

    def left_out(self, graph: Graph) -> set[Node]:
        return set()

    def is_stored(self, value: Value) -> bool:
        return value in self._stored

    def is_folded(self, kernel: Kernel) -> bool:
        spec = kernel.spec
        if kernel.origins[0].after or not is_pure(kernel):
            return False
        if isinstance(spec, Constant):
            return True
        if not (self._folds(kernel) or isinstance(spec, _UNPACKING)):
            return False
        if isinstance(spec, Measure) and all(y.fact.ints is not None for y in kernel.results):
            return True
        return bool(kernel.inputs) and is_foldable(kernel, is_constant)

    def runs_on_integers(self, kernel: Kernel) -> bool:
        return is_pure(kernel.origins[0])


def source_of(tensor: Value) -> Value:
    """The file's value that a tensor of the lowered graph stands for."""
    assert isinstance(tensor.source, Value)
    return tensor.source


def integer_node(group: Kernel) -> Node:
    """A QDQ group as one node of the file, which reads and gives the quantized tensors."""
    op = group.origins[0]
    inputs, outputs = (
        [tensor and source_of(tensor) for tensor in tensors]
        for tensors in (group.inputs[: len(op.inputs)], group.outputs)
    )
    return replace(op, inputs=inputs, outputs=outputs)
