"""Which variables and tables each node of a graph touches, and which nodes change them."""

from collections.abc import Hashable, Mapping

from tensorplan.ir import DType, Effect, Fact, Graph, Node, Value
from tensorplan.ops.control import Control
from tensorplan.ops.state import (
    Assertion,
    Barrier,
    OnVariable,
    ReadVariable,
    TableLookup,
    Variable,
    WriteVariable,
)

_ONLY_READING = (Assertion, Barrier, Control, OnVariable, ReadVariable, TableLookup, Variable)


def touched_state(graph: Graph, facts: Mapping[Value, Fact]) -> dict[Node, set[Hashable]]:
    """For each node that has any, the state that it or its bodies get a handle to."""
    handles: dict[Value, set[Hashable]] = {
        value: {value} for value in graph.inputs if facts[value].dtype is DType.RESOURCE
    }
    touched = {}
    for node in graph.nodes:
        state = {_identity(inner) for inner in node.with_bodies() if _opens_state(inner)}
        if state := state.union(*(handles.get(value, ()) for value in node.reads())):
            touched[node] = state
            is_bare = isinstance(node.spec, Variable | WriteVariable)
            for value in filter(None, node.outputs):
                if is_bare or facts[value].dtype in (DType.RESOURCE, DType.UNKNOWN):
                    handles[value] = state
    return touched


def changes_state(node: Node) -> bool:
    return any(
        Effect.STATEFUL in inner.spec.effects
        and not (isinstance(inner.spec, _ONLY_READING) or _opens_state(inner))
        for inner in node.with_bodies()
    )


def _opens_state(node: Node) -> bool:
    types = (value.declared.dtype for value in node.outputs if value and value.declared)
    return isinstance(node.spec, Variable) or (not node.inputs and DType.RESOURCE in types)


def _identity(opener: Node) -> Hashable:
    """Nodes in different subgraphs open one variable, or one table, by its name or number."""
    attributes = opener.attributes
    name = attributes.get("shared_name", attributes.get("table_id"))
    return opener if name in (None, "", b"") else (attributes.get("container") or None, name)
