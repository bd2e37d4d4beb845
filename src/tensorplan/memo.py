"""A cache for large graphs, which repeat a few objects that are slow to hash."""

from collections.abc import Callable
from typing import TypeVar

_Argument = TypeVar("_Argument")
_Result = TypeVar("_Result")


def by_identity(function: Callable[[_Argument], _Result]) -> Callable[[_Argument], _Result]:
    """`function`, called once for each object. It keeps them alive, so that ids stay distinct."""
    known: dict[int, tuple[_Result, _Argument]] = {}

    def remembered(argument: _Argument) -> _Result:
        if (entry := known.get(id(argument))) is None:
            entry = known[id(argument)] = function(argument), argument
        return entry[0]

    return remembered
