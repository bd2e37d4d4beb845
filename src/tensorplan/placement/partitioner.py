"""From a model to a plan: asking the delegate, rewriting the model to fit, and measuring."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

from tensorplan.cost.device import Device
from tensorplan.engines.compilers import Compiler, UnavailableError
from tensorplan.errors import (
    CheckError,
    TensorplanError,
    UsageError,
    holding_warnings,
    option,
    warn,
)
from tensorplan.evaluation.verdict import NOT_WRITTEN, Verdict
from tensorplan.formats.footprint import require_weights
from tensorplan.inference import Pins
from tensorplan.inference.result import infer_for_any_size
from tensorplan.ir import Model
from tensorplan.placement.confirmation import Confirmer
from tensorplan.placement.cost_model import CostModel
from tensorplan.placement.delegate import Delegate
from tensorplan.placement.engine_refusals import backend_refusals
from tensorplan.placement.fitting import RULES, fitting_rule
from tensorplan.placement.fitting.goal import FitGoal
from tensorplan.placement.pinning import matching_pins
from tensorplan.placement.plan import PiecesCompiled, Plan, Race, Suggestion
from tensorplan.placement.planning import make_plan
from tensorplan.placement.problem_builder import PINNED, ProblemBuilder, as_loaded
from tensorplan.placement.race import raced
from tensorplan.placement.refit import Refit
from tensorplan.placement.strategies import Strategy

_MAX_FITTING_ROUNDS = 4
_MAX_NODES_TO_SUGGEST_FOR = 20_000  # as finding a suggestion takes as long as `optimize`
_SLACK = 1.05  # a rewrite that lets more nodes over may cost this much more time


@dataclass(frozen=True)
class PartitionOptions:
    """What the user asks of `partition`, whatever the model is rewritten to."""

    delegate: Delegate
    strategy: str
    pin: Mapping[str, str]
    host: Device
    device: Device | None
    is_speed_assumed: bool
    rewrite_to_fit: bool = False
    confirm: bool | None = None  # always, never, or for None if the compiler works here
    measure: bool | None = None  # always, never, or for None if both sides run here
    compiler: Compiler | None = None
    max_ram: float | None = None

    def __post_init__(self) -> None:
        name = self.delegate.name
        if self.confirm and not self.delegate.compiler:
            raise UsageError(f"{name} has no compiler that could confirm its pieces")
        if self.max_ram is not None and not (self.delegate.has_micro_host and self.confirm):
            raise UsageError(
                f"{option('max_ram')} is for an Ethos-U, and needs its compiler to be asked"
            )
        if self.measure and (self.delegate.compiler or not self.delegate.backend):
            raise UsageError(f"{name} does not run on this machine, so it cannot be measured here")


class Attempt:
    """One form of the model, with the delegate's answers about it."""

    def __init__(
        self, options: PartitionOptions, model: Model, pins: Pins, refit: Refit | None = None
    ):
        delegate, self._options, self._pins, self.refit = options.delegate, options, pins, refit
        timed = infer_for_any_size(model, pins)
        loaded = as_loaded(timed, pins)
        costs = CostModel(timed, options.host, options.device, delegate.speedup)
        costs.is_speed_assumed = options.is_speed_assumed
        pin = matching_pins(model.graph.nodes, options.pin) if refit else options.pin
        answers = backend_refusals(loaded, delegate)
        self.builder = ProblemBuilder(loaded, timed, delegate, costs, pin, answers)
        self._confirmer = Confirmer(self.builder, options.compiler) if options.compiler else None
        if self._confirmer:
            self._confirmer.ask()

    def plan(self, *, decomposes: bool, place: Strategy | None = None) -> Plan:
        """Each delegated piece is confirmed, where there is a compiler."""
        strategy, values = self._options.strategy, self._pins.values
        planned = partial(
            make_plan, self.builder, strategy, values, rewrite_to_fit=decomposes, place=place
        )
        plan = self._confirmer.confirmed(planned) if self._confirmer else planned()
        return replace(plan, steps=self.refit.summary() if self.refit else ())

    @property
    def verdict(self) -> Verdict:
        return self.refit.verdict if self.refit else NOT_WRITTEN

    def measured_plan(self, *, decomposes: bool) -> Plan:
        require_weights(self.builder.loaded.model)
        with holding_warnings():  # engines' own, which `run` gives
            return raced(
                self.builder,
                self._pins,
                lambda place: self.plan(decomposes=decomposes, place=place),
            )

    def with_firmware(self, plan: Plan) -> Plan:
        max_ram = self._options.max_ram
        is_wanted = plan.delegate.has_micro_host and (plan.is_offloaded or max_ram is not None)
        if not (self._confirmer and is_wanted and self.builder.nodes):
            return plan
        plan = self._confirmer.with_firmware(plan, max_ram)
        if max_ram is not None:
            _check_ram_is_known(plan)
        return plan

    @cached_property
    def fitted(self) -> Plan:
        return self.plan(decomposes=True)

    @property
    def refused(self) -> int:
        """How many nodes, with those inside them."""
        refusals = (f for f in self.fitted.fallbacks if f.is_refused and f.reason != PINNED)
        nodes = [node for fallback in refusals for node in fallback.nodes]
        inner = (graph for node in nodes for body in node.bodies for graph in body.walk())
        return len(nodes) + sum(len(graph.nodes) for graph in inner)

    def is_better_than(self, other: "Attempt") -> bool:
        """`all` wants nodes on the delegate at any price, and `best` only if they cost no time."""
        is_fast = self.fitted.planned_ns <= other.fitted.planned_ns * _SLACK
        takes_any = len(self.fitted.refused) < sum(len(p.nodes) for p in self.fitted.pieces)
        is_wanted = is_fast or self._options.strategy == "all"
        return self.refused < other.refused and takes_any and is_wanted


