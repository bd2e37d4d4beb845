"""What a target's integer kernels ask of their tensors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from tensorplan.editing import NodeBuilder
from tensorplan.ir import DType, Fact, Model, Node, Value
from tensorplan.quantization.integers.plan import Grid, IntegerNode, IntegerPlan


class IntegerKernels(ABC):
    """Weights are symmetric int8. `dtype` is always the type of a node's activations."""

    narrow: DType
    wide: DType | None  # None: a layer that 8 bits would ruin stays in float32

    @abstractmethod
    def encoded(self, model: Model, plan: IntegerPlan) -> Model:
        """A new model that computes as planned. Its inputs and outputs are still floats."""

    @abstractmethod
    def round_trip(self, build: NodeBuilder, x: Value, grid: Grid) -> Value:
        """Drafts the nodes that round floats to a grid, and give floats again."""

    def refusal(self, node: Node, facts: Mapping[Value, Fact], dtype: DType) -> str | None:
        """Why the node cannot compute on these integers, as a phrase for a report."""
        return None

    def is_symmetric(self, dtype: DType) -> bool:
        """Whether zero must be the middle of an activation's grid."""
        return False

    def stores_symmetric(self, node: Node, dtype: DType) -> bool:
        """The same, for the grids of a node's constants that are not weights."""
        return self.is_symmetric(dtype)

    def shares_grid(self, node: Node) -> bool:
        """Whether the node's float inputs and outputs must all have one grid. Nodes that only
        move the elements of one tensor always keep its grid."""
        return False

    def fixed_grid(self, node: Node, dtype: DType) -> Grid | None:
        """The only one that the kernel can write, as for a softmax."""
        return None

    def scales_by_channel(self, node: Node) -> bool:
        """Whether the weights of a product or a convolution may have a scale for each output."""
        return True

    def bias_type(self, dtype: DType) -> DType:
        return DType.INT32

    def adjusted(self, node: Node, planned: IntegerNode) -> IntegerNode:
        """For what is particular to one kernel, such as the type of a norm's scale."""
        return planned
