"""The memory that a model takes, and where each tensor lies in it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from tensorplan.arena.dataflow import aligned
from tensorplan.ir import Array, Fact, Node, Value


class Placed(NamedTuple):
    """A tensor, or a node's scratch, from its first step to its last."""

    owner: Value | Node
    offset: int
    size: int
    first: int
    last: int

    def overlaps(self, other: "Placed") -> bool:
        """Whether the two take some of the same offsets."""
        return self.offset < other.offset + other.size and other.offset < self.offset + self.size


@dataclass(frozen=True, eq=False)
class Footprint:
    steps: Sequence[Node]  # in running order; -1 is before them, and their number after
    placed: Sequence[Placed]
    flash_bytes: int | None
    persistent_bytes: int | None = None  # None unless the runtime is known
    loading_bytes: int = 0  # the whole arena's size at its fullest while the model loads
    uncounted: Sequence[str] = ()  # ops whose own memory is unknown, which makes these bounds
    type_of: Callable[[Value], Fact | None] = attrgetter("declared")

    @cached_property
    def activation_bytes(self) -> int:
        """The bytes that activations take, with the scratch that lies among them."""
        return max((item.offset + item.size for item in self.placed), default=0)

    @property
    def scratch_bytes(self) -> int:
        """The most that one node takes."""
        totals: Counter[Node] = Counter()
        for item in self.placed:
            if isinstance(item.owner, Node):
                totals[item.owner] += item.size
        return max(totals.values(), default=0)

    @property
    def arena_bytes(self) -> int:
        running = self.activation_bytes + (self.persistent_bytes or 0)
        return aligned(max(running, self.loading_bytes))

    @cached_property
    def bytes_in_use(self) -> Array:
        """The bytes in use at each step from -1 on. Those that tensors share count once."""
        edges = np.unique([end for p in self.placed for end in (p.offset, p.offset + p.size)])
        widths, users = np.diff(edges), np.zeros(len(edges), np.int32)
        events = [(p.first, 1, p.offset, p.offset + p.size) for p in self.placed]
        events += [(p.last + 1, -1, p.offset, p.offset + p.size) for p in self.placed]
        rows = np.array(sorted(events), np.int64).reshape(-1, 4)
        rows[:, 2:] = np.searchsorted(edges, rows[:, 2:])
        changes = np.zeros(len(self.steps) + 3, np.int64)
        for step, change, start, stop in rows.tolist():
            users[start:stop] += change
            flipped = users[start:stop] == (change > 0)
            changes[step + 1] += change * (widths[start:stop] @ flipped)
        return changes.cumsum()[:-1]

    @property
    def lower_bound_bytes(self) -> int:
        """Of the activations: no offsets can do better for this order and this sharing."""
        return int(self.bytes_in_use.max())

    @property
    def peak_step(self) -> int:
        """Where most is in use. It is a step at which a node runs, if there is one."""
        return int(self.bytes_in_use[1:-1].argmax()) if self.steps else -1

    def sharers(self) -> dict[Value, Value]:
        """For each tensor, the first of those that share memory with it because an op lets them."""
        placed = {item.owner: item for item in self.placed if isinstance(item.owner, Value)}
        parents = {value: value for value in placed}

        def root(value: Value) -> Value:
            while parents[value] is not value:
                parents[value] = value = parents[parents[value]]
            return value

        for value, item in placed.items():
            for source in value.producer.inputs if value.producer else ():
                if source and source in placed and item.overlaps(placed[source]):
                    first, second = sorted(
                        (root(source), root(value)), key=lambda v: placed[v].first
                    )
                    parents[second] = first
        return {value: root(value) for value in placed}

    def at_peak(self) -> list[Placed]:
        """Largest first."""
        step = self.peak_step
        alive = (item for item in self.placed if item.first <= step <= item.last)
        return sorted(alive, key=lambda item: -item.size)
