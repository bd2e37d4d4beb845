"""A program's arguments, as `Argument` in torch/_export/serde/schema.py stores them."""

from collections.abc import Callable, Mapping
from typing import Any

from tensorplan.formats.pytorch.types import Json, dtype_of

_NESTED = ("as_sym_int", "as_sym_bool", "as_sym_float", "as_optional_tensor")
_CONSTANTS: Mapping[str, Callable[[Any], Any]] = {
    "as_none": lambda _: None,
    "as_float": float,  # an infinity is text
    "as_floats": lambda held: list(map(float, held)),
    "as_scalar_type": dtype_of,
}


def decoded(
    argument: Json,
    value_named: Callable[[str], Any],
    converters: Mapping[str, Callable[[Any], Any]] = {},
) -> Any:
    """A value of the graph, a Python constant, or a list of those.

    `converters` make constants of the kinds that they name. Unknown kinds stay as they are stored.
    """
    ((kind, held),) = argument.items()
    if kind == "as_name":
        return value_named(held)
    if kind == "as_tensor":
        return value_named(held["name"])
    if kind == "as_tensors":
        return [value_named(tensor["name"]) for tensor in held]
    if kind in _NESTED:
        return decoded(held, value_named, converters)
    if kind.removesuffix("s") in _NESTED:
        return [decoded(item, value_named, converters) for item in held]
    convert = converters.get(kind) or _CONSTANTS.get(kind)
    return convert(held) if convert else held


def names_in(*arguments: Json) -> list[str]:
    """The values that arguments refer to, in order. Those inside a subgraph are its own."""
    names: list[str] = []
    for argument in arguments:
        decoded(argument, names.append)
    return names
