"""The facts of a model's inputs: what the file declares, narrowed by what the user pins."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from numbers import Integral
from typing import TypeVar

import numpy as np

from tensorplan.errors import ShapeError, UsageError, no_such, option, speaks_flags, warn
from tensorplan.inference.symbols import Symbols
from tensorplan.ir import NOTHING_KNOWN, UNKNOWN, Array, Dim, DType, Expr, Fact, Graph, Shape, Value
from tensorplan.ir.dims import identifier, parse, substitute, symbol, symbols
from tensorplan.ir.dims.names import parse_formula
from tensorplan.limits import MAX_DIM, MAX_RANK

_T = TypeVar("_T")
_BATCH = "batch"


@dataclass(frozen=True)
class Pins:
    shapes: Mapping[str, Sequence[int | str | None]] = field(default_factory=dict)
    dims: Mapping[str, int | str] = field(default_factory=dict)  # text ties one to others
    values: Mapping[str, object] = field(default_factory=dict)  # a scalar fills the tensor
    ignore_stored_shapes: bool = False
    trust_defaults: bool = True  # an input that has a default is taken to hold it

    def dim_values(self) -> dict[str, Dim]:
        """A dim that is tied to others which are still open is a formula over those."""
        return _resolved({identifier(name): _given(name, size) for name, size in self.dims.items()})

    def dim_names(self) -> list[str]:
        """The dims that are given, and those that they are tied to."""
        values = self.dim_values()
        return [*values, *sorted(set[str]().union(*map(symbols, values.values())))]

    def resolved(self, inputs: Sequence[Value], varied: Iterable[str] = ()) -> "Pins":
        """As typed by a user, who may use aliases. `varied` are dims that get sizes later.

        A file may leave its inputs' first axis open without naming it. `batch` then names it.
        """
        shapes, values = unaliased(self.shapes, inputs), unaliased(self.values, inputs)
        types = {value: value.open_type or NOTHING_KNOWN for value in inputs}
        is_named = any(_BATCH in symbols(dim) for fact in types.values() for dim in fact.all_dims())
        for value in inputs if _BATCH in (*self.dim_names(), *varied) and not is_named else ():
            first, *others = types[value].shape or (1,)
            if first is UNKNOWN and value.name not in values:
                sizes = (dim if isinstance(dim, int) else None for dim in others)
                shapes.setdefault(value.name, (_BATCH, *sizes))
        aliases = next((value.dim_aliases for value in inputs if value.dim_aliases), {})
        dims = {aliases.get(name, name): size for name, size in self.dims.items()}
        return replace(self, shapes=shapes, dims=dims, values=values)


NO_PINS = Pins()


def unaliased(given: Mapping[str, _T], inputs: Sequence[Value]) -> dict[str, _T]:
    """`given` by the inputs' own names."""
    names = {v.alias: v.name for v in inputs} | {v.name: v.name for v in inputs}
    found: dict[str, _T] = {}
    for key, item in given.items():
        if (name := names.get(key, key)) in found:
            raise UsageError(f"input '{name}' is given twice, under two of its names")
        found[name] = item
    return found


def _given(name: str, size: object) -> Dim:
    if not isinstance(size, str):
        return _size(size, f"dim '{name}'")
    if (formula := parse_formula(size)) is None or isinstance(formula, int):
        raise UsageError(f"dim '{name}' needs a whole number or a formula, not {size!r:.40}")
    return formula


def _resolved(values: Mapping[str, Dim]) -> dict[str, Dim]:
    """With each tied dim put in terms of dims that are not given."""
    done: dict[str, Dim] = {}
    try:
        order = list(TopologicalSorter({k: symbols(v) for k, v in values.items()}).static_order())
    except CycleError as error:
        raise UsageError(f"dim '{error.args[1][0]}' is tied to itself") from None
    for name in filter(values.__contains__, order):
        size = done[name] = substitute(values[name], done)
        if size is UNKNOWN or (isinstance(size, int) and not 0 <= size <= MAX_DIM):
            raise ShapeError(f"dim '{name}' is {values[name]}, which comes to {size}")
    return {name: done[name] for name in values}


def warn_of_default_sizes(graph: Graph, pins: Pins) -> None:
    for value in graph.inputs:
        is_pinned = value.name in pins.shapes or value.name in pins.values
        if (axes := value.unsized_axes) and not is_pinned:
            shape = (value.declared or NOTHING_KNOWN).shape or ()
            dims = ["?" if axis in axes else str(dim) for axis, dim in enumerate(shape)]
            sizes = "x".join(dims) if speaks_flags.get() else f"[{', '.join(dims)}]"
            warn(
                f"input '{value.name}' is taken to be {value.declared}, the file's default; "
                f"give its open sizes with {option('shapes', **{value.alias or value.name: sizes})}"
            )


