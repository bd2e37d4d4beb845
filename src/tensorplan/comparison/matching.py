"""Which tensor of the reference each tensor of the other model stands for. Names play no part.

Values decide where they agree. But the tensors that matter most are those that do not agree, and
for them the graph decides: the like node on the same operands, or the node with the same weights.
"""

from collections import defaultdict
from collections.abc import Container, Mapping
from math import inf, prod

import numpy as np

from tensorplan.comparison.distance import EXACT
from tensorplan.comparison.folding import Folding
from tensorplan.comparison.layouts import layouts
from tensorplan.comparison.sketches import Distances, Sketches, WeightNorms, tying
from tensorplan.comparison.structure import PRODUCTS, is_transparent, kind_of
from tensorplan.comparison.traced import Counterpart, TracedModel
from tensorplan.comparison.traces import TensorStore
from tensorplan.ir import Array, Node, Value
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.movement import Transpose

_ALIKE = 0.5  # a tensor that is further off than this may be any other
_DOUBTFUL = 0.1  # past this, a resemblance counts for less than a place in the graph
_CLEARLY = 0.5  # a match gives way to one that has less than this share of its distance
_FEWEST_INFORMATIVE = 64  # fewer elements can resemble others by chance


class TensorMatcher:
    def __init__(
        self, reference: TracedModel, other: TracedModel, borders: Mapping[Value, Counterpart]
    ) -> None:
        """`borders` has the inputs and the outputs, whose counterparts are settled."""
        self.reference, self.other, self.borders = reference, other, borders
        self.sketches = Sketches(reference, {other.trace.shape(value) for value in other.trace})
        self.weights = WeightNorms(reference, other)

    def matches(
        self, trace: TensorStore, before: Mapping[Value, Counterpart], banned: Container[Value]
    ) -> dict[Value, Counterpart]:
        """In running order, by one run of the other model. Those from `before` mostly stand."""
        sweep = _Sweep(self, trace, before)
        for value in self.other.activations:
            if value in self.borders:
                sweep.take(value, self.borders[value])
            elif value.producer and value in trace and value not in banned:
                sweep.visit(value, value.producer)
        return sweep.found


def _match_distance(array: Array) -> float:
    """Within which another tensor is the same by more than chance. Zeros or NaN tell nothing."""
    finite = array[np.isfinite(array)]
    if finite.size > 1 and finite.min() < finite.max():
        return _ALIKE if finite.size >= _FEWEST_INFORMATIVE else EXACT
    return EXACT if finite.size == 1 and finite[0] not in (0, 1) else -inf


