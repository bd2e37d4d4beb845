"""The domain of types, with symbolic shapes and small values."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from tensorplan.errors import LimitError, ShapeError
from tensorplan.inference import stages
from tensorplan.inference.evaluation import apply
from tensorplan.inference.loops import LoopShapes
from tensorplan.inference.solver import Frame, Visit
from tensorplan.inference.stored import StoredShapes
from tensorplan.inference.symbols import Symbols
from tensorplan.ir import ABSENT, NOTHING_KNOWN, UNKNOWN, Effect, Fact, Facts, Node, Op, Value
from tensorplan.ir.dims import at_least
from tensorplan.ops.control import Branch, Loop
from tensorplan.ops.dataflow import Merge
from tensorplan.ops.datasets import Applying, Batch
from tensorplan.ops.movement import Expand
from tensorplan.ops.routes import Routes
from tensorplan.ops.shapes import either
from tensorplan.ops.views import View

_RECIPE_DEPTH = 6
_MAX_INGREDIENTS = 5
_MAX_INPUTS_SHOWN = 8


class ShapeDomain:
    unknown = NOTHING_KNOWN
    absent = ABSENT

    def __init__(self, table: Symbols, stored: StoredShapes | None) -> None:
        self._table, self._stored = table, stored
        self._results: dict[tuple[Op, int, tuple[Fact, ...]], tuple[Facts, bool]] = {}
        self.loops: dict[Visit[Fact], LoopShapes] = {}
        self.routes = cache(Routes)

    def constant(self, value: Value) -> Fact:
        return value.data.fact if value.data else NOTHING_KNOWN

    def rule(self, node: Node, inputs: Sequence[Fact], frame: Frame[Fact]) -> Facts:
        if isinstance(node.spec, Merge):
            inputs = self._living(node, inputs, frame)
        try:
            return self._applied(node, inputs, frame)
        except ShapeError:
            if not self.routes(frame.graph).is_dead(node, frame.facts):
                raise
            return [NOTHING_KNOWN] * len(node.outputs)

    def _living(self, merge: Node, inputs: Facts, frame: Frame[Fact]) -> Facts:
        routes, pairs = self.routes(frame.graph), zip(merge.inputs, inputs, strict=True)
        return [fact for value, fact in pairs if not routes.is_dead(value, frame.facts)] or inputs

    def _applied(self, node: Node, inputs: Facts, frame: Frame[Fact]) -> Facts:
        key = node.spec, len(node.outputs), tuple(inputs)
        if (result := self._results.get(key)) is None:
            with _blaming(node, inputs):
                outputs = [*apply(node.spec, inputs), *[NOTHING_KNOWN] * key[1]][: key[1]]
            depends_on_data = _has_unknown_dims(outputs) and all(fact.is_known for fact in inputs)
            result = self._results[key] = outputs, depends_on_data
        return self._completed(node, frame, *result)

    def control_rule(self, visit: Visit[Fact]) -> bool:
        node, spec = visit.node, visit.node.spec
        with _blaming(node, visit.inputs):
            if not visit.is_leaving:
                self._enter(visit, spec)
                return False
            if isinstance(spec, Loop) and self.loops[visit].leave():
                return True
            if isinstance(spec, Applying):
                visit.outputs = list(stages.leave(visit))
        results = (b.facts[value] for b in visit.active_bodies() for value in b.graph.outputs)
        depends_on_data = all(result.is_known for result in results)
        visit.outputs = list(self._completed(node, visit.frame, visit.outputs, depends_on_data))
        return False

    def _enter(self, visit: Visit[Fact], spec: Op) -> None:
        if isinstance(spec, Loop):
            if not visit.passes:
                self.loops[visit] = LoopShapes(visit, spec, self._table)
            self.loops[visit].enter()
        elif isinstance(spec, Applying):
            stages.enter(visit)
        elif isinstance(spec, Branch) and isinstance(choice := visit.inputs[0].item, int):
            visit.active = [spec.taken(choice)]

    def merge(self, visit: Visit[Fact], results: Sequence[Fact]) -> Fact:
        spec = visit.node.spec
        if isinstance(spec, Applying):
            return NOTHING_KNOWN  # its results are components, not alternatives
        if isinstance(spec, Branch) and spec.by_batch_size:
            largest = results[0]
            for result in results:
                largest = result if at_least(largest.size, result.size) is False else largest
            return largest
        with _blaming(visit.node, ()):
            return either(results)

    def update(self, old: Fact, new: Fact, value: Value, frame: Frame[Fact]) -> Fact:
        assert value.producer is not None
        with _blaming(value.producer, ()):
            merged = either([old, new])
        if not (old.is_known and new.is_known):
            return merged
        return self._named(merged, (frame, value), value.producer)

    def describe(self, fact: Fact) -> str:
        return str(fact) if fact.value is None else f"{fact} = {list(fact.value)}"

    def _completed(
        self, node: Node, frame: Frame[Fact], outputs: Facts, depends_on_data: bool
    ) -> Facts:
        if depends_on_data and _has_unknown_dims(outputs):
            recipe = frame, _recipe(node, frame, _RECIPE_DEPTH)
            outputs = [
                self._named(fact, (recipe, None if node.spec.has_one_open_size else index), node)
                for index, fact in enumerate(outputs)
            ]
        if isinstance(node.spec, Batch):
            outputs = [stages.with_named_rows(outputs[0], node, frame, self._table)]
        return self._stored.applied(node, outputs) if self._stored else outputs

    def _named(self, fact: Fact, key: Hashable, node: Node) -> Fact:
        """Gives a symbol to each dim that data decides."""
        if fact.shape is None or fact.is_known:
            return fact
        meaning, is_one = f"a size that {node} takes from data", node.spec.has_one_open_size
        shape = (
            self._table.size((key, None if is_one else axis), node.label, meaning, node)
            if dim is UNKNOWN
            else dim
            for axis, dim in enumerate(fact.shape)
        )
        return fact._replace(shape=tuple(shape))


def _has_unknown_dims(facts: Facts) -> bool:
    return any(fact.shape and UNKNOWN in fact.shape for fact in facts)


def _recipe(node: Node, frame: Frame[Fact], depth: int) -> Hashable:
    """Equal for nodes that compute the same thing, so that their results share a symbol."""
    if node.bodies or node.spec.effects is not Effect.NONE:
        return node
    depth = depth if len(node.inputs) <= _MAX_INGREDIENTS else 0

    def ingredient(value: Value | None) -> Hashable:
        value = value and _origin(value, frame)
        fact = frame.facts.get(value) if value else None
        if fact and fact.value is not None and UNKNOWN not in fact.value:
            return fact
        if not (fact and value and value.producer and depth):
            return value
        return value.producer.outputs.index(value), _recipe(value.producer, frame, depth - 1)

    return node.op, node.spec, *node.attributes.items(), *map(ingredient, node.inputs)


def _origin(value: Value, frame: Frame[Fact]) -> Value:
    """The value that `value` only repeats: exporters expand masks to the shape that they have."""
    fact, node = frame.facts.get(value), value.producer
    if fact and fact.is_known and node and isinstance(node.spec, Expand | View):
        source = node.inputs[0]
        return source if source and frame.facts.get(source) == fact else value
    return value


@contextmanager
def _blaming(node: Node, inputs: Sequence[Fact]) -> Iterator[None]:
    try:
        yield
    except (ShapeError, LimitError) as error:
        lines = [f"{node}: {error}"]
        pairs = [(value, fact) for value, fact in zip(node.inputs, inputs, strict=False) if value]
        lines += [f"  input '{value.name}' is {fact}" for value, fact in pairs[:_MAX_INPUTS_SHOWN]]
        raise type(error)("\n".join(lines)) from error
