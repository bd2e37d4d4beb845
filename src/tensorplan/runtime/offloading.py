"""From a model to a plan: asking the delegate's engine or compiler, and rewriting the model to fit."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from tensorplan.cost.device import Device
from tensorplan.errors import CheckError, UsageError, holding_warnings, option, warn
from tensorplan.inference import Pins
from tensorplan.inference.result import infer_for_any_size
from tensorplan.ir import Model
from tensorplan.placement.cost_model import CostModel
from tensorplan.placement.delegate import Delegate
from tensorplan.placement.fitting import RULES, fitting_rule
from tensorplan.placement.fitting.goal import Goal
from tensorplan.placement.pinning import matching_pins
from tensorplan.placement.plan import Confirmation, Plan, Suggestion
from tensorplan.placement.planning import make_plan
from tensorplan.placement.problem_builder import PINNED, ProblemBuilder, as_loaded
from tensorplan.runtime.asking import backend_refusals
from tensorplan.runtime.compilers import Compiler, UnavailableError
from tensorplan.runtime.confirming import Confirmer
from tensorplan.runtime.refitting import Refit

_MAX_FITTING_ROUNDS = 4
_MAX_NODES_TO_SUGGEST_FOR = 20_000  # as finding a suggestion takes as long as `optimize`
_SLACK = 1.05  # a rewrite that lets more nodes over may cost this much more time


@dataclass(frozen=True)
class Request:
    """What the user asks of `partition`, whatever the model is rewritten to."""

    delegate: Delegate
    strategy: str
    pin: Mapping[str, str]
    host: Device
    device: Device | None
    is_speed_assumed: bool
    compiler: Compiler | None = None


class Attempt:
    """One form of the model, with the delegate's answers about it."""

    def __init__(self, request: Request, model: Model, pins: Pins, refit: Refit | None = None):
        delegate, self._request, self._pins, self.refit = request.delegate, request, pins, refit
        timed = infer_for_any_size(model, pins)
        loaded = as_loaded(timed, pins)
        costs = CostModel(timed, request.host, request.device, delegate.speedup)
        costs.is_speed_assumed = request.is_speed_assumed
        pin = matching_pins(model.graph.nodes, request.pin) if refit else request.pin
        answers = backend_refusals(loaded, delegate)
        self.builder = ProblemBuilder(loaded, timed, delegate, costs, pin, answers)
        self._confirmer = request.compiler and Confirmer(self.builder, request.compiler)
        if self._confirmer:
            self._confirmer.ask()

    def plan(self, *, decomposes: bool) -> Plan:
        """Each delegated piece is confirmed, where there is a compiler."""

        def planned() -> Plan:
            strategy, values = self._request.strategy, self._pins.values
            return make_plan(self.builder, strategy, values, rewrite_to_fit=decomposes)

        plan = self._confirmer.confirmed(planned) if self._confirmer else planned()
        return replace(plan, steps=self.refit.summary() if self.refit else ())

    @cached_property
    def fitted(self) -> Plan:
        return self.plan(decomposes=True)

    @property
    def refused(self) -> int:
        fallbacks = self.fitted.fallbacks
        return sum(len(f.nodes) for f in fallbacks if f.is_refused and f.reason != PINNED)

    def is_better_than(self, other: "Attempt") -> bool:
        """`all` wants nodes on the delegate at any price, and `best` only if they cost no time."""
        is_fast = self.fitted.planned_ns <= other.fitted.planned_ns * _SLACK
        takes_any = self.refused < sum(len(piece.nodes) for piece in self.fitted.pieces)
        is_wanted = is_fast or self._request.strategy == "all"
        return self.refused < other.refused and takes_any and is_wanted


def plan_for(
    model: Model, pins: Pins, request: Request, *, rewrite_to_fit: bool, confirm: bool | None
) -> Plan:
    """`confirm` asks the delegate's compiler: always, never, or for None if it works here."""
    delegate, skip_reason = request.delegate, ""
    if confirm and not delegate.compiler:
        raise UsageError(f"{delegate.name} has no compiler that could confirm its pieces")
    try:
        if delegate.compiler and confirm is not False:
            request = replace(request, compiler=Compiler(delegate.compiler, delegate.chip))
        first = Attempt(request, model, pins)
    except UnavailableError as error:
        if confirm:
            raise
        request, skip_reason = replace(request, compiler=None), str(error)
        first = Attempt(request, model, pins)
    plan = _rewritten(first, pins, request) if rewrite_to_fit else _as_it_is(first, pins, request)
    if delegate.compiler and not request.compiler:
        plan = replace(plan, confirmation=Confirmation(None, skip_reason or "it was not asked"))
    return plan


def _as_it_is(first: Attempt, pins: Pins, request: Request) -> Plan:
    """With a suggestion, if rewriting the whole model would do more than single nodes' equivalents."""
    plan = first.plan(decomposes=False)
    if not plan.refused or len(plan.loaded.model.graph.nodes) > _MAX_NODES_TO_SUGGEST_FOR:
        return plan
    if (best := _best_fit(first, pins, request)) is first:
        return plan
    better = best.fitted
    pieces = sum(piece.delegated for piece in better.pieces)
    return replace(
        plan, suggestion=Suggestion(list(better.rewrites), pieces, better.planned_ns, better.steps)
    )


def _rewritten(first: Attempt, pins: Pins, request: Request) -> Plan:
    best = _best_fit(first, pins, request)
    if best.refit:
        try:
            if (verified := best.refit.verified()) is not best.refit:
                best = _attempt(request, verified) or first
        except CheckError as error:
            finding = str(error).splitlines()[0]
            warn(f"{option('rewrite_to_fit', True)} replaced single nodes only, as {finding}")
            best = first
    return best.fitted if best.is_better_than(first) else first.fitted


def _best_fit(first: Attempt, pins: Pins, request: Request) -> Attempt:
    """Pins and optimizes, then tries each fitting rule for as long as one lets more nodes over."""
    if not first.refused:
        return first
    start = Refit.of(first.builder.loaded, pins)
    best = _attempt(request, start.optimized())
    if best is None or best.refused > first.refused:
        best = _attempt(request, start) or first
    for _ in range(_MAX_FITTING_ROUNDS):
        before = best
        for name in RULES:
            if best.refit and best.refused:
                goal = Goal(request.delegate, best.builder.loaded, best.fitted.refused)
                changed = best.refit.after(fitting_rule(name, goal))
                tried = changed and _attempt(request, changed)
                best = tried if tried and tried.is_better_than(best) else best
        if best is before:
            break
    return best if best.is_better_than(first) else first


def _attempt(request: Request, refit: Refit) -> Attempt | None:
    """None if what the user has pinned no longer holds, such as a node's side."""
    with suppress(UsageError), holding_warnings():  # which were given for the original
        attempt = Attempt(request, refit.model, refit.open_pins, refit)
        _ = attempt.fitted
        return attempt
    return None
