"""A model's costs by module, with repeated layers folded into one."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from tensorplan.cost.costs import Costs, NodeCost
from tensorplan.cost.instances import NodeInstance
from tensorplan.formats.scopes import scope_of

Scope: TypeAlias = tuple[str, ...]

_INDEX = re.compile(r"(?<![^\W_])\d+(?![^\W_])")  # a number on its own, as in layers.3
_SUFFIX = re.compile(r"\d+$")  # as in layer3, but also in fc1 and fc2, which are no repeats
_LEAST_SUFFIXED = 3


class Module(NamedTuple):
    path: Scope  # with * for the index of a repeated layer
    repeats: int  # how many of the model's modules it stands for
    lines: Sequence[NodeCost]  # with those of the modules inside it


def scope_of_instance(instance: NodeInstance) -> Scope:
    """The node's scope. Where the file gives it none, that of the node that it runs inside."""
    scope, caller = scope_of(instance.node), instance.frame.caller
    while caller and not scope:
        scope, caller = scope_of(caller.node), caller.frame.caller
    return scope


def modules_of(costs: Costs) -> list[Module]:
    """The whole model comes first, and each module is followed by those inside it."""
    return list(_modules((), [(scope_of_instance(line.instance), line) for line in costs.lines]))


def _modules(path: Scope, members: Sequence[tuple[Scope, NodeCost]]) -> Iterator[Module]:
    depth = len(path)
    yield Module(path, len({scope[:depth] for scope, _ in members}), [line for _, line in members])
    deeper = [(scope, line) for scope, line in members if len(scope) > depth]
    labels = _folded_names({scope[depth] for scope, _ in deeper})
    children: defaultdict[str, list[tuple[Scope, NodeCost]]] = defaultdict(list)
    for scope, line in deeper:
        children[labels[scope[depth]]].append((scope, line))
    for label, inside in children.items():
        yield from _modules((*path, label), inside)


def _folded_names(siblings: set[str]) -> dict[str, str]:
    """Siblings that differ only in an index get one name."""
    labels = {name: name for name in siblings}
    for number, least in ((_INDEX, 2), (_SUFFIX, _LEAST_SUFFIXED)):
        patterns = {label: number.sub("*", label) for label in labels.values()}
        sizes = Counter(patterns.values())
        labels = {
            name: patterns[label] if sizes[patterns[label]] >= least else label
            for name, label in labels.items()
        }
    return labels
