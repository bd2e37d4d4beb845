"""The records that a model was read from, which the writer needs again."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tensorplan.analyses.routes import Routes
from tensorplan.errors import ModelError
from tensorplan.formats.location import Location
from tensorplan.formats.skeleton import Spans
from tensorplan.formats.tensorflow.checkpoint import Checkpoint
from tensorplan.formats.tensorflow.outputs import Outputs
from tensorplan.formats.tensorflow.protos import Proto
from tensorplan.ir import DType, Graph, Value
from tensorplan.ops.sources import Constant
from tensorplan.ops.state import Variable

PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "_Arg")
DEFAULT_SIGNATURE = "serving_default"
INIT_SIGNATURE = "__saved_model_init_op"

# A GraphDef names no outputs, and a node's name cannot hold a colon. Where that would lose a name
# or an output, the writer notes it in these attributes, which TensorFlow ignores.
NAMES_MARK, OUTPUTS_MARK = "_tensorplan_names", "_tensorplan_outputs"


class Feed(NamedTuple):
    """The tensor in the file that an input of the main graph stands for."""

    node: Proto
    position: int

    @property
    def is_placeholder(self) -> bool:
        """A signature may also feed a tensor that some other node computes."""
        return self.node.op in (*PLACEHOLDERS, "PlaceholderWithDefault")


@dataclass(frozen=True)
class Saved:
    """The rest of a SavedModel."""

    proto: Proto
    position: int  # of the meta graph that was read
    signature: str | None
    location: Location

    @cached_property
    def meta_graph(self) -> Proto:
        return self.proto.meta_graphs[self.position]

    @cached_property
    def has_checkpoint(self) -> bool:
        """Whether the model cannot be loaded without one."""
        nodes = self.meta_graph.graph_def.node
        has_variables = any(node.op in ("VarHandleOp", "Variable", "VariableV2") for node in nodes)
        return has_variables and bool(self.meta_graph.saver_def.restore_op_name)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.location)


@dataclass(eq=False)
class Source:
    graph: Proto
    spans: Spans
    saved: Saved | None = None
    read_nodes: set[str] = field(default_factory=set)  # those that the model's graph came from
    read_functions: set[str] = field(default_factory=set)

    @cached_property
    def nodes(self) -> Mapping[str, Proto]:
        return by_name(self.graph.node)

    @cached_property
    def functions(self) -> Mapping[str, Proto]:
        return {function.signature.name: function for function in self.graph.library.function}

    @cached_property
    def outputs(self) -> Outputs:
        ops = self.saved.meta_graph.meta_info_def.stripped_op_list.op if self.saved else ()
        return Outputs([*ops, *(function.signature for function in self.functions.values())])

    def needs_loader(self, graph: Graph) -> bool:
        """Whether a graph has a resource, such as a table, that only the SavedModel can fill."""
        return self.saved is not None and any(
            value.declared and value.declared.dtype is DType.RESOURCE
            for node in graph.nodes
            if not (node.inputs or (isinstance(node.spec, Variable) and node.spec.tensor))
            for value in filter(None, node.outputs)
        )

    def is_written_back(self, graph: Graph) -> bool:
        """Whether a graph takes its signature's place. Any other is a SavedModel of its own."""
        return self.saved is not None and (graph.source is not None or self.needs_loader(graph))

    def needed_by(self, edges: Iterable[str], given: Container[str] = ()) -> set[str]:
        """The main graph's nodes that `edges` depend on, short of `given` nodes and tensors."""
        needed, pending = set(), list(edges)
        while pending:
            name, _, position = pending.pop().removeprefix("^").partition(":")
            is_given = name in given or f"{name}:{position or 0}" in given
            if name in self.nodes and name not in needed and not is_given:
                needed.add(name)
                pending += self.nodes[name].input
        return needed


def by_name(nodes: Iterable[Proto]) -> dict[str, Proto]:
    named: dict[str, Proto] = {}
    for node in nodes:
        if named.setdefault(node.name, node) is not node:
            raise ModelError(f"two nodes are named '{node.name}'")
    return named


def node_of(edge: str) -> str:
    return edge.removeprefix("^").partition(":")[0]


def tensor_name(node: str, position: int) -> str:
    return f"{node}:{position}" if position else node


def sinks(graph: Graph) -> list[Value]:
    """The outputs of the nodes that nothing waits for. A constant counts only if it is alone.

    TensorFlow cannot fetch a tensor from inside a loop, nor from a branch that is not taken.
    """
    awaited = {value.producer for node in graph.nodes for value in node.reads()}
    awaited.update(earlier for node in graph.nodes for earlier in node.after)
    awaited.update(value.producer for value in Routes(graph).of_value)
    ends = [node for node in graph.nodes if node not in awaited and node.outputs]
    computed = [node for node in ends if not isinstance(node.spec, Constant)]
    return [value for node in computed or ends for value in node.outputs if value]
