"""Recurrent layers: those that hand on their state, and those that keep it between runs."""

from collections.abc import Sequence

from tensorplan.errors import ShapeError
from tensorplan.ir import Dim, Effect, Facts, Op, Work, family
from tensorplan.ir.dims import product
from tensorplan.ops.functions import weight
from tensorplan.ops.shapes import agree

# Elementwise ops for each hidden unit and step, by the number of gates: RNN, GRU, LSTM.
_CELL_WEIGHTS = {
    1: weight("add", "tanh"),
    3: weight("sigmoid", "sigmoid", "tanh") + 3 + 5,
    4: weight("sigmoid", "sigmoid", "sigmoid", "tanh", "tanh") + 4 + 4,
}


@family
class Recurrent(Op):
    """x, the recurrent weights. Gives every step's output, then the last states."""

    gates: int
    hidden: int | None = None  # None: the recurrent weights' last dim
    directions: int = 1
    batch_first: bool = False
    direction_axis: bool = True  # the outputs have one
    optional_states: tuple[int, ...] = ()  # the node's inputs that are zeros if they are left out
    arity = 2

    def _hidden(self, operands: Facts) -> Dim:
        return self.hidden or operands[1].dim(-1)

    def infer(self, operands: Facts) -> Facts:
        x, hidden = operands[0], self._hidden(operands)
        first, second, _ = x.dims(3)
        directions = (self.directions,) if self.direction_axis else ()
        if self.batch_first:
            steps, state = (first, second, *directions), (first, *directions)
        else:
            steps, state = (first, *directions, second), (*directions, second)
        return [x.like((*steps, hidden)), *[x.like((*state, hidden))] * 2]

    def ranks(self, operands: Facts) -> Sequence[int | None]:
        return (3,)

    def work(self, operands: Facts, outputs: Facts) -> Work:
        (steps, batch, width), hidden = operands[0].dims(3), self._hidden(operands)
        units = steps * batch * self.directions * hidden
        macs = units * self.gates * (width + hidden)
        return Work.of_macs(macs, operands[0].dtype, units * _CELL_WEIGHTS[self.gates])


@family
class RecurrentCell(Op):
    """x, and all gates' weights for x and for the last output. Gives one step's states."""

    gates: int
    arity = 3

    def infer(self, operands: Facts) -> Facts:
        x, weights, recurrent = operands
        agree(x.dim(-1), weights.dim(-1), "the input's and the weights' widths")
        return [x.with_dim(-1, recurrent.dim(-1))] * 2

    def ranks(self, operands: Facts) -> Sequence[int | None]:
        return operands[0].rank or 2, 2, 2

    def work(self, operands: Facts, outputs: Facts) -> Work:
        x, weights, recurrent = operands
        rows = product((x.shape or ())[:-1])
        cell = recurrent.dim(-1) * _CELL_WEIGHTS[self.gates]
        return Work.of_macs(rows * (weights.size + recurrent.size), x.dtype, rows * cell)


@family
class KeepsState(Op):
    """A layer that updates its state in place. Its second operand holds weights for x."""

    @property
    def effects(self) -> Effect:
        return Effect.STATEFUL

    def ranks(self, operands: Facts) -> Sequence[int | None]:
        return max(operands[0].rank or 0, 2), 2, 2


@family
class StatefulRecurrent(KeepsState):
    """x, one gate's weights for x and for the last output, and a projection. Gives the outputs.

    x is a sequence or a single step. Each direction has an output, unless they are `merged`.
    """

    gates: int
    coupled: bool = False  # an LSTM's input gate is what its forget gate leaves
    directions: int = 1
    merged: bool = False
    arity = 4

    def infer(self, operands: Facts) -> Facts:
        x, weights, recurrent, _ = operands
        agree(x.dim(-1), weights.dim(-1), "the input's and the weights' widths")
        if self.merged:
            return [x.with_dim(-1, self.directions * recurrent.dim(-1))]
        return [x.with_dim(-1, recurrent.dim(-1))] * self.directions

    def work(self, operands: Facts, outputs: Facts) -> Work:
        x, weights, recurrent, projection = operands
        steps = product((x.shape or ())[:-1]) * self.directions
        macs = (self.gates - self.coupled) * (weights.size + recurrent.size) + projection.size
        cell = weights.dim(0) * _CELL_WEIGHTS[self.gates]
        return Work.of_macs(steps * macs, weights.dtype, steps * cell)


@family
class Svdf(KeepsState):
    """x, filters over its features, filters over their history. Sums `rank` filters a unit."""

    rank: int
    arity = 3

    def infer(self, operands: Facts) -> Facts:
        x, features, _ = operands
        if self.rank < 1:
            raise ShapeError(f"its rank must be 1 or more, not {self.rank}")
        agree(x.dim(-1), features.dim(-1), "the input's and the filters' widths")
        return [x.like((x.dim(0), features.dim(0) // self.rank))]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        x, features, history = operands
        batch, filters = x.dim(0), features.dim(0)
        return Work.of_macs(batch * (features.size + history.size), features.dtype, batch * filters)
