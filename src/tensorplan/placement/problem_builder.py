"""From a model and a delegate to a placement problem, with the reason for each refusal."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import inf

import numpy as np

from tensorplan.cost.timing import MeasuredKernel
from tensorplan.engines.compilers import DYNAMIC_TENSORS
from tensorplan.errors import UsageError, holding_warnings
from tensorplan.inference import Inference, Pins, infer
from tensorplan.inference.assumptions import Assumption, Assumptions
from tensorplan.ir import Array, Node
from tensorplan.ir.dims import identifier
from tensorplan.lowering.graph import kernels_of
from tensorplan.lowering.splitting.clusters import dataflow_of
from tensorplan.lowering.splitting.lowering import DelegateLowering, integer_node
from tensorplan.lowering.splitting.weights import SettledValues
from tensorplan.placement.cost_model import CostModel
from tensorplan.placement.decomposing import Decomposer, DecompositionCost
from tensorplan.placement.delegate import Delegate
from tensorplan.placement.pinning import DELEGATE, HOST, pinned_sides
from tensorplan.placement.problem import Ends, Problem
from tensorplan.placement.support import Support

PINNED = "pinned to the host"
_TOO_LARGE = "too large for one piece"


def as_loaded(timed: Inference, pins: Pins) -> Inference:
    """What a runtime knows before it sees any data: the inputs' shapes, but not their values."""
    graph, known = timed.model.graph, timed.table.by_name
    dims = {name: size for name, size in pins.dims.items() if not known[identifier(name)].node}
    facts = {value.name: timed.root.facts[value] for value in graph.inputs}
    shapes = {name: facts[name].static_shape for name in pins.values if facts[name].is_static}
    general = Pins({**pins.shapes, **shapes}, {}, {}, pins.ignore_stored_shapes, False)
    with holding_warnings():  # given once already
        strict = Assumptions.of(Assumption.STORED_SHAPES)
        return infer(timed.model, replace(general, dims=dims), strict=strict)