class _Sweep:
    def __init__(
        self, matcher: TensorMatcher, trace: TensorStore, before: Mapping[Value, Counterpart]
    ) -> None:
        self._matcher, self._trace, self._before = matcher, trace, before
        self._reference, self._other = matcher.reference, matcher.other
        self._folding = Folding(matcher.reference, matcher.other)
        self.found: dict[Value, Counterpart] = {}
        self._taken: defaultdict[Value, dict[Value, float]] = defaultdict(dict)  # by their roots
        self._distances: Distances  # from the tensor at hand
        self._claims: defaultdict[Value, set[Value]] = defaultdict(set)  # of the sweep before
        for value, match in before.items():
            self._claims[self._reference.root(match.reference)].add(self._other.root(value))

    def take(self, value: Value, match: Counterpart, distance: float = 0) -> None:
        self.found[value] = match
        self._taken[self._reference.root(match.reference)][value] = distance

    def visit(self, value: Value, node: Node) -> None:
        array = self._other.real(value, self._trace)
        self._distances = self._matcher.sketches.distances(array)
        match = self._choice(value, node, _match_distance(array))
        old = self._before.get(value)
        if old and not (match and self._distance(match) < _CLEARLY * self._distance(old) - EXACT):
            match = old
        if match and (self._distance(match) <= EXACT or self._is_alike_in_type(value, match)):
            self._replace_forerunners(value, node, match)
            self.take(value, match, self._distance(match))

    def _distance(self, match: Counterpart) -> float:
        return self._distances.to(match)

    def _is_alike_in_type(self, value: Value, match: Counterpart) -> bool:
        """Integers whose scale is unknown do not stand for real numbers."""
        return self._other.is_real(value) == self._reference.is_real(match.reference)

    def _choice(self, value: Value, node: Node, limit: float) -> Counterpart | None:
        sources = self._sources(node)
        twin = self._twin(value, node)
        alike = self._alike(node, limit)
        least = min(alike.values(), default=inf)
        is_doubtful = not twin and _DOUBTFUL < least < inf and not is_transparent(node)
        if is_doubtful and (stand_in := self._stand_in(value, node, sources)):
            return stand_in
        near = [match for match, gap in alike.items() if gap <= tying(least)]
        best = min(near, key=lambda match: self._unlikeness(node, match), default=None)
        # A node that computes something cannot stand for its own operand, if it has a twin.
        is_stale = best is not None and self._reference.root(best.reference) in sources
        is_plain_copy = is_transparent(node) and not isinstance(node.spec, Transpose)
        if twin and is_transparent(node) and (not best or self._is_same_tensor(best, twin)):
            return twin
        if best and twin and self._has_lost_its_bias(value, node, best, twin):
            return twin
        if best and (is_plain_copy or not is_stale):
            is_better = not twin or least < _CLEARLY * self._distance(twin) - 1e-7
            return best if is_better else twin
        if twin or is_transparent(node):
            return twin or best or self._inherited(value, node)
        if best and (
            self._improves(node, best) or self._folding.feeds_alike(value, best.reference)
        ):
            return best
        return self._by_weights(value, node) or self._stand_in(value, node, sources)

    def _alike(self, node: Node, limit: float) -> dict[Counterpart, float]:
        """A few elements may resemble others by chance, but hardly those in the same place."""
        results = (y for each in self._siblings(node) for y in each.outputs[:1] if y)
        nearby = {x for y in results for x in self._folding.chain(y)} if limit > 0 else set()
        return {
            match: gap
            for match, gap in self._distances.nearest(limit, nearby).items()
            if gap <= limit or (gap <= _ALIKE / 2 and match.reference in nearby)
        }

    def _is_same_tensor(self, first: Counterpart, second: Counterpart) -> bool:
        return self._reference.root(first.reference) is self._reference.root(second.reference)

    def _has_lost_its_bias(
        self, value: Value, node: Node, best: Counterpart, twin: Counterpart
    ) -> bool:
        """It equals the reference's bare product, but is read as the biased one is."""
        is_bare = isinstance(node.spec, PRODUCTS) and self._folding.lacks_affine_step(
            value, best.reference
        )
        is_read_so = self._folding.feeds_alike(value, twin.reference)
        return is_bare and is_read_so and not self._folding.feeds_alike(value, best.reference)

    def _unlikeness(self, node: Node, match: Counterpart) -> tuple[bool, ...]:
        """Orders tensors that hold the same values."""
        assert match.layout
        producer = match.reference.producer
        return (
            bool(match.layout.order),
            match.layout.source != match.layout.target,
            not producer or kind_of(producer) != kind_of(node),
            not is_transparent(node) and self._reference.root(match.reference) in self._taken,
        )

    def _counterpart(self, value: Value) -> Counterpart | None:
        """The match of a tensor, or of the nearest one that it is a copy of."""
        while value not in self.found and value.producer and is_transparent(value.producer):
            if not (operands := self._other.operands([value.producer])):
                break
            value = operands[0]
        return self.found.get(value)

    def _stretch(self, node: Node) -> list[Node]:
        """A node, and those between it and the nearest matched tensors."""
        made = [value for value in node.outputs if value]
        return self._other.behind(made, lambda x: x in self.found or x in self._other.constants)

    def _sources(self, node: Node) -> set[Value]:
        """What the reference has for the nearest matched tensors before a node."""
        matched = (x for x in self._other.operands(self._stretch(node)) if x in self.found)
        return {self._reference.root(self.found[x].reference) for x in matched}

    def _siblings(self, node: Node) -> list[Node]:
        """The reference's nodes that read just what this one reads."""
        reference = self._reference
        matches = [self._counterpart(x) for x in self._other.operands([node])]
        if not matches or None in matches:
            return []
        operands = [match.reference for match in matches if match]
        if is_transparent(node):
            return reference.readers[operands[0]]
        roots = set(map(reference.root, operands))
        readers = dict.fromkeys(reference.consumers(reference.root(operands[0])))
        return [n for n in readers if set(map(reference.root, reference.operands([n]))) == roots]

    def _twin(self, value: Value, node: Node) -> Counterpart | None:
        """The result of the reference's like node on the same operands."""
        alike = [each for each in self._siblings(node) if kind_of(each) == kind_of(node)]
        found = {each: m for each in alike if (m := self._result_of(each, value, node))}
        if isinstance(node.spec, Transpose):
            found = {n: m for n, m in found.items() if m.layout and len({*m.layout[:2]}) == 1}
        else:  # one of another size is a twin only if it is the same op, and there is no other
            is_sure = len(alike) == 1 and alike[0].op == node.op and not is_transparent(node)
            found = {n: m for n, m in found.items() if m.layout or is_sure}
        if len(found) < 2 or min(map(self._distance, found.values())) < _ALIKE / 10:
            return min(found.values(), key=self._distance, default=None)

        def unlikeness(each: Node) -> tuple[float, ...]:
            is_taken = self._is_taken(found[each], value)
            has_other_weights = not self._matcher.weights.are_alike(node, each)
            gap = min(self._distance(found[each]), _ALIKE)
            return has_other_weights, is_taken, gap, each.spec != node.spec

        return found[min(found, key=unlikeness)]

    def _result_of(self, counterpart: Node, value: Value, node: Node) -> Counterpart | None:
        at = node.outputs.index(value)
        result = counterpart.outputs[at] if at < len(counterpart.outputs) else None
        if result is None or result not in self._reference.trace:
            return None
        if not is_transparent(node):
            result = self._folding.end_of(result, value)
        ways = layouts(self._reference.trace.shape(result), self._trace.shape(value))
        if not ways:
            return Counterpart(result, None)
        given = [m.layout for x in self._other.operands([node]) if (m := self.found.get(x))]
        orders = {layout.order for layout in given if layout}
        if orders == {()} and ways[0].source == ways[0].target:
            return Counterpart(
                result, ways[0]
            )  # so a tensor that is wrongly transposed is no layout
        matches = [
            Counterpart(result, way)
            for way in sorted(ways, key=lambda w: w.order not in orders - {()})
        ]
        return min(matches, key=lambda match: min(self._distance(match), _ALIKE))

    def _inherited(self, value: Value, node: Node) -> Counterpart | None:
        """A copy stands for what its operand does, if it holds real numbers in the same order."""
        operands, shape = self._other.operands([node]), self._trace.shape(value)
        match = self.found.get(operands[0]) if operands else None
        if not (match and match.layout) or isinstance(node.spec, Transpose):
            return None
        if self._other.is_real(operands[0]) and prod(shape) == prod(match.layout.source):
            return Counterpart(match.reference, match.layout._replace(target=shape))
        return None

    def _by_weights(self, value: Value, node: Node) -> Counterpart | None:
        """A foothold after a stretch that matches nothing."""
        results = (self._result_of(n, value, node) for n in self._matcher.weights.sharing(node))
        found = [match for match in results if match and match.layout]
        return found[0] if len(found) == 1 else None

    def _stand_in(self, value: Value, node: Node, sources: set[Value]) -> Counterpart | None:
        """For nodes that take the place of another op, or that the reference does not have."""
        reference = self._reference
        readers = dict.fromkeys(each for x in sources for each in reference.consumers(x))
        siblings = [
            n for n in readers if {*map(reference.root, reference.operands([n]))} == sources
        ]
        if not self._siblings(node):  # it ends a stretch of nodes, which must have the like op
            kinds = set(map(kind_of, self._stretch(node)))
            siblings = [each for each in siblings if kind_of(each) in kinds]
        results = filter(None, (self._result_of(each, value, node) for each in siblings))
        free = [m for m in results if m.layout and not self._is_taken(m, value)]
        fitting = [match for match in free if self._folding.feeds_alike(value, match.reference)]
        replaced = fitting[0] if len(fitting) == 1 else None
        if replaced and replaced.reference.producer in siblings:
            return replaced
        return self._if_inserted(value, node) or replaced or self._if_joined(value, node, sources)

    def _if_joined(self, value: Value, node: Node, sources: set[Value]) -> Counterpart | None:
        """The end of an activation function that the two models spell out in different ways."""
        is_join = isinstance(node.spec, Elementwise) and len(self._other.operands([node])) > 1
        ends = self._folding.elementwise_results(*sources) if is_join and len(sources) == 1 else []
        for end in ends:
            ways = layouts(self._reference.trace.shape(end), self._trace.shape(value))
            is_free = ways and not self._is_taken(Counterpart(end, ways[0]), value)
            if is_free and self._folding.feeds_alike(value, end):
                return Counterpart(end, ways[0])
        return None

    def _if_inserted(self, value: Value, node: Node) -> Counterpart | None:
        """A node that was put in is read as the reference's operand is."""
        operands = self._other.operands([node])
        is_in_line = len(operands) == 1 and len(self._other.readers[operands[0]]) == 1
        before = self._counterpart(operands[0]) if is_in_line else None
        if not (before and before.layout and before.layout.target == self._trace.shape(value)):
            return None
        return before if self._folding.shares_a_reader(value, before.reference) else None

    def _is_taken(self, match: Counterpart, value: Value) -> bool:
        root = self._reference.root(match.reference)
        return root in self._taken or bool(self._claims[root] - {self._other.root(value)})

    def _forerunners(self, node: Node, match: Counterpart) -> dict[Value, float]:
        """The tensors just before a node that have the same counterpart, with their distances."""
        taken = self._taken.get(self._reference.root(match.reference), {})
        roots = set(map(self._other.root, self._other.operands([node])))
        return {x: gap for x, gap in taken.items() if self._other.root(x) in roots}

    def _improves(self, node: Node, match: Counterpart) -> bool:
        return all(self._distance(match) <= gap for gap in self._forerunners(node, match).values())

    def _replace_forerunners(self, value: Value, node: Node, match: Counterpart) -> None:
        """A product is near the reference's biased one, until the node that adds the bias."""
        if is_transparent(node) or not self._improves(node, match):
            return
        for earlier, gap in self._forerunners(node, match).items():
            if gap > self._distance(match) and earlier not in self._matcher.borders:
                del self.found[earlier], self._taken[self._reference.root(match.reference)][earlier]
