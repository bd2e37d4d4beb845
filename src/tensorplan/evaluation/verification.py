"""Checking a model against its original's outputs, and finding the rewrite that broke it."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import isfinite
from typing import NamedTuple

import numpy as np

from tensorplan.engines.base import RunError, Tensors
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.sessions import opened
from tensorplan.errors import CheckError, option
from tensorplan.evaluation.arrays import shapes_of
from tensorplan.evaluation.differences import Difference, Tolerance, differences
from tensorplan.evaluation.half_precision import as_on_gpu, needs_emulation
from tensorplan.evaluation.metrics import (
    FEW_ELEMENTS,
    ROUNDING,
    Error,
    ErrorMeter,
    Metric,
    arrays_in,
    largest_error,
)
from tensorplan.evaluation.reference import Reference, Sample, outputs_of
from tensorplan.evaluation.samples import FEW, shifted
from tensorplan.evaluation.scoring import Score, Scorer
from tensorplan.evaluation.tolerances import is_past_noise_limit, nudged, tolerances_of, with_noise
from tensorplan.evaluation.verdict import Verdict
from tensorplan.ir import Model
from tensorplan.rewrite import Rewritten
from tensorplan.rewrite.rule import Rounding

_MOST_NUDGED = 16  # samples
_SHIFTS = (0.2, 0.4, 0.6, 0.8)


class Checker:
    """The one judge of whether outputs are the original's.

    Without a `max_error`, each element must be the same but for rounding. With one, the error of
    `evaluation.metrics`, or that of `metric`, must be within it. `float_step` is that of the engine
    which ran the other model.
    """

    def __init__(
        self,
        original: Model,
        reference: Reference,
        max_error: float | None = None,
        metric: Metric | None = None,
        float_step: float = 0,
    ) -> None:
        self.reference, self.max_error, self.metric = reference, max_error, metric
        self.allows_noise = True  # for a model that amplifies rounding
        self._original, self._float_step = original, float_step

    @property
    def is_exact(self) -> bool:
        """Whether nothing but rounding is allowed."""
        return not self.metric and (self.max_error is None or self.max_error <= ROUNDING)

    def check(self, model: Model) -> Verdict:
        """Runs a model as the original was run."""
        if self.reference.skip_reason:
            return self.verdict([])
        try:
            return self.verdict(outputs_of(model, self.reference))
        except RunError as error:
            if lacking := self.reference.lacking_ops:  # whose results' types are only guessed
                reason = f"it does not run here without {', '.join(sorted(lacking))}: {error}"
                return Verdict("skipped", reason, self.reference.config.backend)
            return Verdict(
                "failed", f"it does not run here: {error}", self.reference.config.backend
            )

    def verdict(self, outputs: Iterable[Tensors]) -> Verdict:
        """`outputs` has another model's, for each of the reference's samples."""
        return self.verdict_on(self.mismatches(outputs))

    def verdict_on(self, found: Sequence[Difference]) -> Verdict:
        reference = self.reference
        if reference.skip_reason:
            return Verdict("skipped", reference.skip_reason, reference.config.backend)
        worst = max(found, key=lambda gap: gap.severity, default=Difference("", 0, 0))
        return Verdict(
            "failed" if worst.is_mismatch else "passed",
            str(worst) if worst.is_mismatch else None,
            reference.config.backend,
            worst.error,
            worst.tolerance,
            [shapes_of(sample.feeds) for sample in reference.samples],
            reference.unchecked(),
        )

    def mismatches(self, outputs: Iterable[Tensors]) -> list[Difference]:
        """Each output's difference, whether or not it is past its tolerance."""
        gaps, errors = list[Difference](), list[Error]()
        for sample, found in zip(self.reference.samples, outputs, strict=True):
            if self.is_exact:
                gaps += self.differences(sample, found)
            if self.max_error is not None:
                errors.append(self.error(sample, found))
        if self.max_error is None or any(gap.is_mismatch for gap in gaps):
            return gaps
        error, output = largest_error(errors)
        cause = f"is off by {error:.2g}, where {self.max_error:.2g} is allowed"
        return [Difference(output, error, self.max_error, cause)]

    def scores(self, keep: Mapping[str, float], outputs: Sequence[Tensors]) -> list[Score]:
        """The task metrics on these samples, if any has a target."""
        if not keep:
            return []
        samples = self.reference.samples
        scorer = Scorer(self._original, samples[0].feeds, samples[0].expected, keep)
        pairs = zip(samples, outputs, strict=True)
        return scorer.scores([scorer.observe(s.feeds, s.expected, y) for s, y in pairs])

    def differences(self, sample: Sample, found: Tensors) -> list[Difference]:
        """Element by element."""
        gaps = differences(sample.expected, found, self._plain)
        if self.allows_noise and any(gap.is_mismatch for gap in gaps):
            return differences(sample.expected, found, with_noise(self._plain, self._movements))
        return gaps

    def error(self, sample: Sample, found: Tensors) -> Error:
        if self.metric:
            return Error(
                value
                if (value := self.metric(dict(sample.expected), found, sample.feeds)) >= 0
                else np.inf
            )
        return self.distance(sample, found)

    def distance(self, sample: Sample, found: Tensors) -> Error:
        feeds, expected, rows, is_artificial = sample
        return self.meter.error(feeds, expected, found, rows=rows, is_artificial=is_artificial)

    @cached_property
    def meter(self) -> ErrorMeter:
        meter = ErrorMeter(self._original)
        for sample in self.reference.samples:
            if not sample.is_artificial and sample.rows == 1:
                meter.learn(sample.feeds, sample.expected)
        return meter

    @property
    def is_chaotic(self) -> bool:
        """Whether the original turns a change in the last bit into other outputs altogether."""
        return any(map(is_past_noise_limit, self._movements))

    def allow_own_spread(self) -> None:
        """Allows an output twice what the original moves it by itself, past the usual limit.

        It is for another engine, which cannot repeat the roundings of a model that amplifies them.
        """
        for moved in filter(is_past_noise_limit, self._movements):
            if isfinite(moved.error):
                own = self._plain.get(moved.output, Tolerance())
                self._plain[moved.output] = own._replace(noise=max(own.noise, 2 * moved.error))

    @cached_property
    def _plain(self) -> dict[str, Tolerance]:
        own = tolerances_of(self.reference.as_run(self._original)).items()
        found = {name: t._replace(step=max(t.step, self._float_step)) for name, t in own}
        keys = self.reference.output_names(self._original)
        return {key: found[name] for key, name in keys.items() if name in found}

    @cached_property
    def _movements(self) -> list[Difference]:
        """How the original's own outputs move when nothing but rounding changes."""
        reference = self.reference
        samples = [s._replace(feeds=nudged(s.feeds)) for s in reference.samples[:_MOST_NUDGED]]
        # The engine's rewrites may not hold at odd sizes, and some ops run only with them.
        for optimize in (not reference.config.optimize, reference.config.optimize):
            config = replace(reference.config, optimize=optimize)
            moved = outputs_of(self._original, reference._replace(samples=samples, config=config))
            with suppress(RunError):
                pairs = zip(samples, moved, strict=True)
                return [gap for s, y in pairs for gap in differences(s.expected, y, self._plain)]
        return []


