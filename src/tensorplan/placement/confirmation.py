"""Planning with a delegate's compiler: it is asked about the whole model, then about each piece.

A piece may fail where the whole model did not, as the compiler no longer sees the nodes around it.
Its nodes are then refused too, and the model is planned again.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace

from tensorplan.engines.compilers import CompileError, Compiler, CompilerReport
from tensorplan.errors import ModelError
from tensorplan.ir import Node
from tensorplan.placement.decomposing import Decomposition
from tensorplan.placement.extraction import Extractor
from tensorplan.placement.firmware import firmware_of
from tensorplan.placement.plan import PiecesCompiled, Plan, PlannedPiece
from tensorplan.placement.planning import piece_of
from tensorplan.placement.problem_builder import PINNED, ProblemBuilder

_PATIENT_ROUNDS = 12  # after these, a piece that fails goes to the host whole

_Replacements = Mapping[Node, Decomposition]


class Confirmer:
    def __init__(self, builder: ProblemBuilder, compiler: Compiler) -> None:
        self._builder, self._compiler = builder, compiler
        self._is_timing = builder.cost_model.is_speed_assumed  # a user's own profile comes first
        self._extractor = Extractor(builder.loaded, builder.timed, builder.weights)
        self._cluster_of = {node: at for at, nodes in enumerate(builder.nodes) for node in nodes}
        self._shared = {node for group in builder.lowered.groups for node in group.dequantizers}
        self._compiled: dict[tuple[tuple[Node, bool], ...], CompilerReport] = {}

    def ask(self) -> None:
        """Puts the compiler's answer for the whole model in place of the table's."""
        builder = self._builder
        if not builder.nodes:
            return
        answer = self._compile(piece_of(builder, list(range(len(builder.nodes)))), {})
        unsure = builder.by_table if answer.untraced else {}
        doubted = {node: why for node, why in unsure.items() if node not in answer.taken}
        builder.overrule({**doubted, **answer.refused}, answer.node_ns if self._is_timing else {})

    def confirmed(self, make_plan: Callable[[], Plan]) -> Plan:
        """A plan whose delegated pieces all compile with nothing left on the CPU."""
        rounds = 0
        while True:  # each round refuses more
            plan, rounds = make_plan(), rounds + 1
            refusals: dict[Node, str] = {}
            for piece in (piece for piece in plan.pieces if piece.delegated):
                refusals |= self._culprits(piece, plan.replacements, rounds <= _PATIENT_ROUNDS)
            if not refusals:
                return self._with_estimates(plan)
            self._builder.refuse(refusals)

    def with_firmware(self, plan: Plan, max_ram: float | None) -> Plan:
        """The plan with Vela's file of the whole model, and with the times of Vela's settings.

        Vela can be told to leave an op type on the host, and not a single node.
        """
        builder, delegate = self._builder, plan.delegate
        everything = piece_of(builder, list(range(len(builder.nodes))))
        model, _ = self._extractor.model(everything, plan.replacements)
        taken = {node.op for p in plan.pieces if p.delegated for node in plan.running(p)}
        chosen = (f for f in plan.fallbacks if not f.is_refused or f.reason == PINNED)
        host_ops = sorted({node.op for fallback in chosen for node in fallback.nodes} - taken)
        try:
            firmware = firmware_of(model, delegate.chip, host_ops, max_ram)
        except (CompileError, ModelError) as error:
            return replace(plan, firmware_failure=str(error))
        if firmware.memory_flags:
            self._compiler = Compiler("vela", delegate.chip, firmware.memory_flags)
            self._compiled.clear()
            plan = self._with_estimates(plan)
        return replace(plan, firmware=firmware)

    def _culprits(
        self, piece: PlannedPiece, replacements: _Replacements, is_patient: bool
    ) -> Mapping[Node, str]:
        answer = self._compile(piece, replacements)
        if answer.is_whole or (answer.refused and is_patient):
            return answer.refused
        if not is_patient:
            return dict.fromkeys(piece.nodes, f"{self._compiler.title} fails on their piece")
        # It names no node, so the last of the shortest run of nodes that fails is blamed.
        clusters = sorted({self._cluster_of[node] for node in piece.nodes})

        def first(count: int) -> CompilerReport:
            return self._compile(piece_of(self._builder, clusters[:count]), replacements)

        last = bisect_left(range(1, len(clusters)), True, key=lambda n: not first(n).is_whole)
        failure = first(last + 1)
        culprits = self._builder.nodes[clusters[last]]
        return failure.refused or dict.fromkeys(culprits, failure.untraced or answer.untraced)

    def _compile(self, piece: PlannedPiece, replacements: _Replacements) -> CompilerReport:
        """The compiler's answer, in the nodes of the whole model."""
        key = tuple((node, node in replacements) for node in piece.nodes)
        if key not in self._compiled:
            model, originals = self._extractor.model(piece, replacements)
            answer = self._compiler.compile(model)
            refused = self._blamed({originals[n]: why for n, why in answer.refused.items()}, piece)
            unblamed = next(iter(answer.refused.values()), "") if not refused else ""
            self._compiled[key] = CompilerReport(
                {originals[node] for node in answer.taken},
                refused,
                answer.untraced or unblamed,
                {originals[node]: time for node, time in answer.node_ns.items()},
                answer.estimate,
            )
        return self._compiled[key]

    def _blamed(self, refused: Mapping[Node, str], piece: PlannedPiece) -> dict[Node, str]:
        """Weights' nodes and shared dequantizers go with their readers, who take the blame."""
        placed = set(piece.nodes) - self._shared
        blamed = {node: why for node, why in refused.items() if node in placed}
        if not (carried := {node: why for node, why in refused.items() if node not in placed}):
            return blamed
        explained = {value.producer for node in blamed for value in node.reads()}
        for node in placed.difference(blamed):
            for source in (value.producer for value in node.reads()):
                if source and source in carried and source not in explained:
                    blamed[node] = f"{carried[source]}, which feeds a {node.op}"
        return blamed

    def _with_estimates(self, plan: Plan) -> Plan:
        """A piece's own estimate is closer than its nodes' shares of the whole model's."""

        def estimated(piece: PlannedPiece) -> PlannedPiece:
            estimate = piece.delegated and self._compile(piece, plan.replacements).estimate
            if not estimate:
                return piece
            time_ns = estimate.time_ns + self._builder.problem.call_ns
            return piece._replace(
                time_ns=time_ns if self._is_timing else piece.time_ns, estimate=estimate
            )

        pieces = list(map(estimated, plan.pieces))
        if self._is_timing and any(piece.estimate for piece in pieces):
            plan.cost_model.estimator = self._compiler.title
        gap_ns = sum(
            new.time_ns - old.time_ns for new, old in zip(pieces, plan.pieces, strict=True)
        )
        is_everything = plan.all_supported_ns == plan.planned_ns
        return replace(
            plan,
            pieces=pieces,
            planned_ns=plan.planned_ns + gap_ns,
            all_supported_ns=plan.planned_ns + gap_ns if is_everything else plan.all_supported_ns,
            confirmation=PiecesCompiled(self._compiler.title),
        )
