"""Nodes that the user has tied to a side."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from tensorplan.errors import no_such
from tensorplan.ir import Node

HOST, DELEGATE = "host", "delegate"


def pinned_sides(nodes: Sequence[Node], pins: Mapping[str, str]) -> dict[Node, str]:
    """A key is a node's name, else an op, else a pattern of names. A later key wins."""
    sides: dict[Node, str] = {}
    for key, found in _matches(nodes, pins):
        if (side := pins[key].lower()) not in (HOST, DELEGATE):
            raise no_such("side", pins[key], (HOST, DELEGATE))
        if not found:
            raise no_such("node or op", key, dict.fromkeys(node.label for node in nodes))
        sides |= dict.fromkeys(found, side)
    return sides


def matching_pins(nodes: Sequence[Node], pins: Mapping[str, str]) -> dict[str, str]:
    """The user's pins, without those whose nodes a rewrite has removed."""
    return {key: pins[key] for key, found in _matches(nodes, pins) if found}


def _matches(nodes: Sequence[Node], keys: Collection[str]) -> Iterator[tuple[str, list[Node]]]:
    by_name: defaultdict[str, list[Node]] = defaultdict(list)
    by_op: defaultdict[str, list[Node]] = defaultdict(list)
    for node in nodes if keys else ():
        by_name[node.label].append(node)
        by_op[node.op.lower()].append(node)
    for key in keys:
        found = by_name.get(key) or by_op.get(key.lower())
        yield key, found or [node for node in nodes if fnmatchcase(node.label, key)]
