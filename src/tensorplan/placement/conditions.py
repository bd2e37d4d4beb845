"""Conditions that a delegate's rule may ask for by name, under `requires`."""

from collections.abc import Callable, Sequence
from operator import le
from typing import NamedTuple

from tensorplan.ir import DType, Fact, Node, Quantization, Value
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.pool import Pool
from tensorplan.ops.shapes import axes_of


class Subject(NamedTuple):
    """A node, with what conditions need to know of its tensors."""

    node: Node
    fact: Callable[[Value | None], Fact]
    is_constant: Callable[[Value], bool]
    quantization: Callable[[Value], Quantization | None]
    readers: Callable[[Value], Sequence[Node]]

    @property
    def operands(self) -> Sequence[Fact]:
        """The node's inputs, in the order of its family."""
        return self.node.spec.operands(list(map(self.fact, self.node.inputs)))

    @property
    def result(self) -> Fact:
        return self.fact(next(iter(self.node.outputs), None))

    @property
    def varying(self) -> list[Value]:
        """The inputs that are not constant, and the outputs."""
        inputs = [value for value in self.node.inputs if value and not self.is_constant(value)]
        return inputs + [value for value in self.node.outputs if value]


class Condition(NamedTuple):
    needs: str  # completes "Conv needs ..."
    holds: Callable[[Subject], bool]


def _is_quantized(subject: Subject) -> bool:
    return all(map(subject.quantization, subject.varying))


def _has_one_scale_each(subject: Subject) -> bool:
    found = (subject.quantization(value) for value in subject.node.inputs if value)
    return all(len(quantization.scales) == 1 for quantization in found if quantization)


def _keeps_quantization(subject: Subject) -> bool:
    tensors = filter(None, (*subject.node.inputs, *subject.node.outputs))
    return len({found[:2] for found in map(subject.quantization, tensors) if found}) <= 1


def _is_float32_or_quantized(subject: Subject) -> bool:
    first = next(iter(subject.node.inputs), None)
    return subject.fact(first).dtype is DType.FLOAT32 or bool(first and subject.quantization(first))


def _has_weights_like_input(subject: Subject) -> bool:
    return len({fact.dtype.is_float for fact in subject.operands[:2]}) == 1


def _has_symmetric_weights(subject: Subject) -> bool:
    found = (subject.quantization(value) for value in subject.node.inputs[1:2] if value)
    return not any(any(quantization.zero_points) for quantization in found if quantization)


def _pads_every_axis(subject: Subject) -> bool:
    return not any(fact.present for fact in subject.operands[3:])


def _is_in_gelu(subject: Subject) -> bool:
    """Whether the result has 1 added to it, and is then multiplied."""
    node = subject.node
    for function in ("add", "mul"):
        readers = subject.readers(node.outputs[0]) if node.outputs and node.outputs[0] else ()
        if [reader.spec for reader in readers] != [Elementwise(function)]:
            return False
        (node,) = readers
    return True


def _has_equal_batch_dims(subject: Subject) -> bool:
    a, b = (fact.shape or () for fact in (*subject.operands, Fact(), Fact())[:2])
    return len(a) > 2 and a[:-2] == b[:-2]


def _feeds_a_bias(subject: Subject) -> bool:
    result = subject.node.outputs[0]
    readers = subject.readers(result) if result else ()
    if len(readers) != 1 or readers[0].spec != Elementwise("add"):
        return False
    others = [subject.fact(value) for value in readers[0].inputs if value is not result]
    return [fact.shape for fact in others] == [(subject.result.shape or ())[-1:]]


def _has_batch_of_one(subject: Subject) -> bool:
    return all(dim == 1 for dim in (subject.operands[0].shape or ())[:-3])


def _reduces_depth_of_a_plane(subject: Subject) -> bool:
    x, axes, *_ = (*subject.operands, Fact())
    if not x.shape or axes.ints is None or len(x.shape) - 1 not in axes_of(axes.ints, len(x.shape)):
        return True
    return len(x.shape) < 3 or 1 in x.shape[-3:]


def _strides_within_window(subject: Subject) -> bool:
    if not isinstance(spec := subject.node.spec, Pool):
        return True
    return all(map(le, spec.window.strides, spec.kernel or ()))


def _has_reader(subject: Subject) -> bool:
    return any(subject.readers(value) for value in subject.node.outputs if value)


def _enlarges(*factors: int) -> Callable[[Subject], bool]:
    def holds(subject: Subject) -> bool:
        old, new = ((fact.shape or ())[1:3] for fact in (subject.operands[0], subject.result))
        gap = int(bool(subject.node.attributes.get("align_corners")))
        sizes = [(a - gap, b - gap) for a, b in zip(old, new, strict=False) if (a, b) != (1, 1)]
        return set(old) == {1} or any(all(a * n == b for a, b in sizes) for n in (1, *factors))

    return holds


CONDITIONS = {
    "quantized": Condition("quantized tensors", _is_quantized),
    "per-tensor": Condition("one scale for each tensor", _has_one_scale_each),
    "same-quantization": Condition("one scale and zero point throughout", _keeps_quantization),
    "float32-or-quantized": Condition("float32 or quantized input", _is_float32_or_quantized),
    "weights-like-input": Condition("float weights for float input", _has_weights_like_input),
    "symmetric-weights": Condition("a zero point of 0 on input 1", _has_symmetric_weights),
    "pads-every-axis": Condition("its pads given for every axis", _pads_every_axis),
    "in-gelu": Condition("to be part of a GELU", _is_in_gelu),
    "equal-batch-dims": Condition("operands with equal batch dims", _has_equal_batch_dims),
    "feeds-bias": Condition("a bias to be added to its result", _feeds_a_bias),
    "batch-of-one": Condition("a batch of 1", _has_batch_of_one),
    "depth-of-a-plane": Condition(
        "a height or width of 1 to reduce the depth", _reduces_depth_of_a_plane
    ),
    "stride-within-window": Condition("strides no larger than its window", _strides_within_window),
    "has-reader": Condition("a node that reads its result", _has_reader),
    "enlarges-2x": Condition("to enlarge both axes 2 times", _enlarges(2)),
    "enlarges-up-to-8x": Condition("to enlarge both axes 2, 4 or 8 times", _enlarges(2, 4, 8)),
    "enlarges-by-powers-of-2": Condition(
        "to enlarge both axes by one power of 2", _enlarges(*(2**n for n in range(1, 11)))
    ),
}