def plan_for(model: Model, pins: Pins, options: PartitionOptions) -> Plan:
    first, options, skip_reason = _asked(model, pins, options)
    chosen = _rewritten(first, pins, options) if options.rewrite_to_fit else first
    plan = chosen.fitted if options.rewrite_to_fit else _with_suggestion(first, pins, options)
    if options.measure or (options.measure is None and options.delegate.runs_here):
        try:
            plan = chosen.measured_plan(decomposes=options.rewrite_to_fit)
        except TensorplanError as error:
            if options.measure:
                raise
            chosen.builder.cost_model.is_measured = False
            plan = replace(plan, race=Race(skip_reason=str(error)))
    plan = replace(chosen.with_firmware(plan), verdict=chosen.verdict)
    return replace(plan, confirmation=PiecesCompiled(None, skip_reason)) if skip_reason else plan


def _check_ram_is_known(plan: Plan) -> None:
    """Raises an error if the arena's size is only a lower bound, and that is within the limit."""
    if (firmware := plan.firmware) is None:
        raise UsageError(f"{option('max_ram')} cannot be checked: {plan.firmware_failure}")
    if firmware.uncounted and not firmware.is_too_large:
        raise UsageError(
            f"{option('max_ram')} cannot be checked: the arena takes at least "
            f"{firmware.arena_bytes:,} bytes, and what the host's kernels of "
            f"{', '.join(firmware.uncounted)} add is unknown"
        )


def _asked(
    model: Model, pins: Pins, options: PartitionOptions
) -> tuple[Attempt, PartitionOptions, str]:
    """The model as it is; the options with the compiler that answered; or else why none did."""
    delegate, skip_reason = options.delegate, ""
    if delegate.compiler and options.confirm is False:
        skip_reason = "its compiler was not asked"
    elif delegate.compiler:
        try:
            asking = replace(options, compiler=Compiler(delegate.compiler, delegate.chip))
            return Attempt(asking, model, pins), asking, ""
        except UnavailableError as error:
            if options.confirm:
                raise
            skip_reason = str(error)
    return Attempt(options, model, pins), options, skip_reason


def _with_suggestion(first: Attempt, pins: Pins, options: PartitionOptions) -> Plan:
    """The plan without rewrites, which says what rewriting the whole model would bring."""
    plan = first.plan(decomposes=False)
    if not plan.refused or len(plan.loaded.model.graph.nodes) > _MAX_NODES_TO_SUGGEST_FOR:
        return plan
    best = _best_fit(first, pins, options)
    if best is first or not (better := best.fitted).is_offloaded:
        return plan
    pieces = sum(piece.delegated for piece in better.pieces)
    suggestion = Suggestion(list(better.rewrites), pieces, better.planned_ns, better.steps)
    return replace(plan, suggestion=suggestion)


def _rewritten(first: Attempt, pins: Pins, options: PartitionOptions) -> Attempt:
    """The form that fits best, once it has given the original's outputs."""
    best = _best_fit(first, pins, options)
    if best.refit:
        try:
            if (verified := best.refit.verified()).model is best.refit.model:
                best.refit = verified
            else:
                best = _attempt(options, verified) or first
        except CheckError as error:
            finding = str(error).splitlines()[0]
            warn(f"{option('rewrite_to_fit', True)} replaced single nodes only, as {finding}")
            return first
    return best if best.is_better_than(first) else first


def _best_fit(first: Attempt, pins: Pins, options: PartitionOptions) -> Attempt:
    """Pins, optimizes, and tries each fitting rule, keeping what lets more nodes over."""
    if not first.refused:
        return first
    start = Refit.of(first.builder.loaded, pins)
    optimized = start.optimized()
    best = _attempt(options, optimized) if optimized.steps else None
    if best is None or best.refused >= first.refused:  # the less that changes, the better
        best = _attempt(options, start) or first
    for _ in range(_MAX_FITTING_ROUNDS):
        before = best
        for name in RULES:
            if best.refit and best.refused:
                goal = FitGoal(options.delegate, best.builder.loaded, best.fitted.refused)
                changed = best.refit.after(fitting_rule(name, goal))
                tried = changed and _attempt(options, changed)
                best = tried if tried and tried.is_better_than(best) else best
        if best is before:
            break
    return best if best.is_better_than(first) else first


def _attempt(options: PartitionOptions, refit: Refit) -> Attempt | None:
    """None if what the user has pinned no longer holds, such as a node's side."""
    with suppress(UsageError), holding_warnings():  # which were given for the original
        attempt = Attempt(options, refit.model, refit.open_pins, refit)
        _ = attempt.fitted
        return attempt
    return None
