"""A scheme: one way to write a model in which each layer has one of a few precisions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from tensorplan.ir import Model, Node

Precisions: TypeAlias = Mapping[Node, str]
"""A precision for some layers. Those that it leaves out have the scheme's widest."""

FLOAT32 = "float32"  # any scheme can leave a layer so, to show what the others add
SWITCHES = "tuned_switches"


class Scheme(ABC):
    """A layer is one or more nodes that share a precision. It is known by its main node."""

    model: Model  # in float32
    layers: Sequence[Node]  # in running order
    widest: str
    narrower: Sequence[str]  # the precisions that a search may give a layer, the finest first

    @abstractmethod
    def quantized(self, precisions: Precisions) -> Model:
        """A new model, with the inputs and outputs of `model`."""

    @abstractmethod
    def cost(self, layer: Node, precision: str) -> float:
        """What the layer costs on the target, in any unit that all layers share."""

    def refusal(self, layer: Node, precision: str) -> str | None:
        """Why the layer cannot have one of the narrower precisions, as a phrase for a report."""
        return None

    def widest_of(self, layer: Node) -> str:
        """The precision that the layer has if it is given none."""
        return self.widest

    def completed(self, precisions: Precisions) -> Precisions:
        """With the further layers that can then be narrow at no cost in error."""
        return precisions

    def switchable(self, layers: Sequence[Node], precision: str) -> Model | None:
        """With one more input, `SWITCHES`, which has a boolean for each of these layers. A layer
        adds the precision's rounding error where its switch is on.

        One session then tries all the layers. Without it, a model is written for each trial.
        """
        return None

    def expected_noise(self, layer: Node, precision: str) -> float:
        """The layer's share of the noise, where only that of several layers was measured."""
        return 1
