"""The rewrites before and after a conversion."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from tensorplan.formats.exact import exact_spec
from tensorplan.inference import Pins
from tensorplan.ir import Dialect, Facts, Graph, Model, NativeOp, Node, Op, OpEncoder, Request
from tensorplan.rewrite import rewrite
from tensorplan.rewrite.rules import select
from tensorplan.rewrite.specializing import specialized

_DOMAIN = "tensorplan.specs"


@dataclass(eq=False)
class AnySpec(OpEncoder):
    """A format, and a node for every spec besides.

    Rules can then fuse a GELU or a layer norm where the model's opset has no op for one.
    """

    base: Dialect
    _specs: list[Op] = field(default_factory=list)

    name, suffix, uses_tf32 = "specs", "", False

    @property
    def encoder(self) -> OpEncoder:
        return self

    def encode(self, request: Request) -> NativeOp:
        self._specs.append(request.spec)
        index = {"spec": len(self._specs) - 1}
        return NativeOp(type(request.spec).__name__, request.operands, index, _DOMAIN)

    def can_inline(self, function: Graph) -> bool:
        return self.base.encoder.can_inline(function)

    def bind(self, node: Node) -> Op:
        index = node.attributes["spec"] if node.domain == _DOMAIN else None
        return self._specs[index] if isinstance(index, int) else self.base.bind(node)

    def probe(self, node: Node, inputs: Facts) -> Facts | None:
        return None if node.domain == _DOMAIN else self.base.probe(node, inputs)

    def write(self, model: Model, path: Path) -> None:
        raise TypeError("a model of specs belongs to no format")


def spec_of(node: Node, dialect: Dialect) -> Op | None:
    """The spec that says all that a node of a `simplified` model computes, if one does."""
    return node.spec if node.domain == _DOMAIN else exact_spec(node, dialect)


def pinned(model: Model, pins: Pins) -> Model:
    """With the pins written in. An input that has a default, and no pin, becomes a constant."""
    model = specialized(model, pins)
    inputs = [value for value in model.graph.inputs if not value.data or value.name in pins.shapes]
    return replace(model, graph=replace(model.graph, inputs=inputs))


def simplified(model: Model) -> Model:
    """With calls inlined, shapes and batch norms folded, and formulas fused."""
    rules = select(add=["inline-calls"], skip=["fuse-activations"])
    return rewrite(replace(model, dialect=AnySpec(model.dialect)), rules).model


def fused(model: Model) -> Model:
    """A converted model, with the scales and activations that follow a layer made part of it."""
    return rewrite(model, select(["dead-code", "fold-scale-and-bias", "fuse-activations"])).model
