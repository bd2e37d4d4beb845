"""A model's main graph as a dataflow: without its weights, and with uncuttable parts joined."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise

from tensorplan.analyses.routes import Routes
from tensorplan.inference import Frame
from tensorplan.ir import DType, Effect, Fact, Node, Value
from tensorplan.ops.state import Variable, WriteVariable
from tensorplan.placement.subsets import Dataflow, Step
from tensorplan.placement.weights import Weights


def dataflow_of(frame: Frame[Fact], weights: Weights) -> tuple[Dataflow, list[Value]]:
    """The dataflow, and the value that each of its tensors stands for."""
    graph = frame.graph
    values = [value for value in graph.values() if value not in weights]
    number = {value: index for index, value in enumerate(values)}
    running = [(at, node) for at, node in enumerate(graph.nodes) if node not in weights.nodes]
    step_of = {node: index for index, (_, node) in enumerate(running)}
    steps: list[Step] = []
    last_effect = None
    for position, node in running:
        after = [step_of[earlier] for earlier in node.after if earlier in step_of]
        if any(inner.spec.effects is not Effect.NONE for inner in _with_bodies(node)):
            after += [] if last_effect is None else [last_effect]
            last_effect = len(steps)
        inputs = [number[value] for value in node.reads() if value in number]
        steps.append(Step((position,), inputs, [number[v] for v in node.outputs if v], after))
    if ties := [(step_of[a], step_of[b]) for a, b in _ties(frame, list(step_of), weights)]:
        steps = _joined(steps, ties)
    return Dataflow(steps, [number[value] for value in graph.outputs if value in number]), values


def _with_bodies(node: Node) -> Sequence[Node]:
    if not node.bodies:
        return (node,)
    return node, *(inner for body in node.bodies for graph in body.walk() for inner in graph.nodes)


def _ties(frame: Frame[Fact], nodes: list[Node], weights: Weights) -> Iterator[tuple[Node, Node]]:
    """Pairs of nodes that must be in one piece."""
    # A tensor between a Switch and its Merge may be dead, or differ from trip to trip.
    routes = Routes(frame.graph)
    for node in routes.of_node:
        yield from ((earlier, node) for earlier in node.after if earlier not in weights.nodes)
    # Engines hand each other plain arrays only: no handle, sequence or type that NumPy lacks.
    bound = {
        value
        for value, fact in frame.facts.items()
        if not (fact.dtype.is_native or fact.dtype is DType.STRING) and value not in weights
    }.union(frame.graph.feedback, routes.of_value)
    for node in nodes if bound else ():
        yield from ((v.producer, node) for v in node.reads() if v in bound and v.producer)
    # Two handles may name one variable, and each piece would get a copy of its own.
    yield from pairwise(node for node in nodes if _holds_state(node, frame))


def _holds_state(node: Node, frame: Frame[Fact]) -> bool:
    if node.spec.effects is Effect.NONE and not node.bodies:
        return False
    facts = [frame.facts[value] for value in (*node.inputs, *node.outputs) if value]
    if visit := frame.visits.get(node):
        facts += (f for body in visit.bodies for inner in body.walk() for f in inner.facts.values())
    on_variable = any(isinstance(n.spec, Variable | WriteVariable) for n in _with_bodies(node))
    return on_variable or any(fact.dtype is DType.RESOURCE for fact in facts)


def _joined(steps: list[Step], ties: list[tuple[int, int]]) -> list[Step]:
    """Makes one step of those that are tied, and of all that lie on a path between them."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    producers = {tensor: index for index, step in enumerate(steps) for tensor in step.outputs}
    edges = [
        (needed, index)
        for index, step in enumerate(steps)
        for needed in (*(producers[t] for t in step.inputs if t in producers), *step.after)
    ]
    ends = tuple(zip(*edges, *ties, *((b, a) for a, b in ties), strict=True))
    matrix = coo_array(([True] * len(ends[0]), ends), shape=(len(steps), len(steps)))
    component = connected_components(matrix, connection="strong")[1].tolist()

    members: defaultdict[int, list[Step]] = defaultdict(list)
    for label, step in zip(component, steps, strict=True):
        members[label].append(step)
    needs: dict[int, set[int]] = {label: set() for label in members}
    for needed, index in edges:
        needs[component[index]].update({component[needed]} - {component[index]})
    order = {label: index for index, label in enumerate(TopologicalSorter(needs).static_order())}

    def join(label: int) -> Step:
        outputs = [tensor for step in members[label] for tensor in step.outputs]
        return Step(
            [node for step in members[label] for node in step.nodes],
            sorted({tensor for step in members[label] for tensor in step.inputs} - set(outputs)),
            outputs,
            [order[needed] for needed in needs[label]],
        )

    return [join(label) for label in order]
