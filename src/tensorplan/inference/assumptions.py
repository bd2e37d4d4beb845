"""What a user may state about a model's inputs, beyond what the model needs in order to run."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from tensorplan.errors import no_such
from tensorplan.inference.pins import NO_PINS, input_facts
from tensorplan.inference.symbols import Symbols
from tensorplan.ir import Graph
from tensorplan.ir.dims import identifier, symbols


class Assumption(StrEnum):
    NONEMPTY = "nonempty"  # no open dim of an input is 0
    NAMED_DIMS = "named-dims"  # axes that share a name have one size
    SMALL_SIZES = "small-sizes"  # arithmetic on sizes neither rounds nor wraps
    STORED_SHAPES = "stored-shapes"  # of TFLite's inputs, and of ops that have no rules


@dataclass(frozen=True)
class Assumptions:
    stated: frozenset[Assumption] = frozenset()
    nonempty_dims: frozenset[str] = frozenset()

    @classmethod
    def of(cls, *stated: Assumption) -> "Assumptions":
        return cls(frozenset(stated))

    @classmethod
    def parse(cls, texts: Iterable[str]) -> "Assumptions":
        """Each text is an assumption's name, or `nonempty=DIM` for one dim alone."""
        stated, dims = set(), set()
        for text in (part.strip() for given in texts for part in str(given).split(",")):
            name, _, dim = text.partition("=")
            if name == Assumption.NONEMPTY and dim:
                dims.add(identifier(dim))
            elif text in list(Assumption):
                stated.add(Assumption(text))
            else:
                raise no_such("assumption", text, map(str, Assumption))
        return cls(frozenset(stated), frozenset(dims))

    def __contains__(self, assumption: Assumption) -> bool:
        return assumption in self.stated

    def is_nonempty(self, dim: str) -> bool:
        return Assumption.NONEMPTY in self or dim in self.nonempty_dims

    def check_dims(self, graph: Graph) -> None:
        """Refuses a dim that no input has."""
        facts = input_facts(graph, NO_PINS, Symbols({}))
        known = {name: None for fact in facts for dim in fact.all_dims() for name in symbols(dim)}
        for name in sorted(self.nonempty_dims.difference(known)):
            raise no_such("dim of an input", name, known)

    def names(self) -> list[str]:
        dims = (f"{Assumption.NONEMPTY}={dim}" for dim in self.nonempty_dims)
        return sorted([*map(str, self.stated), *dims])


NO_ASSUMPTIONS = Assumptions()
