"""From a model and a delegate to a placement problem, with the reason for each refusal."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import inf

import numpy as np

from tensorplan.errors import UsageError, holding_warnings
from tensorplan.inference import Inference, Pins, infer
from tensorplan.inference.assumptions import Assumption, Assumptions
from tensorplan.ir import Array, Node
from tensorplan.ir.dims import identifier
from tensorplan.placement.delegate import Delegate
from tensorplan.placement.fitting import Fit, Fitter
from tensorplan.placement.pinning import DELEGATE, HOST, pinned_sides
from tensorplan.placement.problem import Ends, Problem
from tensorplan.placement.steps import dataflow_of
from tensorplan.placement.support import Support
from tensorplan.placement.timing import Clock
from tensorplan.placement.weights import Weights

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


class Survey:
    def __init__(
        self,
        loaded: Inference,
        timed: Inference,
        delegate: Delegate,
        clock: Clock,
        pin: Mapping[str, str],
        answers: Mapping[Node, str],
    ) -> None:
        """`answers` are the refusals of a backend that was asked."""
        self.loaded, self.timed, self.delegate, self.clock = loaded, timed, delegate, clock
        model = loaded.model
        self.weights = Weights(loaded.root, delegate.is_folded)
        self.flow, self.values = dataflow_of(loaded.root, self.weights)
        self.nodes = [[model.graph.nodes[at] for at in step.nodes] for step in self.flow.steps]
        self.fitter = Fitter(loaded, self.weights, delegate)
        self.bytes = np.array([clock.bytes_of(timed.root.facts[v]) for v in self.values], float)
        self.host_ns, device_ns = clock.both_ns(timed)

        sides = pinned_sides(model.graph.nodes, pin)
        support = Support(delegate, model.dialect, self.weights.constants.__contains__)
        unfit = {
            n: why for ns in self.nodes for n in ns if (why := support.refusal(n, loaded.root))
        }
        self.reasons = {**answers, **unfit} | {n: PINNED for n in sides if sides[n] == HOST}
        self._fittable = {node for node in unfit if node not in answers and sides.get(node) != HOST}

        limits, weight_bytes = delegate.limits, np.zeros(len(self.nodes))
        if limits.max_weight_bytes < inf:
            weight_bytes = self._summed({n: self.weights.stored_bytes(n) for n in self.host_ns})
        sizes = np.array([len(nodes) for nodes in self.nodes], int)
        for step in np.flatnonzero(
            (sizes > limits.max_nodes) | (weight_bytes > limits.max_weight_bytes)
        ):
            self.reasons |= dict.fromkeys(self.nodes[step], _TOO_LARGE)
            self._fittable.difference_update(self.nodes[step])
        self.problem = Problem(
            self.flow,
            Ends.of(self.flow),
            host_ns=self._summed(self.host_ns),
            device_ns=self._summed(device_ns),
            transfer_ns=self.bytes / delegate.link_gb_per_s,
            call_ns=delegate.call_us * 1000,
            allowed=~self._any(self.reasons),
            required=self._any(node for node, side in sides.items() if side == DELEGATE),
            nodes=sizes,
            weight_bytes=weight_bytes,
            limits=limits,
        )

    def reason(self, step: int) -> str:
        """Why a step is not allowed. For one of many nodes, the first of their reasons."""
        return next(self.reasons[node] for node in self.nodes[step] if node in self.reasons)

    def fits(self) -> dict[int, Fit]:
        """The refused steps that rewriting would let the delegate take."""
        found = (
            (step, self.fitter.fit(nodes[0], self.timed.root.facts, self.clock))
            for step, nodes in enumerate(self.nodes)
            if len(nodes) == 1 and nodes[0] in self._fittable
        )
        most = self.delegate.limits.max_nodes
        return {step: fit for step, fit in found if fit and len(fit.ops) <= most}

    def fitted(self, fits: Mapping[int, Fit]) -> Problem:
        """The problem in which those steps may be delegated, each at its replacement's cost."""
        old, steps = self.problem, list(fits)
        allowed, device_ns, nodes = old.allowed.copy(), old.device_ns.copy(), old.nodes.copy()
        allowed[steps] = True
        device_ns[steps] = [fit.device_ns for fit in fits.values()]
        nodes[steps] = [len(fit.ops) for fit in fits.values()]
        return replace(old, allowed=allowed, device_ns=device_ns, nodes=nodes)

    def pin_error(self, problem: Problem) -> UsageError:
        if (is_refused := problem.required & ~problem.allowed).any():
            step = int(is_refused.argmax())
            return UsageError(
                f"{self.nodes[step][0]} is pinned to {self.delegate.name}, "
                f"which cannot take it: {self.reason(step)}"
            )
        return UsageError(
            f"the nodes pinned to {self.delegate.name} do not fit its limits on pieces"
        )

    def _summed(self, by_node: Mapping[Node, float]) -> Array:
        return np.array([sum(map(by_node.__getitem__, nodes)) for nodes in self.nodes], float)

    def _any(self, among: Iterable[Node]) -> Array:
        chosen = set(among)
        return np.array([not chosen.isdisjoint(nodes) for nodes in self.nodes], bool)
