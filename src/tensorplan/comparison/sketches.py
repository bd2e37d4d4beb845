"""Finding the reference's tensors and weights that resemble given ones, from summaries."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from math import inf, isclose, prod

import numpy as np

from tensorplan.comparison.distance import is_masked, root_mean_square
from tensorplan.comparison.layouts import Shape, layouts
from tensorplan.comparison.structure import PRODUCTS, stored_data
from tensorplan.comparison.traced import Counterpart, TracedModel
from tensorplan.ir import Array, Node, Value

_ELEMENTS = 1024
_GLANCED_ELEMENTS = 16
_FEW_ROWS = 16  # which are quicker to measure than to rule out
_SLACK = 1e-3  # more than float32 loses in a sum of that many squares
_LARGEST = 1e15  # whose square is still a float32


class Sketches:
    """The same seeded positions of each tensor, in every layout that gives it one of `shapes`."""

    def __init__(self, reference: TracedModel, shapes: set[Shape]) -> None:
        by_size: defaultdict[int, list[Shape]] = defaultdict(list)
        for shape in sorted(shapes):
            by_size[prod(shape)].append(shape)
        self._positions = {size: _positions(size) for size in by_size}
        matches: defaultdict[Shape, list[Counterpart]] = defaultdict(list)
        rows: defaultdict[Shape, list[Array]] = defaultdict(list)
        for value in reference.activations:
            if value in reference.trace and prod(reference.trace.shape(value)) in by_size:
                array = reference.real(value)
                for shape in by_size[array.size] if array.size else ():
                    for layout in layouts(array.shape, shape):
                        matches[shape].append(Counterpart(value, layout))
                        rows[shape].append(layout.pick(array, self._positions[array.size]))
        self._tables = {shape: _Table(matches[shape], found) for shape, found in rows.items()}

    def distances(self, array: Array) -> "Distances":
        if (table := self._tables.get(array.shape)) is None:
            return Distances(_Table([], []), np.empty(0, np.float32))
        return Distances(table, _tamed(array.ravel()[self._positions[array.size]]))


class _Table:
    """The sketches of the tensors that can take one shape, with a row for each."""

    def __init__(self, matches: list[Counterpart], rows: list[Array]) -> None:
        self.matches, self.row_of = matches, {match: at for at, match in enumerate(matches)}
        self.rows_of: defaultdict[Value, list[int]] = defaultdict(list)
        for at, match in enumerate(matches):
            self.rows_of[match.reference].append(at)
        self.rows = _tamed(np.array(rows)) if rows else np.empty((0, 0), np.float32)
        self.squares = np.maximum(_squares(self.rows), np.finfo(np.float32).tiny, dtype=float)
        self.stride = max(self.rows.shape[1] // _GLANCED_ELEMENTS, 1)
        self.glances = np.ascontiguousarray(self.rows[:, :: self.stride])


class Distances:
    """Estimates from one tensor to those of its size, in each layout.

    A deep model has thousands of one shape, so only those that may matter are worked out.
    """

    def __init__(self, table: _Table, own: Array) -> None:
        self._table, self._own = table, own
        self._known: dict[Counterpart, float] = {}

    def to(self, match: Counterpart) -> float:
        if match not in self._known and match in self._table.row_of:
            self._of_rows([self._table.row_of[match]])
        return self._known.get(match, inf)

    def nearest(self, limit: float, also: Iterable[Value]) -> dict[Counterpart, float]:
        """In running order: all within `limit` that tie for the nearest, `also`, and maybe more."""
        rows = np.arange(len(self._table.matches) if limit >= 0 else 0)
        for lower_bounds in (self._by_glancing, self._by_products):
            if len(rows) > _FEW_ROWS:
                bounds = np.sqrt(np.maximum(lower_bounds(), 0) / self._table.squares)
                likeliest = self.to(self._table.matches[bounds.argmin()])
                rows = rows[bounds[rows] <= min(limit, tying(likeliest))]
        named = (row for value in also for row in self._table.rows_of.get(value, ()))
        return self._of_rows(sorted({*rows.tolist(), *named}))

    def _by_glancing(self) -> Array:
        """Each squared gap is at least that over a few of the elements."""
        return _squares(self._table.glances - self._own[:: self._table.stride]) * (1 - _SLACK)

    def _by_products(self) -> Array:
        """Expanding the square takes one matrix product, but loses the digits that cancel."""
        both = self._table.squares + float(self._own @ self._own)
        return np.asarray(both * (1 - _SLACK) - 2 * (self._table.rows @ self._own))

    def _of_rows(self, rows: list[int]) -> dict[Counterpart, float]:
        table = self._table
        gaps = np.sqrt(_squares(table.rows[rows] - self._own) / table.squares[rows])
        found = dict(zip(map(table.matches.__getitem__, rows), gaps.tolist(), strict=True))
        self._known |= found
        return found


def tying(distance: float) -> float:
    """The largest distance that counts as equal to this one."""
    return 1.01 * distance + 1e-7


def _squares(rows: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def _positions(size: int) -> Array:
    return np.sort(np.random.default_rng(0).choice(size, min(size, _ELEMENTS), replace=False))


def _tamed(array: Array) -> Array:
    """Masks, NaN and infinities become 0, as they would hide all else."""
    is_wild = is_masked(array, array) | ~(abs(array) < _LARGEST)
    return np.where(is_wild, 0, array).astype(np.float32)


class WeightNorms:
    """Tells products apart by the size and the magnitude of their weights, in any layout."""

    def __init__(self, reference: TracedModel, other: TracedModel) -> None:
        self._reference, self._other, self._norm = reference, other, cache(_weight_norm)
        self._products = [n for n in reference.graph.nodes if isinstance(n.spec, PRODUCTS)]

    def are_alike(self, node: Node, counterpart: Node, tolerance: float = 1e-4) -> bool:
        size, norm = self._norm(self._other, node)
        if not size:
            return False
        other_size, other_norm = self._norm(self._reference, counterpart)
        return size == other_size and isclose(norm, other_norm, rel_tol=tolerance)

    def sharing(self, node: Node) -> list[Node]:
        """The reference's products that have the very weights of one of the other model's."""
        return [each for each in self._products if self.are_alike(node, each, 1e-6)]


def _weight_norm(side: TracedModel, node: Node) -> tuple[int, float]:
    stored = filter(None, map(stored_data, side.weights(node)))
    data = max(stored, key=lambda data: data.size, default=None)
    if not (data and isinstance(node.spec, PRODUCTS)):
        return 0, 0
    magnitude = root_mean_square(data.array())
    side.model.files.release_pages()
    return data.size, magnitude
