"""Einstein summation, as products of pairs from the left."""

from typing import NamedTuple

from tensorplan.codegen.builder import Builder
from tensorplan.codegen.expressions import Index
from tensorplan.codegen.rules.products import multiplied
from tensorplan.codegen.rules.reductions import floats
from tensorplan.codegen.rules.registry import Operation, rule
from tensorplan.codegen.tensors import Tensor
from tensorplan.ir import Shape
from tensorplan.ir.dims import product, total
from tensorplan.ops.einsum import Einsum, Labels


class _Term(NamedTuple):
    """A tensor with a different label for each axis."""

    x: Tensor
    labels: Labels

    def ordered(self, labels: Labels) -> Tensor:
        return self.x.permuted([self.labels.index(label) for label in labels])

    def sizes(self, labels: Labels) -> Shape:
        return tuple(self.x.shape[self.labels.index(label)] for label in labels)


@rule(Einsum)
def einsum(b: Builder, op: Operation[Einsum]) -> Tensor:
    labels, wanted, _ = op.spec.parse(op.facts)
    operands = [floats(op[at]) for at in range(len(labels))]
    dims = [
        pair
        for x, own in zip(operands, labels, strict=True)
        for pair in zip(own, x.shape, strict=True)
    ]
    sizes = {name: b.same(*[d for n, d in dims if n == name and d != 1] or [1]) for name, _ in dims}
    result, *others = (
        _diagonal(b.expanded(x, tuple(sizes[name] for name in own)), own)
        for x, own in zip(operands, labels, strict=True)
    )
    for at, other in enumerate(others, 2):
        result = _contracted(b, result, other, [*wanted, *(n for own in labels[at:] for n in own)])
    return _summed(b, result, wanted).ordered(wanted)


def _diagonal(x: Tensor, labels: Labels) -> _Term:
    """Axes with one label become one."""
    axes = {name: [at for at, other in enumerate(labels) if other == name] for name in labels}

    def change(index: Index) -> Index:
        strides = (total(index.strides[at] for at in own) for own in axes.values())
        return Index(index.offset, tuple(strides))

    return _Term(x.viewed((x.shape[own[0]] for own in axes.values()), change), [*axes])


def _summed(b: Builder, term: _Term, kept: Labels) -> _Term:
    gone = [at for at, name in enumerate(term.labels) if name not in kept]
    left = [name for name in term.labels if name in kept]
    return (
        _Term(b.reshaped(b.reduced("add", term.x, gone), term.sizes(left)), left) if gone else term
    )


def _contracted(b: Builder, left: _Term, right: _Term, kept: Labels) -> _Term:
    if left.x.is_constant:  # weights are packed beforehand only on the right
        left, right = right, left
    left = _summed(b, left, kept + right.labels)
    right = _summed(b, right, kept + left.labels)
    batch = [name for name in left.labels if name in right.labels and name in kept]
    inner = [name for name in left.labels if name in right.labels and name not in kept]
    rows = [name for name in left.labels if name not in right.labels]
    columns = [name for name in right.labels if name not in left.labels]

    def matrices(term: _Term, down: Labels, across: Labels) -> Tensor:
        shape = *term.sizes(batch), product(term.sizes(down)), product(term.sizes(across))
        return b.reshaped(term.ordered(batch + down + across), shape)

    first, second = matrices(left, rows, inner), matrices(right, inner, columns)
    y = multiplied(b, first, second) if inner else b.shared(first) * b.shared(second)
    return _Term(
        b.reshaped(y, left.sizes(batch + rows) + right.sizes(columns)), batch + rows + columns
    )
