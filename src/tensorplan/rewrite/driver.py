"""The worklist driver. A rule proposes a change; this and `Rewriter` decide whether it is safe."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from tensorplan.editing import MatchFailure
from tensorplan.errors import LimitError, ShapeError, UsageError, blaming
from tensorplan.inference.assumptions import NO_ASSUMPTIONS, Assumption, Assumptions
from tensorplan.ir import Cloner, Effect, Fact, Model, Node, Op, Value
from tensorplan.ir.graph import origins_of
from tensorplan.ir.verify import expanded_size
from tensorplan.ops.sources import Constant
from tensorplan.ops.views import Identity
from tensorplan.rewrite.knowledge import Knowledge
from tensorplan.rewrite.naming import make_names_unique
from tensorplan.rewrite.rewriter import Match, Rewriter
from tensorplan.rewrite.rule import NodeKind, Phase, Replacement, Rule
from tensorplan.rewrite.workspace import Workspace, holder

_MAX_STEPS_PER_NODE = 20
_MAX_ROUNDS = 10
_SPARE_BYTES = 1024  # how much the file may grow in all, or a share of it if that is more
_SPARE_SHARE = 0.002


@dataclass(frozen=True, slots=True)
class RewriteStep:
    """One rewrite that was made."""

    rule: str
    node: str
    op: str

    def __str__(self) -> str:
        return f"{self.rule} at '{self.node}' ({self.op})"


class Rewritten(NamedTuple):
    model: Model
    steps: list[RewriteStep]


def rewrite(
    model: Model,
    rules: Sequence[Rule],
    *,
    limit: int | None = None,
    assumptions: Assumptions = NO_ASSUMPTIONS,
    ignore_stored_shapes: bool = False,
) -> Rewritten:
    """A copy of the model on which no rule has more to do, or on which `limit` steps were made.

    The same model and rules always give the same steps.
    """
    model = Cloner().model(model)
    driver = _Driver(model, rules, limit)
    knowledge = Knowledge(assumptions, ignore_stored_shapes=ignore_stored_shapes)
    with blaming(model.origin):
        for _ in range(_MAX_ROUNDS if driver.has_roots_in(model) else 0):
            if not driver.run(Workspace(model, knowledge.facts_of(model))):
                break
        if driver.steps:
            make_names_unique(model)
            if model.dialect.encoder.declares_types:
                _declare_new_values(model)
    return Rewritten(model, driver.steps)


def _declare_new_values(model: Model) -> None:
    """Rules hold at any size, but a file stores each tensor's shape at the inputs' stored sizes."""
    for value, fact in Knowledge(Assumptions.of(*Assumption)).facts_of(model).items():
        if value.source is None and value.producer and fact.shape is not None:
            value.declared = fact.typed()


class _Driver:
    def __init__(self, model: Model, rules: Sequence[Rule], limit: int | None) -> None:
        self.steps: list[RewriteStep] = []
        self._rules, self._limit = rules, limit
        self._phases: dict[tuple[type, str], set[Phase]] = {}
        self._by_kind: dict[tuple[object, ...], list[Rule]] = {}
        graphs = (model.graph, *model.functions)
        size = sum(expanded_size(graph) + len(graph.initializers) for graph in graphs)
        self._most_steps = _MAX_STEPS_PER_NODE * (size + 10)
        self._most_bytes: int | None = None
        self._learned = False

    def has_roots_in(self, model: Model) -> bool:
        """Whether any rule has a node to start from. If none has, inference can be spared."""
        graphs = list(model.graphs())
        constants = (holder(Value("")) for graph in graphs if graph.initializers)
        return any(map(self._phases_of, chain(constants, *(graph.nodes for graph in graphs))))

    def run(self, workspace: Workspace) -> bool:
        """One round. True means that inference would now find more than it did.

        Facts stay true through a rewrite, as each value still means what it meant.
        """
        self._learned = False
        if self._most_bytes is None:
            spare = max(_SPARE_BYTES, int(workspace.bytes * _SPARE_SHARE))
            self._most_bytes = workspace.bytes + spare
        for phase in sorted({rule.phase for rule in self._rules}):
            roots = (node for node in workspace.places if phase in self._phases_of(node))
            for node in workspace.pending(roots):
                if len(self.steps) == self._limit:
                    break
                self._visit(workspace, node, phase, self._most_bytes - workspace.bytes)
            if self._learned:
                break  # later stages had better wait for the sharper facts
        workspace.close()
        return self._learned and len(self.steps) != self._limit

    def _phases_of(self, node: Node) -> set[Phase]:
        """Those in which some rule starts from the node."""
        root = type(node.spec), node.op
        if root not in self._phases:
            self._phases[root] = {rule.phase for rule in self._rules if rule.starts_from(node)}
        return self._phases[root]

    def _offered(self, workspace: Workspace, match: Match[Op], phase: Phase) -> list[Rule]:
        """The rules that may be tried on a node in this phase. Most nodes are of a few kinds."""
        node, spec = match.node, match.spec
        is_pure, has_elements = (
            workspace.effects(node) is Effect.NONE,
            match.result.value is not None,
        )
        kind = is_pure, workspace.is_exact(node), bool(spec.activation), has_elements
        if (rules := self._by_kind.get(key := (type(spec), node.op, phase, kind))) is None:
            rooted = (
                rule for rule in self._rules if rule.phase <= phase and rule.starts_from(node)
            )
            rules = self._by_kind[key] = [rule for rule in rooted if rule.takes(NodeKind(*kind))]
        return rules

    def _visit(self, workspace: Workspace, node: Node, phase: Phase, spare_bytes: int) -> None:
        if node in workspace.routed:
            return
        match = Match(node, node.spec, workspace.facts)
        rewriter = Rewriter(workspace, node, spare_bytes)
        for rule in self._offered(workspace, match, phase):
            try:
                if (replacement := rule.apply(rewriter, match)) is not None:
                    step = RewriteStep(rule.name, _label(node), node.op or "constant")
                    self._commit(workspace, rewriter, node, replacement, step)
                    return
            except (MatchFailure, ShapeError):  # the second, in a branch that cannot run
                pass
            rewriter.discard_drafts()

    def _commit(
        self,
        workspace: Workspace,
        rewriter: Rewriter,
        node: Node,
        replacement: Replacement,
        step: RewriteStep,
    ) -> None:
        pairs = _paired(workspace, rewriter, node, replacement, step)
        kept = [new for _, new, _ in pairs] + [v for draft in rewriter.nodes for v in draft.inputs]
        if rewriter.added_bytes and not rewriter.can_afford(rewriter.added_bytes, kept):
            raise MatchFailure
        running = [draft for draft in rewriter.nodes if not isinstance(draft.spec, Constant)]
        if workspace.is_ordered(node) and not workspace.is_dead(node):
            if not (running and all(new.producer in running for _, new, _ in pairs)):
                raise MatchFailure  # no node would be left to carry the control edges
            for draft in running:
                draft.after += node.after
        self._record(step)
        workspace.insert(rewriter.nodes, node)
        workspace.transfer_followers(node, running)
        for old, new, takes_over in pairs:
            before, after = rewriter.fact(old), rewriter.fact(new)
            self._learned |= _is_sharper(after, before) or bool(node.bodies)
            if takes_over:
                workspace.transfer_output(old, new)
            else:
                workspace.replace_all_uses(old, new)
        removed = [old for old in workspace.remove(node) if not isinstance(old.spec, Constant)]
        for draft in running:
            if not (node.bodies and draft.source):  # an inlined node is still the file's own
                draft.origins = origins_of(sorted(removed, key=lambda old: old.name != draft.name))
        for draft in rewriter.nodes:
            if draft in workspace.places and workspace.is_dead(draft):
                workspace.remove(draft)

    def _record(self, step: RewriteStep) -> None:
        self.steps.append(step)
        if len(self.steps) > self._most_steps:
            names = ", ".join(dict.fromkeys(step.rule for step in self.steps[-10:]))
            raise LimitError(f"these rules keep rewriting their own results: {names}")


def _paired(
    workspace: Workspace,
    rewriter: Rewriter,
    node: Node,
    replacement: Replacement,
    step: RewriteStep,
) -> list[tuple[Value, Value, bool]]:
    """Each output in use, its stand-in, and whether the stand-in's producer takes the output over.

    A graph's output must keep its name, and have a producer of its own in that graph.
    """
    given = dict(enumerate(replacement if isinstance(replacement, Sequence) else [replacement]))
    pairs: list[tuple[Value, Value, bool]] = []
    fresh, taken = set(rewriter.nodes), set[Value]()
    for index, old in enumerate(node.outputs):
        if old is None or not workspace.uses(old):
            continue
        new = rewriter.value(given.get(index), like=old)
        if new is None or new is old or new.quantization != old.quantization:
            raise MatchFailure
        if rewriter.fact(old).contradicts(rewriter.fact(new)):
            raise UsageError(f"rule {step} gave {rewriter.fact(new)} for {rewriter.fact(old)}")
        producer = new.producer
        is_free = producer is not None and new.data is None and new not in taken
        if is_free and producer not in fresh:
            place = workspace.places.get(producer) if producer else None
            is_free = (
                bool(workspace.graph_output_uses[old]) and not workspace.graph_output_uses[new]
            )
            is_free &= place is not None and place.graph is workspace.places[node].graph
        if workspace.graph_output_uses[old] and not is_free:
            if node.spec.is_view or isinstance(node.spec, Constant):
                raise MatchFailure  # it is no more than the copy that would replace it
            new, is_free = rewriter.build(Identity(), new), True
        elif new in taken:
            new = next(first for first, other, took in pairs if other is new and took)
        taken.update([new] if is_free else [])
        pairs.append((old, new, is_free))
    return sorted(pairs, key=lambda pair: pair[2])  # uses are replaced before a transfer


def _label(node: Node) -> str:
    return node.name or next((value.name for value in node.outputs if value), "")


def _is_sharper(new: Fact, old: Fact) -> bool:
    if new.value is not None and old.value is None and not new.dtype.is_float:
        return True
    return new.is_static and not old.is_static
