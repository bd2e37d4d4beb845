"""Ops with subgraphs. A spec says how its bodies are wired; the solver does the rest."""

from dataclasses import field
from typing import ClassVar, NamedTuple

from tensorplan.ir import NO_WORK, Dim, Fact, Facts, Op, Work, family
from tensorplan.ir.dims import is_positive, regardless_of_emptiness


class Ports(NamedTuple):
    """How one body is bound to its node. None marks what the construct itself supplies or uses."""

    parameters: tuple[int | None, ...]  # for each of the body's inputs, an input of the node
    results: tuple[int | None, ...]  # for each of the body's outputs, an output of the node

    @classmethod
    def in_order(cls, parameters: int, results: int, first_input: int = 0) -> "Ports":
        return cls(tuple(range(first_input, first_input + parameters)), tuple(range(results)))


def leading(bound: int, length: int) -> tuple[int | None, ...]:
    """The ports of a node that may leave out the last of its inputs, or of its outputs."""
    return (*range(bound), *[None] * (length - bound))


@family
class Control(Op):
    ports: tuple[Ports, ...]  # one for each of the node's bodies
    tests_size: bool = field(default=False, kw_only=True)  # see `truth`
    arity: ClassVar[int | None] = None

    is_complete = True

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return NO_WORK  # the nodes inside do it

    def truth(self, condition: Fact) -> Dim:
        """With `tests_size`, as in TensorFlow, a tensor with axes is true unless it is empty."""
        if self.tests_size and condition.shape != ():
            return regardless_of_emptiness(is_positive, condition.size)
        return condition.item


@family
class Call(Control):
    """Runs its one body once."""


@family
class Branch(Control):
    """Runs one body, which the first input picks.

    A boolean picks the first of two if it is true. An index that is out of range picks the last.
    """

    by_index: bool = False
    by_batch_size: bool = False  # one body for each batch size: a result is the largest of them

    def taken(self, condition: Fact) -> int | None:
        """The body that runs, if the first input tells."""
        if not isinstance(choice := self.truth(condition), int):
            return None
        index = choice if self.by_index else int(not choice)
        return index if 0 <= index < len(self.ports) else len(self.ports) - 1


@family
class Loop(Control):
    """Runs its last body again and again."""

    carried: tuple[tuple[int, int], ...] = ()  # an input, and the result that replaces it
    limit: int | None = None  # the input that holds the most trips
    start: int | None = None  # the input that says whether to begin
    condition: tuple[int, int] | None = None  # the body and the result that say whether to go on
    tests_first: bool = False  # the condition is asked before a trip, not after it
    counter: int | None = None  # the parameter that counts trips; other unbound ones are true
    sliced: tuple[tuple[int, int], ...] = ()  # an input, and the axis of which a trip sees a slice
    stacked: tuple[tuple[int, int], ...] = ()  # an output, and the new axis that trips fill
    over_sequences: bool = False  # sequences among the inputs are sliced, and outputs are sequences

    @classmethod
    def while_(cls, values: int) -> "Loop":
        """A condition and a body, which both take all that the loop carries."""
        body = Ports.in_order(values, values)
        carried = tuple((index, index) for index in range(values))
        ports = Ports(body.parameters, (None,)), body
        return cls(ports, carried, condition=(0, 0), tests_first=True)
