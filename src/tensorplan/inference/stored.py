"""The shapes that a file stores. They may be stale, so they only fill in what rules cannot tell."""

from collections.abc import Mapping

from tensorplan.errors import warn
from tensorplan.inference.symbols import Symbols
from tensorplan.ir import UNKNOWN, Cloner, Dim, DType, Fact, Facts, Model, Node, Value
from tensorplan.ir.dims import substitute, symbols


class StoredShapes:
    def __init__(self, table: Symbols, *, only_dtypes: bool = False) -> None:
        """`only_dtypes` is for a model whose shapes were stored for inputs of other sizes."""
        self._table, self._only_dtypes = table, only_dtypes
        self._stale: dict[Value, Fact] = {}

    def applied(self, node: Node, outputs: Facts) -> Facts:
        return [
            self._filled(value, fact, value.declared) if value and value.declared else fact
            for value, fact in zip(node.outputs, outputs, strict=True)
        ]

    def _filled(self, value: Value, fact: Fact, stored: Fact) -> Fact:
        stored = stored.like(None) if self._only_dtypes else stored
        if fact.contradicts(stored):
            self._stale[value] = fact
            return fact
        self._stale.pop(value, None)
        if fact.dtype is DType.UNKNOWN:
            fact = fact._replace(dtype=stored.dtype, parts=stored.parts)
        if fact.is_known or stored.shape is None:
            return fact
        pairs = zip(fact.dims(len(stored.shape)), stored.shape, strict=True)
        shape = (self._adopted(kept, value) if dim is UNKNOWN else dim for dim, kept in pairs)
        return fact._replace(shape=tuple(shape))

    def _adopted(self, dim: Dim, value: Value) -> Dim:
        for name in sorted(symbols(dim)):
            self._table.declare(name, f"a stored dim of '{value.name}'")
        return substitute(dim, self._table.values)

    def warn_if_stale(self) -> None:
        for value, fact in self._stale.items():
            others = f", and {len(self._stale) - 1} more" if len(self._stale) > 1 else ""
            warn(
                f"ignored stored shapes that do not hold: '{value.name}' is {fact}, "
                f"not {value.declared}{others}"
            )
            return


def annotated(model: Model, facts: Mapping[Value, Fact]) -> Model:
    """A copy of the model whose main graph stores `facts`."""
    cloner = Cloner()
    copy = cloner.model(model)
    for value, fact in facts.items():
        is_constant = value.data is not None and value.producer is None
        if fact.dtype is not DType.UNKNOWN and not is_constant:
            cloner.values[value].declared = fact._replace(value=None)
    return copy
