"""The errors of a conversion, each with what to do next."""

from collections.abc import Iterable, Mapping

from tensorplan.errors import (
    UsageError,
    command_line,
    holding_warnings,
    option,
    printable,
    speaks_flags,
)
from tensorplan.inference import infer
from tensorplan.ir import Graph, Model, Node, Value, needed_for
from tensorplan.ir.dims import symbols
from tensorplan.ir.graph import origins_of

_MAX_NODES_SHOWN = 5


def open_shape_error(value: Value) -> UsageError:
    fact = value.declared
    shape = (fact.shape if fact else None) or ()
    dims = [dim for dim in shape if not isinstance(dim, int)]
    if dims and all(map(symbols, dims)):
        names = sorted(set[str]().union(*map(symbols, dims)))
        cure = option("dims", **dict.fromkeys(names, "N"))
    else:
        sizes = [str(dim) if isinstance(dim, int) else "N" for dim in shape] or ["N", "N"]
        typed = "x".join(sizes) if speaks_flags.get() else f"[{', '.join(sizes)}]"
        cure = option("shapes", **{value.name: typed})
    return UsageError(
        f"input '{value.name}' is {fact or 'of no stated type'}, and a converted model has static "
        f"shapes; give its sizes with {cure}"
    )


def unsupported_error(
    given: Model, pinned: Model, refused: Mapping[Node, str], how: str = "in TFLite"
) -> UsageError:
    """`refused` has nodes of a rewritten copy of `pinned`, which is `given` with static shapes."""
    reasons = {origins_of([node])[0]: reason for node, reason in refused.items()}
    lines = [f"  {node}: {reason}" for node, reason in reasons.items()]
    if (more := len(lines) - _MAX_NODES_SHOWN) > 0:
        lines[_MAX_NODES_SHOWN:] = [f"  and {more} more"]
    names = {v.name for node in (*refused, *origins_of(refused)) for v in node.outputs if v}
    graph = pinned.graph
    cut = {node for node in graph.nodes if any(v and v.name in names for v in node.outputs)}
    if words := _cut(graph, cut, _computed(pinned)):
        were_open = {
            v.name for v in given.graph.inputs if not (v.declared and v.declared.is_static)
        }
        for value in graph.inputs:
            if value.name in were_open and value.declared:
                sizes = "x".join(map(str, value.declared.static_shape))
                words += ["--shape", f"{value.name}={sizes}"]
        part = f"part{given.dialect.suffix}"
        command = command_line(["tensorplan", "extract", given.origin, *words, "-o", part])
        lines += ["Convert the rest, and compute that part in your own code:", f"  {command}"]
    count = "one node" if len(reasons) == 1 else f"{len(reasons)} nodes"
    return UsageError("\n".join([f"{count} cannot be written {how}:", *map(printable, lines)]))


def _computed(model: Model) -> set[Value]:
    """The values that depend on the elements of an input."""
    with holding_warnings():
        facts = infer(model).root.facts
    computed = set(model.graph.inputs)
    for node in model.graph.nodes:
        if node.spec.effects or not computed.isdisjoint(node.reads()):
            computed.update(v for v in node.outputs if v and facts[v].array() is None)
    return computed


def _cut(graph: Graph, refused: set[Node], computed: set[Value]) -> list[str]:
    """The flags of `extract` that keep what comes before the nodes, or after, whichever is more."""
    working = [node for node in graph.nodes if not computed.isdisjoint(node.outputs)]
    earlier, later = needed_for(refused), set(refused)
    for node in graph.nodes:
        if any(value.producer in later for value in node.reads() if value in computed):
            later.add(node)

    def crossing(values: Iterable[Value], makers: Iterable[Node]) -> list[Value]:
        side = set(makers)
        return [v for v in dict.fromkeys(values) if v in computed and v.producer in side]

    head, tail = ([node for node in working if node not in gone] for gone in (later, earlier))
    read_later = [value for node in graph.nodes if node in later for value in node.reads()]
    ends = crossing([*read_later, *graph.outputs], head)
    starts = crossing((value for node in tail for value in node.reads()), earlier)
    flag, values = ("--to", ends) if len(head) >= len(tail) or not starts else ("--from", starts)
    return [word for value in values for word in (flag, value.name)]
