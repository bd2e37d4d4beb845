"""When two nodes compute the same thing."""

from collections.abc import Callable, Hashable

from tensorplan.ir import Data, Node, Value
from tensorplan.ir.facts import signed


def expression_key(
    node: Node,
    identity: Callable[[Value], Hashable] = lambda value: value,
    *,
    commutes: bool = False,
) -> Hashable:
    """Equal for two nodes without effects or bodies only if one can stand for the other.

    `identity` tells the inputs apart, and with `commutes` their order does not matter.
    """
    inputs = tuple(value and identity(value) for value in node.inputs)
    attributes = frozenset((name, _content(item)) for name, item in node.attributes.items())
    outputs = tuple(value and (value.quantization,) for value in node.outputs)
    return (
        node.domain,
        node.op,
        node.spec,
        attributes,
        frozenset(inputs) if commutes else inputs,
        outputs,
    )


def _content(attribute: object) -> Hashable:
    if type(attribute) is tuple:
        return tuple(map(_content, attribute))
    return attribute.storage if isinstance(attribute, Data) else signed(attribute)
