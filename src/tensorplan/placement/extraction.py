"""A standalone model for each piece of a plan."""

from collections.abc import Iterator, Mapping

from tensorplan.editing.parts import detached
from tensorplan.inference import Inference
from tensorplan.ir import ArrayData, Cloner, DType, Fact, Graph, Model, Node, Value
from tensorplan.lowering.splitting.weights import SettledValues
from tensorplan.placement.decomposing import Decomposition
from tensorplan.placement.plan import Plan, PlannedPiece, running
from tensorplan.plans.schema import piece_names


def piece_models(plan: Plan) -> Iterator[Model]:
    """Each holds its own nodes and the weights that they read, and declares its borders' types."""
    if (
        plan.race.rounds
        and not plan.is_offloaded
        and _is_whole(plan.pieces[0], plan.loaded.model.graph)
    ):
        # This is the model that won the race. With sizes written in, an engine fuses it otherwise.
        return iter([plan.loaded.model])
    extractor = Extractor(plan.loaded, plan.timed, plan.weights)
    return (extractor.model(piece, plan.replacements)[0] for piece in plan.pieces)


def _is_whole(piece: PlannedPiece, graph: Graph) -> bool:
    """Whether the piece has the graph's own borders. An input that nothing reads is in no piece."""
    required = {value for value in graph.inputs if value.data is None}
    return {*piece.inputs} == required and {*piece.outputs} == {*graph.outputs}


def declared_type(loaded: Inference, timed: Inference, value: Value) -> Fact:
    """What holds for any input. A rank that depends on data is taken from the pinned values."""
    fact = loaded.root.facts[value]
    if fact.shape is None:
        fact = timed.root.facts[value].with_unknown_dims()
    return fact._replace(value=None)


class Extractor:
    def __init__(self, loaded: Inference, timed: Inference, weights: SettledValues) -> None:
        self._loaded, self._timed, self._weights = loaded, timed, weights
        self._position = {node: at for at, node in enumerate(loaded.model.graph.nodes)}

    def model(
        self, piece: PlannedPiece, replacements: Mapping[Node, Decomposition]
    ) -> tuple[Model, dict[Node, Node]]:
        """The piece as a model, and the whole model's node that each of its nodes stands for."""
        whole, facts = self._loaded.model, self._loaded.root.facts
        weights, position, nodes = self._weights, self._position, running(piece, replacements)
        if piece.repeated:
            nodes = sorted(piece.repeated + nodes, key=lambda node: position[self._in_file(node)])

        def is_computed(value: Value) -> bool:
            """Sizes and indices are written out, as the shapes behind them are in other pieces."""
            return value.data is None and not value.quantization and facts[value].ints is not None

        # An engine runs nothing that no output needs, and may refuse a model that has no output.
        outputs = piece.outputs or [v for node in nodes for v in node.outputs if v][-1:]
        read = [*(value for node in nodes for value in node.reads()), *outputs]
        needed = list(weights.behind(read, set(), stop=is_computed))
        settled = {value.producer for value in needed if value.producer and not is_computed(value)}
        stored = [value for value in needed if value.producer not in settled]
        new = [v for n in piece.nodes if n in replacements for v in replacements[n].constants]
        part = Graph(
            whole.graph.name,
            inputs=piece.inputs + [value for value in stored if value in weights.defaults],
            outputs=outputs,
            nodes=sorted(settled, key=position.__getitem__) + nodes,
            initializers=stored + new,
            feedback=[value for value in whole.graph.feedback if value.producer in nodes],
        )
        graph = detached(part, cloner := Cloner(share_functions=True))
        written_out = [value for value in stored if value.data is None]
        for value in written_out:
            if (array := facts[value].array()) is not None:
                cloner.values[value].data = ArrayData(array)
        for value in graph.inputs if written_out else ():
            value.open_axes = ()  # those sizes hold for the present shapes alone
        borders, is_unpinned = {*piece.inputs, *outputs}, self._must_stay_open(piece)
        for value, twin in cloner.values.items():
            if value not in facts:
                continue
            # A compiler infers less than we do, and may refuse a node for want of its shapes.
            is_told = piece.delegated and facts[value].is_static and not is_unpinned
            if value in borders or ((value.declared or is_told) and value not in weights):
                fact = declared_type(self._loaded, self._timed, value)
                if is_unpinned:
                    fact = value.declared or fact.with_unknown_dims()
                twin.declared = value.declared if fact.dtype is DType.UNKNOWN else fact
        originals = {cloner.nodes[node]: self._in_file(node) for node in part.nodes}
        return whole.with_graph(graph), originals

    def _in_file(self, node: Node) -> Node:
        return node if node in self._position else node.origins[0]

    def _must_stay_open(self, piece: PlannedPiece) -> bool:
        """Engines check every branch, and pinned sizes need not fit one that they rule out."""
        visits, inputs = self._timed.root.visits, self._loaded.model.graph.inputs
        if not any(len(visits[n].active) < len(n.bodies) for n in piece.nodes if n in visits):
            return False
        return any(value.declared and not value.declared.is_static for value in inputs)


def piece_files(plan: Plan) -> list[str]:
    return piece_names([piece.delegated for piece in plan.pieces], plan.loaded.model)
