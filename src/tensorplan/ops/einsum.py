"""Einstein summation."""

import re
from collections import Counter

from tensorplan.errors import ContradictionError, ShapeError
from tensorplan.ir import Dim, Fact, Facts, Op, Work, family
from tensorplan.ir.dims import product
from tensorplan.ops.shapes import broadcast

_TERM = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")

Labels = list[str | int]  # an axis under the ellipsis is its distance from the ellipsis's end


@family
class Einsum(Op):
    """Any number of operands."""

    equation: str
    arity = None

    def parse(self, operands: Facts) -> tuple[list[Labels], Labels, dict[str | int, Dim]]:
        """The operands' labels, the result's, and each label's size."""
        parsed = _EQUATION.fullmatch(self.equation.replace(" ", ""))
        if not parsed or parsed[1].count(",") + 1 != len(operands):
            raise ContradictionError(
                f"'{self.equation}' is no equation for {len(operands)} operands"
            )
        terms: list[Labels] = []
        sizes: dict[str | int, Dim] = {}
        for term, operand in zip(parsed[1].split(","), operands, strict=True):
            terms.append(_labels(term, (operand.rank or 0) - len(term.replace(".", ""))))
            for label, dim in zip(terms[-1], operand.dims(len(terms[-1])), strict=True):
                (sizes[label],) = broadcast((sizes.get(label, 1),), (dim,)) or ()
        once = sorted(c for c, n in Counter(parsed[1]).items() if n == 1 and c.isalpha())
        text = "..." + "".join(once) if parsed[2] is None else parsed[2]
        result = _labels(text, sum(isinstance(label, int) for label in sizes))
        if not set(result) <= set(sizes):
            raise ShapeError(f"'{self.equation}' gives an axis that no operand has")
        return terms, result, sizes

    def infer(self, operands: Facts) -> Facts:
        if "..." in self.equation and any(operand.shape is None for operand in operands):
            return [Fact(operands[0].dtype)]
        _, result, sizes = self.parse(operands)
        return [operands[0].like(sizes[label] for label in result)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        """Operands are contracted in pairs from the left, as runtimes do."""
        terms, result, sizes = self.parse(operands)
        if len(terms) == 1:
            return Work(product(sizes.values()) if len(result) < len(sizes) else 0)
        macs: Dim = 0
        held = set(terms[0])
        for position in range(1, len(terms)):
            held |= set(terms[position])
            macs += product(sizes[label] for label in held)
            held &= set(result).union(*terms[position + 1 :])
        return Work.of_macs(macs, operands[0].dtype)


def _labels(term: str, hidden: int) -> Labels:
    before, ellipsis, after = term.partition("...")
    return [*before, *range(hidden if ellipsis else 0, 0, -1), *after]