def input_facts(graph: Graph, pins: Pins, table: Symbols) -> list[Fact]:
    """Also gives `table` the inputs' symbols, and the values that pinned shapes imply for them."""
    names = [value.name for value in graph.inputs]
    for name in (*pins.shapes, *pins.values):
        if name not in names:
            raise no_such("input", name, names)
    declared = [_declared(value, pins) for value in graph.inputs]
    for value, fact in zip(graph.inputs, declared, strict=True):
        _declare(fact.all_dims(), value, table)
    given, implied = dict(table.values), list[tuple[str, int]]()
    facts = [
        _pinned(value, _named(value, fact, table), pins, table, implied)
        for value, fact in zip(graph.inputs, declared, strict=True)
    ]
    # Other inputs with a pinned dim follow, unless they are pinned too: names can mislead.
    table.values = _resolved({**dict(reversed(implied)), **given})
    for name, size in implied:
        if name in given and table.values[name] != size:
            raise UsageError(f"dim '{name}' is given as both {table.values[name]} and {size}")
    facts = [fact.map_dims(lambda dim: substitute(dim, table.values)) for fact in facts]
    return [
        _holding(fact, pins.values[name], name) if name in pins.values else fact
        for name, fact in zip(names, facts, strict=True)
    ]


def value_array(given: object, dtype: DType, name: str) -> Array:
    """A pinned value in the input's element type, which must hold it exactly if it is no float."""
    try:
        array = np.asarray(given)
        if dtype is DType.STRING:
            return array.astype(object)
        if array.dtype.kind in "biuf" and dtype.bits:
            with np.errstate(all="ignore"):
                converted = array.astype(dtype.numpy)
            if dtype.is_float or np.array_equal(converted, array):
                return converted
    except ValueError:
        pass  # rows of different lengths
    raise UsageError(f"input '{name}' is a tensor of {dtype}, and cannot hold {given!r:.80}")


def _declared(value: Value, pins: Pins) -> Fact:
    is_pinned = value.name in pins.shapes or value.name in pins.values
    if value.data and pins.trust_defaults and not is_pinned:
        return value.data.fact
    return value.declared or (value.data.fact.typed() if value.data else NOTHING_KNOWN)


def _declare(dims: Iterable[Dim], value: Value, table: Symbols) -> None:
    for dim in dims:
        for name in sorted(symbols(dim)):
            table.declare(name, f"a dim of input '{value.name}'")


def _named(value: Value, fact: Fact, table: Symbols) -> Fact:
    """Gives each dim without a name a symbol of its own."""

    def named(axis: int) -> Dim:
        meaning = f"axis {axis} of input '{value.name}'"
        return symbol(table.name((value, axis), f"{value.alias or value.name}_{axis}", meaning))

    dims = [named(axis) if dim is UNKNOWN else dim for axis, dim in enumerate(fact.shape or ())]
    return fact if fact.shape is None else fact._replace(shape=tuple(dims))


def _pinned(
    value: Value, fact: Fact, pins: Pins, table: Symbols, implied: list[tuple[str, int]]
) -> Fact:
    """Adds to `implied` the sizes that the pinned shape gives to named dims."""
    shape = _wanted_shape(value.name, fact, pins)
    if shape is None:
        return fact
    _declare(shape, value, table)
    misfit = UsageError(f"input '{value.name}' is {fact}, so it cannot be {fact.like(shape)}")
    if value.is_resizable and fact.shape == ():  # as TFLite stores an input of any rank
        fact = fact.like(None)
    if fact.rank not in (None, len(shape)):
        raise misfit
    for axis in value.open_axes:
        fact = fact.with_dim(axis, UNKNOWN)
    dims = []
    for old, new in zip(fact.dims(len(shape)), shape, strict=True):
        if isinstance(old, int) and new is not UNKNOWN and new != old and not value.is_resizable:
            raise misfit
        if isinstance(old, Expr) and isinstance(new, int) and symbols(old) == {str(old)}:
            implied.append((str(old), new))
        dims.append(old if new is UNKNOWN else new)
    return _named(value, fact._replace(shape=tuple(dims)), table)


def _wanted_shape(name: str, fact: Fact, pins: Pins) -> Shape | None:
    if name in pins.shapes:
        if len(pins.shapes[name]) > MAX_RANK:
            raise UsageError(f"the shape of '{name}' has more than {MAX_RANK} dims")
        return tuple(_dim(dim, f"the shape of '{name}'") for dim in pins.shapes[name])
    array = value_array(pins.values[name], fact.dtype, name) if name in pins.values else None
    return array.shape if array is not None and (array.ndim or fact.shape is None) else None


def _dim(given: int | str | None, what: str) -> Dim:
    if isinstance(given, str):
        return parse(given)
    return UNKNOWN if given is None or given == -1 else _size(given, what)


def _size(given: object, what: str) -> int:
    if not isinstance(given, Integral) or not 0 <= int(given) <= MAX_DIM:
        raise UsageError(f"{what} needs a whole number from 0 to 2**63 - 1, not {given!r:.40}")
    return int(given)


def _holding(fact: Fact, given: object, name: str) -> Fact:
    array = value_array(given, fact.dtype, name)
    if array.ndim and array.shape != fact.shape:
        raise UsageError(f"input '{name}' is {fact}, but its value has shape {list(array.shape)}")
    if not fact.is_small:
        return fact
    return fact.holding(np.broadcast_to(array, fact.static_shape).ravel().tolist())