def missed(scores: Iterable[Score]) -> list[Difference]:
    return [
        Difference(score.output, np.inf, 0, f"has {score}, where {score.target} is the target")
        for score in scores
        if score.status == "missed"
    ]


def checker_for(
    original: Model,
    samples: Sequence[Tensors],
    take: int | None,
    max_error: float | None,
    metric: Metric | None,
    float_step: float,
) -> Checker:
    """Holds outputs to the original's on these samples, as its own runtime runs it by default."""
    names = {value.name for value in original.graph.inputs}
    own = [{name: x for name, x in feeds.items() if name in names} for feeds in samples]
    config = EngineConfig(take=take)
    with opened(
        as_on_gpu(original) if needs_emulation(original, config) else original, config
    ) as session:
        expected = [Sample(feeds, session(feeds)) for feeds in own]
        reference = Reference(session.config, expected, fixes_draws=False)
        checker = Checker(original, reference, max_error, metric, float_step)
        is_small = any(y.size <= FEW_ELEMENTS for y in arrays_in(expected[0].expected))
        # A few samples do not show how large a lone logit usually is. Shuffled copies do.
        for share in _SHIFTS if is_small and len(own) < FEW and not checker.is_exact else ():
            with suppress(RunError):
                checker.meter.learn(feeds := shifted(own[0], share, shortest=2), session(feeds))
    return checker


def check_bits(model: Model, reference: Reference) -> Verdict:
    """The verdict on a model that must give the very same bits as the original."""
    checker = Checker(model, reference)
    if reference.skip_reason:
        return checker.verdict([])
    pairs = zip(reference.samples, outputs_of(model, reference), strict=True)
    return checker.verdict_on(
        [
            Difference(
                name, float(not np.array_equal(x, found[name], x.dtype.kind == "f")), 0, "differs"
            )
            for sample, found in pairs
            for name, x in sample.expected.items()
        ]
    )


class Verified(NamedTuple):
    result: Rewritten
    verdict: Verdict
    rounding: Rounding  # the most that its rules were allowed


def verified(
    original: Model,
    reference: Reference,
    result: Rewritten,
    rewrite: Callable[[Rounding, int | None], Rewritten],
    locate: Callable[[Model], str | None] = lambda _: None,
) -> Verified:
    """A result that has not failed its check, or CheckError with the step to blame.

    Some models turn a change in the last bit into other outputs altogether. No tolerance can tell
    that from a wrong rule, so such a model is rewritten again by the rules that round as it does.
    `rewrite` takes the rounding to allow, and a number of steps to stop after. `locate` says
    where in a wrong model the mismatch begins.
    """
    checker, rounding = Checker(original, reference), Rounding.OF_RUNS
    verdict = checker.check(result.model)
    while verdict.status == "failed" and rounding and checker.is_chaotic:
        result, checker.allows_noise = rewrite(rounding := Rounding(rounding - 1), None), False
        verdict = checker.check(result.model)
    if verdict.status != "failed":
        return Verified(result, verdict, rounding)
    checker.allows_noise = True

    def is_broken(steps: int) -> bool:
        return checker.check(rewrite(rounding, steps).model).status == "failed"

    if first := bisect_left(range(len(result.steps)), True, key=is_broken):
        step = result.steps[first - 1]
        cure = option("skip", step.rule)
        blame = f"The first rewrite that breaks it is {step}; {cure} leaves it out."
    else:
        blame = "That is so before any rule has run, so the pins or the opset are the cause."
    summary = f"the optimized model is not the same, so it was not kept: {verdict.reason}"
    raise CheckError("\n".join(filter(None, [summary, blame, locate(result.model)])))
