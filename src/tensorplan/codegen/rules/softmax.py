"""Softmax, and the note by which attention and logarithms find its scores again."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorplan.codegen.builder import Builder
from tensorplan.codegen.tensors import Tensor


class SoftmaxOf(NamedTuple):
    """The note on a buffer that holds a softmax over the last axis."""

    scores: Tensor


def softmax_of(b: Builder, scores: Tensor, axes: Sequence[int], *, is_log: bool = False) -> Tensor:
    x = b.shared(scores)
    centred = x - b.reduced("quick_max", x, axes)  # NaN comes through x
    if is_log:
        return centred - b.stored(b.reduced("add", centred.apply("exp"), axes).apply("log"))
    powers = b.stored(centred.apply("exp"))
    y = powers * b.stored(b.reduced("add", powers, axes).apply("reciprocal"))
    if axes[0] == x.rank - 1:
        b.notes[(y := b.copied(y)).load.buffer] = SoftmaxOf(scores)
    return y


def log_of_softmax(b: Builder, x: Tensor) -> Tensor | None:
    """None unless `x` is a softmax. Its smallest shares are 0, yet their logarithms are finite."""
    note = b.note_on(x)
    if isinstance(note, SoftmaxOf) and note.scores.shape == x.shape:
        return softmax_of(b, note.scores, [x.rank - 1], is_log=True)
    return None
