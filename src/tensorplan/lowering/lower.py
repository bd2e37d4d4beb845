"""From the file's nodes to the kernels that a target runs for them."""

from collections.abc import Hashable, Sequence

from tensorplan.analyses.constness import is_foldable, is_pure
from tensorplan.analyses.liveness import idle_nodes
from tensorplan.analyses.redundancy import expression_key
from tensorplan.inference import Frame, Inference, Visit
from tensorplan.ir import Dim, Fact, Graph, Node, Value
from tensorplan.ir.dims import substitute
from tensorplan.lowering.fusing import fuse
from tensorplan.lowering.graph import (
    Group,
    Kernel,
    KernelEditor,
    Lowered,
    Site,
    Tensor,
    is_constant,
    kind_of,
)
from tensorplan.lowering.layouts import block_channels
from tensorplan.lowering.quantizing import CONVERSIONS, absorb_conversions, stored_form
from tensorplan.lowering.rules import LoweringRules, any_matches
from tensorplan.memo import by_identity
from tensorplan.ops.control import Call
from tensorplan.ops.sources import Measure


def lower(inference: Inference, rules: LoweringRules) -> Lowered:
    return Lowering(inference, rules).run()


class Lowering:
    """One sweep inlines calls, folds constants, and leaves out what need not run. Then passes merge
    kernels. A target that differs in more than its rules overrides the public methods."""

    def __init__(self, inference: Inference, rules: LoweringRules) -> None:
        self.inference, self.rules = inference, rules
        self._folded: set[Site] = set()
        self._elided: set[Site] = set()
        self._kind_of = by_identity(kind_of)
        self._has_conversions = False
        fed = [value for value in inference.model.graph.inputs if not value.data]
        is_fixed = all(value.declared and value.declared.is_static for value in fed)
        self._is_static = is_fixed or rules.knows_shapes
        self._middle_trips: dict[str, Dim] = {
            loop.index: loop.trips // 2 for loop in inference.loops.values()
        }

    def run(self) -> Lowered:
        rules, graph, groups = self.rules, self._graph(self.inference.root, {}), list[Group]()
        # Most models on most targets need no pass, and an editor costs as much as the sweep.
        if self._has_conversions or rules.fusions or rules.blocked or rules.late_fusions:
            editor = KernelEditor(graph)
            groups = self._absorb_conversions(editor)
            fuse(editor, rules.fusions)
            if rules.blocked:
                block_channels(editor, rules)
            fuse(editor, rules.late_fusions)
            editor.close()
        return Lowered(self.inference, graph, self._folded, self._elided, groups)

    def visit_of(self, frame: Frame[Fact], node: Node) -> Visit[Fact] | None:
        """The bodies to lower with a node. None leaves the node as one opaque kernel."""
        return frame.visits.get(node)

    def left_out(self, graph: Graph) -> set[Node]:
        return idle_nodes(graph)

    def is_stored(self, value: Value) -> bool:
        return value.data is not None

    def is_folded(self, kernel: Kernel) -> bool:
        if self._is_static and isinstance(kernel.spec, Measure) and kernel.x.is_static:
            return kernel.x.fact.is_static
        unfolded = self.rules.unfolded
        return is_foldable(kernel, is_constant) and not (unfolded and any_matches(unfolded, kernel))

    def runs_on_integers(self, kernel: Kernel) -> bool:
        """Whether the target merges this op with the conversions on both its sides."""
        return any_matches(self.rules.quantized, kernel)

    def _absorb_conversions(self, editor: KernelEditor) -> list[Group]:
        conversions = editor.of_kinds(CONVERSIONS)
        groups = list(absorb_conversions(editor, self.runs_on_integers))
        self._elided.update(k.sites[0] for k in conversions if k not in editor.places)
        self._elided.update(site for group in groups for site in group.kernel.sites[1:])
        return groups

    def _graph(self, frame: Frame[Fact], outer: dict[Value, Tensor]) -> Graph:
        source, known = frame.graph, dict[Value, Tensor]()
        graph = Graph(source.name)
        for value in (*source.inputs, *source.captures):
            tensor = known[value] = self._tensor(frame, value)
            if value in outer:
                tensor.is_constant, tensor.stored = outer[value].is_constant, outer[value].stored
                tensor.is_declared |= tensor.is_constant
            (graph.initializers if tensor.is_constant else graph.inputs).append(tensor)
        for result in self._sweep(frame, known, graph):
            result.is_result = True
            graph.outputs.append(result)
        return graph

    def _sweep(self, frame: Frame[Fact], known: dict[Value, Tensor], graph: Graph) -> list[Tensor]:
        """Adds a frame's kernels to `graph`, and gives its results."""
        source, rules, frames = frame.graph, self.rules, (frame,)
        for value in source.initializers:
            if value not in known:
                graph.initializers.append(known.setdefault(value, self._tensor(frame, value)))
        for value in source.feedback:
            graph.feedback.append(known.setdefault(value, self._tensor(frame, value)))
        idle, computed = self.left_out(source), dict[Hashable, Kernel]()
        for node in source.nodes:
            if idle and node in idle:
                continue
            visit = self.visit_of(frame, node) if node.bodies else None
            if visit and isinstance(node.spec, Call):
                self._inline(visit, known, graph)
                continue
            kernel = self._kernel(node, frames, known)
            if visit:
                kernel.bodies = tuple(self._graph(body, known) for body in visit.active_bodies())
            if not node.bodies and self.is_folded(kernel):
                self._fold(kernel, graph)
            elif rules.dropped and any_matches(rules.dropped, kernel):
                self._elide(kernel, kernel.operands[:1], known)
            elif rules.merges_duplicates and (twin := _earlier_twin(kernel, computed)):
                self._elide(kernel, twin.results, known)
            else:
                graph.nodes.append(kernel)
                self._has_conversions |= kernel.kind in CONVERSIONS
        return [known[value] for value in source.outputs]

    def _kernel(self, node: Node, frames: tuple[Frame[Fact]], known: dict[Value, Tensor]) -> Kernel:
        inputs = [known[value] if value else None for value in node.inputs]
        for body in node.bodies:
            inputs += [known[value] for value in body.captures]
        spec = node.spec
        outputs: list[Tensor | None] = []
        kernel = Kernel(node.name, node.op, node.domain, inputs, outputs, node.attributes, spec)
        kernel.origins, kernel.frames, kernel.kind = (node,), frames, self._kind_of(spec)
        for value in node.outputs:
            tensor = None
            if value:  # a back edge has its tensor already
                tensor = known[value] = known.get(value) or self._tensor(frames[0], value)
                tensor.producer = kernel
            outputs.append(tensor)
        if spec.activation:
            kernel.extras = {"activation": kernel.y}
        return kernel

    def _tensor(self, frame: Frame[Fact], value: Value) -> Tensor:
        fact = frame.facts[value]
        tensor = Tensor(value.name, None, fact, value.data, value.quantization)
        if self._middle_trips and frame.caller:
            fact = fact.map_dims(lambda dim: substitute(dim, self._middle_trips))
        tensor.source, tensor.fact, tensor.is_static = value, fact, self._is_static
        tensor.is_constant = value.data is not None and self.is_stored(value)
        tensor.is_declared = (
            self._is_static
            or tensor.is_constant
            or bool(value.declared and value.declared.is_known)
        )
        return tensor

    def _inline(self, visit: Visit[Fact], known: dict[Value, Tensor], graph: Graph) -> None:
        node, body, ports = visit.node, visit.bodies[0], visit.ports[0]
        inner = {value: known[value] for value in body.graph.captures}
        for parameter, index in zip(body.graph.inputs, ports.parameters, strict=True):
            given = None if index is None else node.inputs[index]
            inner[parameter] = known[given] if given else self._tensor(body, parameter)
        for result, index in zip(self._sweep(body, inner, graph), ports.results, strict=True):
            if index is not None and (value := node.outputs[index]):
                known[value] = result
        for value in filter(None, node.outputs):
            known.setdefault(value, self._tensor(visit.frame, value))

    def _fold(self, kernel: Kernel, graph: Graph) -> None:
        if kernel.inputs and (stored := stored_form(kernel)):
            kernel.y.stored = stored
        for result in filter(None, kernel.outputs):
            result.producer, result.is_constant = None, True
            graph.initializers.append(result)
        self._folded.add((kernel.frames[0], kernel.origins[0]))

    def _elide(self, kernel: Kernel, same: Sequence[Tensor], known: dict[Value, Tensor]) -> None:
        """`same` are the tensors that stand for the kernel's results."""
        known.update(zip(filter(None, kernel.origins[0].outputs), same, strict=False))
        self._elided.update(kernel.sites)


def _earlier_twin(kernel: Kernel, computed: dict[Hashable, Kernel]) -> Kernel | None:
    """An earlier kernel that computes the same. Small constants are the same if they are equal."""

    def identity(value: Value) -> Hashable:
        assert isinstance(value, Tensor)
        return value.fact if value.is_constant and value.fact.value else value

    if not is_pure(kernel) or kernel.origins[0].bodies:
        return None
    twin = computed.setdefault(expression_key(kernel, identity), kernel)
    return None if twin is kernel else twin