class ProblemBuilder:
    def __init__(
        self,
        loaded: Inference,
        timed: Inference,
        delegate: Delegate,
        cost_model: CostModel,
        pin: Mapping[str, str],
        answers: Mapping[Node, str],
    ) -> None:
        """`answers` are the refusals of a backend that was asked."""
        self.loaded, self.timed = loaded, timed
        self.delegate, self.cost_model = delegate, cost_model
        self.lowered = DelegateLowering(loaded, delegate.is_folded).run()
        nodes = loaded.model.graph.nodes
        self.weights = SettledValues(self.lowered)
        self.flow, self.values = dataflow_of(self.lowered, self.weights)
        self.nodes = [[nodes[at] for at in cluster.nodes] for cluster in self.flow.clusters]
        self.decomposer = Decomposer(loaded, self.weights.constants, delegate)
        facts = timed.root.facts
        self.bytes = np.array([cost_model.bytes_of(facts[value]) for value in self.values], float)
        self.host_ns, self._device_ns = cost_model.both_ns(timed)
        self._sides, self.by_table = pinned_sides(nodes, pin), self._refusals()
        self.host_lacks = self._host_lacks() if delegate.has_micro_host else {}
        self._refused, self._unfittable = {**answers, **self.by_table}, set(answers)
        self._build()

    def overrule(self, refusals: Mapping[Node, str], device_ns: Mapping[Node, float]) -> None:
        """Takes a compiler's refusals in place of the table's, and its times where it has any."""
        self._refused = {node: self.by_table.get(node, why) for node, why in refusals.items()}
        self._device_ns.update(device_ns)
        self._build()

    def refuse(self, refusals: Mapping[Node, str]) -> None:
        """Adds refusals. A node that was refused before has now failed as rewritten too."""
        self._unfittable.update(refusals.keys() & self._refused.keys())
        added = {node: self.by_table.get(node, why) for node, why in refusals.items()}
        self._refused = added | self._refused
        self._build()

    def retime(self, on_host: Sequence[MeasuredKernel], there: Sequence[MeasuredKernel]) -> None:
        """Takes times that were measured on each side."""
        self.host_ns, self._device_ns = map(self.cost_model.measured_ns, (on_host, there))
        self._build()

    def _build(self) -> None:
        delegate, sides = self.delegate, self._sides
        self.reasons = self._refused | {node: PINNED for node in sides if sides[node] == HOST}
        self._fittable = {
            n for n, why in self.reasons.items() if why not in (PINNED, DYNAMIC_TENSORS)
        }
        self._fittable -= self._unfittable | {g.kernel.origins[0] for g in self.lowered.groups}

        limits, weight_bytes = delegate.limits, np.zeros(len(self.nodes))
        if limits.max_weight_bytes < inf:
            weight_bytes = self._summed({n: self.weights.stored_bytes(n) for n in self.host_ns})
        sizes = np.array([len(nodes) for nodes in self.nodes], int)
        is_too_large = (sizes > limits.max_nodes) | (weight_bytes > limits.max_weight_bytes)
        for cluster in np.flatnonzero(is_too_large):
            self.reasons |= dict.fromkeys(self.nodes[cluster], _TOO_LARGE)
            self._fittable.difference_update(self.nodes[cluster])
        allowed, pinned = ~self._any(self.reasons), (n for n in sides if sides[n] == DELEGATE)
        self.problem = Problem(
            self.flow,
            Ends.of(self.flow),
            host_ns=self._summed(self.host_ns),
            device_ns=self._summed(self._device_ns),
            transfer_ns=self.bytes / delegate.link_gb_per_s,
            call_ns=delegate.call_us * 1000,
            allowed=allowed,
            required=self._any(pinned) | (self._any(self.host_lacks) & allowed),
            nodes=sizes,
            weight_bytes=weight_bytes,
            limits=limits,
        )

    def _host_lacks(self) -> dict[Node, str]:
        """The kernel that TFLite Micro lacks, for each node that it cannot run."""
        if self.loaded.model.dialect.name != "tflite":
            return {}
        from tensorplan.arena.micro.kernels import lack

        lacks = {node: lack(node) for nodes in self.nodes for node in nodes}
        return {node: kernel for node, kernel in lacks.items() if kernel}

    def _refusals(self) -> dict[Node, str]:
        """A QDQ group is taken as one op on integers, or else if each of its nodes is."""
        root, model = self.loaded.root, self.loaded.model
        is_constant = self.weights.constants.__contains__
        support = Support(self.delegate, model.dialect, is_constant, model.graph)
        running = [kernel.origins[0] for kernel in kernels_of(self.lowered.graph)]
        if self.delegate.refuses_dynamic_models and any(
            support.has_dynamic_output(node, root.facts) for node in running
        ):
            return dict.fromkeys(running, DYNAMIC_TENSORS)
        groups = {group.kernel: group.dequantizers for group in self.lowered.groups}
        refusals = {}
        for kernel in kernels_of(self.lowered.graph):
            node = kernel.origins[0]
            if kernel not in groups:
                reason = support.refusal(node, root)
            elif any(support.refusal(part, root) for part in (*kernel.origins, *groups[kernel])):
                reason = support.own_refusal(integer_node(kernel), root.facts)
            else:
                reason = None
            if reason:
                refusals[node] = reason
        return refusals

    def reason(self, cluster: int) -> str:
        """Why a cluster is not allowed. For one of many nodes, the first of their reasons."""
        return next(self.reasons[node] for node in self.nodes[cluster] if node in self.reasons)

    def fits(self) -> dict[int, DecompositionCost]:
        """The refused clusters that rewriting would let the delegate take."""
        found = (
            (cluster, self.decomposer.fit(nodes[0], self.timed.root.facts, self.cost_model))
            for cluster, nodes in enumerate(self.nodes)
            if len(nodes) == 1 and nodes[0] in self._fittable
        )
        most = self.delegate.limits.max_nodes
        return {cluster: fit for cluster, fit in found if fit and len(fit.ops) <= most}

    def fitted(self, fits: Mapping[int, DecompositionCost]) -> Problem:
        """The problem in which those clusters may be delegated, each at its replacement's cost."""
        old, clusters = self.problem, list(fits)
        allowed, device_ns, nodes = old.allowed.copy(), old.device_ns.copy(), old.nodes.copy()
        allowed[clusters] = True
        device_ns[clusters] = [fit.device_ns for fit in fits.values()]
        nodes[clusters] = [len(fit.ops) for fit in fits.values()]
        required = old.required | (self._any(self.host_lacks) & allowed)
        return replace(old, required=required, allowed=allowed, device_ns=device_ns, nodes=nodes)

    def needs_delegate(self, cluster: int) -> bool:
        return not self.host_lacks.keys().isdisjoint(self.nodes[cluster])

    def pin_error(self, problem: Problem) -> UsageError:
        if (is_refused := problem.required & ~problem.allowed).any():
            cluster = int(is_refused.argmax())
            return UsageError(
                f"{self.nodes[cluster][0]} is pinned to {self.delegate.name}, "
                f"which cannot take it: {self.reason(cluster)}"
            )
        return UsageError(
            f"the nodes pinned to {self.delegate.name} do not fit its limits on pieces"
        )

    def _summed(self, by_node: Mapping[Node, float]) -> Array:
        return np.array([sum(map(by_node.__getitem__, nodes)) for nodes in self.nodes], float)

    def _any(self, among: Iterable[Node]) -> Array:
        chosen = set(among)
        return np.array([not chosen.isdisjoint(nodes) for nodes in self.nodes], bool)
