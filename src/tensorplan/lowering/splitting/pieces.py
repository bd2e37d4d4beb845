"""A model as pieces for two engines, where the first takes all that it can."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from tensorplan.editing.parts import declare_border, detached, subgraph
from tensorplan.formats.transforms import as_part
from tensorplan.inference import Inference
from tensorplan.ir import UNKNOWN, Cloner, Model, Node, Value, needed_for
from tensorplan.lowering.splitting.clusters import dataflow_of
from tensorplan.lowering.splitting.lowering import DelegateLowering
from tensorplan.lowering.splitting.weights import SettledValues
from tensorplan.ops.attention import Attention, ProjectedAttention
from tensorplan.ops.conv import Convolution
from tensorplan.ops.einsum import Einsum
from tensorplan.ops.experts import MixtureOfExperts
from tensorplan.ops.matmul import MatMul, PackedMatMul
from tensorplan.ops.quantize import Dequantize
from tensorplan.ops.recurrent import Recurrent

TIED = "it cannot be cut from a node that is left out"
LIGHT = "it has too little work to be worth a piece of its own"
_PRODUCTS = (
    Attention,
    Convolution,
    Einsum,
    MatMul,
    MixtureOfExperts,
    PackedMatMul,
    ProjectedAttention,
    Recurrent,
)


class EnginePiece(NamedTuple):
    model: Model
    originals: dict[Node, Node]  # the whole model's node for each of its own
    reasons: dict[Node, str]  # why those that run in it are not delegated; empty if they are


def multiplies(nodes: Iterable[Node]) -> bool:
    return any(isinstance(node.spec, _PRODUCTS) for node in nodes)


def split_between_engines(inference: Inference, refused: Mapping[Node, str]) -> list[EnginePiece]:
    """The pieces, in running order.

    If any delegated piece has a matrix product, those without one go to the other engine.
    """
    graph = inference.model.graph
    lowered = DelegateLowering(inference, lambda kernel: kernel.origins[0] not in refused).run()
    flow, _ = dataflow_of(lowered, weights := SettledValues(lowered))
    members = [[graph.nodes[at] for at in cluster.nodes] for cluster in flow.clusters]
    delegated = [refused.keys().isdisjoint(nodes) for nodes in members]
    reasons = {n: refused.get(n, TIED) for at, own in enumerate(members) for n in own}
    theirs = [group for group in flow.groups(delegated) if delegated[group[0]]]
    light = [g for g in theirs if not multiplies(node for at in g for node in members[at])]
    for at in (at for group in light for at in group) if len(light) < len(theirs) else ():
        delegated[at] = False
        reasons |= dict.fromkeys(members[at], LIGHT)

    needed = needed_for(value.producer for value in graph.outputs)
    placed = {node for own in members for node in own}
    wanted, pieces = [*graph.outputs], list[EnginePiece]()
    for group in reversed(flow.groups(delegated)):
        own = {node: None for at in group for node in members[at] if node in needed}
        # The last piece also gives the outputs that no node computes.
        outputs = [v for v in wanted if v.producer in own or not (pieces or v.producer in placed)]
        if outputs := list(dict.fromkeys(outputs)):
            is_delegated = delegated[group[0]]
            sizes_of = needed.difference(refused) if is_delegated else set()
            nodes = _nodes_for(outputs, own, weights, inference, sizes_of)
            model, originals, inputs = _extracted(inference, nodes, outputs)
            left = {} if is_delegated else {node: reasons[node] for node in own if node in nodes}
            pieces.append(EnginePiece(model, originals, left))
            wanted += inputs
    return pieces[::-1]


def _nodes_for(
    outputs: list[Value],
    own: Mapping[Node, None],
    weights: SettledValues,
    inference: Inference,
    repeatable: set[Node],
) -> set[Node]:
    """A piece's own nodes, with copies of those that make its weights. Of the `repeatable` ones it
    also copies those that give sizes, which would be mere data after a cut, and dequantizers."""

    def is_copied(value: Value, node: Node) -> bool:
        elements = inference.root.facts[value].value
        is_size = elements is not None and UNKNOWN not in elements
        return value in weights or (
            node in repeatable and (is_size or isinstance(node.spec, Dequantize))
        )

    nodes, pending = set[Node](), [*outputs]
    while pending:
        value = pending.pop()
        if (
            (node := value.producer)
            and node not in nodes
            and (node in own or is_copied(value, node))
        ):
            nodes.add(node)
            pending += node.reads()
    return nodes


def _extracted(
    inference: Inference, nodes: set[Node], outputs: list[Value]
) -> tuple[Model, dict[Node, Node], list[Value]]:
    """The piece, its nodes' originals, and the values that it needs from earlier pieces."""
    whole, cloner = inference.model, Cloner(share_functions=True)
    part = replace(subgraph(whole.graph, nodes, outputs), source=whole.graph.source)
    graph, crossing = detached(part, cloner), [value for value in part.inputs if value.producer]
    for value in (*crossing, *(value for value in outputs if value not in whole.graph.inputs)):
        declare_border(cloner.values[value], value, inference, is_input=value in crossing)
    model = as_part(replace(whole, graph=graph, path=None))
    return model, dict(zip(model.graph.nodes, part.nodes, strict=True)), crossing
