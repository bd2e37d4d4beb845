"""The names of the sizes that a model leaves open."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from tensorplan.ir import UNKNOWN, Dim, Node
from tensorplan.ir.dims import identifier, symbol
from tensorplan.ir.intervals import NATURAL

_MAX_NAME_CHARS = 60


@dataclass
class Symbol:
    name: str
    meaning: str
    node: Node | None = None  # whose data decides it; None for a dim of an input
    at_most: Dim = UNKNOWN


class Symbols:
    """Hands out symbols, or the values that the user has given them."""

    def __init__(self, values: Mapping[str, Dim]) -> None:
        self.values = dict(values)
        self.by_name: dict[str, Symbol] = {}
        self.full_batches: dict[str, Dim] = {}  # what a batch's symbol is in all but the last
        self._names: dict[Hashable, str] = {}
        self._repeats: dict[str, int] = {}

    def declare(self, name: str, meaning: str) -> None:
        """Notes a name that the file uses."""
        self.by_name.setdefault(name, Symbol(name, meaning))

    def name(self, key: Hashable, hint: str, meaning: str, node: Node | None = None) -> str:
        """A name that nothing else has. The same key gives the same name again."""
        if key not in self._names:
            name = stem = identifier(hint[-_MAX_NAME_CHARS:])
            while name in self.by_name:
                self._repeats[stem] = self._repeats.get(stem, 1) + 1
                name = f"{stem}_{self._repeats[stem]}"
            self._names[key], self.by_name[name] = name, Symbol(name, meaning, node)
        return self._names[key]

    def size(self, key: Hashable, hint: str, meaning: str, node: Node) -> Dim:
        """A size that depends on data, and so may be 0."""
        name = self.name(key, hint, meaning, node)
        return self.values.get(name, symbol(name, NATURAL))
