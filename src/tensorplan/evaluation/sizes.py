"""The sizes at which two models are compared when the user gives no inputs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, TypeAlias

from tensorplan.evaluation.feeds import seeded_feeds
from tensorplan.inference import Pins
from tensorplan.inference.assumptions import Assumption, Assumptions
from tensorplan.inference.pins import input_facts
from tensorplan.inference.symbols import Symbols
from tensorplan.ir import Graph, Model
from tensorplan.ir.dims import substitute, symbols, typical

# Sizes for an open dim: on an input's first axis, on its last, and in between. Models say nothing
# of the sizes that they need, so these go from those that tell dims apart to those that suit any.
_SIZES = (
    *((1, 32, 64), (2, 96, 32), (1, 32, 32), (2, 64, 64), (1, 96, 64), (1, 224, 224)),
    *((1, 256, 1), (2, 256, 2), (1, 512, 1), (2, 512, 2), (1, 16000, 1), (1, 3, 3), (2, 2, 2)),
    (1, 1, 1),
)
_MAX_ELEMENTS = 1 << 22
_MAX_DIMS_VARIED = 6
_STEPS = (1, 32)  # by which a size is raised; strided models need multiples

InputShapes: TypeAlias = Mapping[str, list[int]]


class Sizes:
    """Sizes for a model's open axes: ordinary ones, and the odd ones at which rewrites go wrong."""

    def __init__(self, model: Model, pins: Pins, assumptions: Assumptions) -> None:
        inputs = [replace(value, declared=value.open_type) for value in model.graph.inputs]
        self._model, self._pins = Model(Graph("", inputs), model.dialect), pins
        self._assumptions = assumptions
        facts = input_facts(self._model.graph, pins, Symbols(pins.dim_values()))
        self._shapes = {
            value.name: fact.shape
            for value, fact in zip(inputs, facts, strict=True)
            if fact.shape and not (value.is_optional and value.name not in pins.shapes)
        }
        fixed = {*pins.shapes, *pins.values}
        self._resizable = [v.name for v in inputs if v.is_resizable and v.name not in fixed]
        self._places: dict[str, int] = {}  # in a row of `_SIZES`
        self._axes: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
        for owner, shape in self._shapes.items():
            for axis, dim in enumerate(shape):
                place = 0 if axis == 0 else 1 if axis + 1 == len(shape) else 2
                for name in sorted(symbols(dim)):
                    self._places[name] = min(place, self._places.get(name, place))
                    self._axes[name].append((owner, axis))

    @property
    def required(self) -> set[str]:
        return {value.name for value in self._model.graph.inputs if not value.is_optional}

    def dims_of(self, shapes: InputShapes) -> dict[str, int]:
        """The sizes that some inputs' shapes give to open dims. The others get ordinary ones."""
        dims = next(self.ordinary())
        for name in shapes.keys() & self._shapes.keys():
            pairs = zip(self._shapes[name], shapes[name], strict=False)
            dims |= {str(dim): size for dim, size in pairs if str(dim) in dims}
        return dims

    def ordinary(self) -> Iterator[dict[str, int]]:
        """One choice if all dims are fixed. Otherwise many, of which the model may take few."""
        rows = dict.fromkeys(tuple(row[place] for place in self._places.values()) for row in _SIZES)
        return (dict(zip(self._places, row, strict=True)) for row in rows)

    def odd(self, base: Mapping[str, int]) -> Iterator[list[InputShapes]]:
        """Kinds of case around sizes that the model takes. Any one of each list will do."""
        names, assumptions = list(base), self._assumptions
        for order in (names, names[::-1]) if names[1:] else ():
            ranks = {name: at % _MAX_DIMS_VARIED for at, name in enumerate(order)}
            level = [{name: 2 + rank for name, rank in ranks.items()}]
            raised = [{name: base[name] + step * ranks[name] for name in names} for step in _STEPS]
            yield [self.shapes(dims) for dims in level + raised]
        ones = dict.fromkeys(names, 1)
        for name in names[:_MAX_DIMS_VARIED]:
            yield [self.shapes({**base, name: 1})]
            if not assumptions.is_nonempty(name):
                yield from ([self.shapes({**others, name: 0})] for others in (base, ones))
            if self._axes[name][1:] and Assumption.NAMED_DIMS not in assumptions:
                for axes in (self._axes[name][:1], self._axes[name][1:]):
                    yield [_grown(self.shapes(base), axes, step) for step in _STEPS]
        yield [self.shapes(ones)]
        if Assumption.STORED_SHAPES not in assumptions:
            shapes = self.shapes(base)
            axes = [(n, axis) for n in self._resizable for axis in range(len(shapes.get(n, ())))]
            yield [_grown(shapes, [(n, axis) for n, axis in axes if axis == 0], 1)]
            inner = [(n, axis) for n, axis in axes if 0 < axis < len(shapes[n]) - 1]
            yield [_grown(shapes, inner, step) for step in _STEPS]

    def shapes(self, dims: Mapping[str, int]) -> InputShapes:
        sized = {
            name: [substitute(dim, dims) for dim in shape] for name, shape in self._shapes.items()
        }
        return {name: [max(typical(dim), 0) for dim in shape] for name, shape in sized.items()}

    def feeds(self, shapes: InputShapes, seed: int) -> dict[str, Any]:
        return seeded_feeds(self._model, Pins(shapes, {}, self._pins.values), seed)


def at_stored_sizes(model: Model, pins: Pins) -> Pins:
    """Also pins each resizable input to the size that it is stored at, as plans and arenas do."""
    resizable = (value for value in model.graph.inputs if value.is_resizable)
    sized = {value.name: value.declared for value in resizable if not value.unsized_axes}
    stored = {name: fact.static_shape for name, fact in sized.items() if fact and fact.is_static}
    return replace(pins, shapes={**stored, **pins.shapes}, trust_defaults=False)


def is_modest(shapes: InputShapes) -> bool:
    return all(prod(shape) <= _MAX_ELEMENTS for shape in shapes.values())


def _grown(shapes: InputShapes, axes: Sequence[tuple[str, int]], step: int) -> InputShapes:
    return {
        name: [size + step if (name, axis) in axes else size for axis, size in enumerate(shape)]
        for name, shape in shapes.items()
    }
