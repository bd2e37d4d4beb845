"""Whether a candidate is within the error: first on the fitted samples, then on all the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from statistics import median

from tensorplan.engines.base import RunError
from tensorplan.engines.isolated import IsolatedSession
from tensorplan.engines.registry import find_engine
from tensorplan.evaluation.arrays import shapes_of
from tensorplan.evaluation.bounds import distance_bound, error_bound
from tensorplan.evaluation.metrics import ROUNDING, Error, largest_error
from tensorplan.evaluation.near_ties import distance_at_a_tie
from tensorplan.evaluation.probes import takes
from tensorplan.evaluation.reference import Sample
from tensorplan.evaluation.scoring import Observation, share_of_allowance
from tensorplan.evaluation.traffic import size_of
from tensorplan.evaluation.verdict import Verdict
from tensorplan.ir import Model
from tensorplan.isolation import CrashError
from tensorplan.tuning.baseline import Baseline
from tensorplan.tuning.candidates import Candidate
from tensorplan.tuning.clock import Clock

_FAR_OVER, _FAR_WITHIN = 2, 1 / 10  # times the limit; two such samples are enough for a first look
_MOST_OVERTIME = 1.05  # times the search's seconds, past which a long check is given up
_TINY = 1e-30
_PROBE_SLACK = 3  # beside a metric: how much further off than the samples a probe may be
_BETWEEN_CHECKS = 24  # held-out samples, after which a target may be plainly kept or missed
_MOST_SHOWN, _MOST_SHOWN_ELEMENTS = 48, 2**24  # behind task metrics that are only shown


@dataclass
class _Measured:
    """A candidate on some samples."""

    errors: list[Error] = field(default_factory=list)  # by the user's metric, or else by distance
    distances: list[Error] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)  # where there are targets
    unjudged: list[Error] = field(default_factory=list)  # of outputs that no target covers


class Judge:
    """With targets for task metrics, `limit` is about the distance at which one is missed, and a
    candidate's `bound` is the share of that which it uses. So a search sees only distances."""

    def __init__(self, baseline: Baseline, max_error: float, clock: Clock) -> None:
        self._clock, self._count = clock, len(baseline.fitted) + len(baseline.held_out)
        self._baseline, self._checker, self._scorer = baseline, baseline.checker, baseline.scorer
        self._asked_error, self._has_targets = max_error, bool(self._scorer.judged_outputs)
        self.max_error = min(max_error, max(self._scorer.allowed_distance, 2 * ROUNDING))
        self._is_by_distance = not (self._checker.metric or self._has_targets)
        # For candidates that lose bits. It may be lower than what the user allows.
        self.limit = min(self.max_error, max(baseline.informative_error, ROUNDING))
        if not self._is_by_distance and baseline.informative_error > ROUNDING:
            self.limit = self.max_error  # which is not in the units of a distance
        self._fitted: dict[Candidate, list[Error]] = {}
        self._at_a_tie: dict[Candidate, float] = {}  # the largest of any sample so far
        self._checked: dict[Candidate, list[Sample]] = {}

    @property
    def allows_loss(self) -> bool:
        is_informed = self._baseline.informative_error > ROUNDING
        return is_informed and (self.limit > ROUNDING or bool(self._checker.metric))

    def is_within(self, candidate: Candidate) -> bool:
        if candidate.failure or candidate.rejection or candidate.bound is None:
            return False
        return candidate.bound <= (self.limit if candidate.is_lossy else self.max_error)

    def look_at(self, candidate: Candidate, session: IsolatedSession) -> None:
        """Measures the error on the fitted samples, or on enough of them."""
        measured = _Measured()
        errors = self._fitted[candidate] = measured.errors
        for sample in self._baseline.fitted:
            self._measure(candidate, session, sample, measured)
            if errors[1:] and (self._is_far_within(errors) or self._is_far_over(errors)):
                break
        candidate.error, candidate.samples = largest_error(errors)[0], len(errors)
        candidate.bound = self._bound(candidate, errors, measured, is_first_look=True)

    def validate(self, candidate: Candidate, session: IsolatedSession, model: Model) -> None:
        """Measures it on the held-out samples, and on each probe that its engine would be given."""
        samples, measured = self._baseline.held_out, _Measured()
        errors = measured.errors
        for sample in samples:
            self._measure(candidate, session, sample, measured)
            if errors[1:] and (self._is_far_over(errors) or self._is_decided(measured)):
                break
            if self._has_targets and self._clock.spent_s > self._clock.seconds * _MOST_OVERTIME:
                candidate.rejection = "the time ran out while it was being checked"
                break
        candidate.error, candidate.samples = largest_error(errors)[0], len(errors)
        candidate.bound = self._bound(candidate, self._fitted[candidate] + errors, measured)
        self._checked[candidate] = [*samples[: len(errors)]]
        inputs = {value.name: value.open_type for value in model.graph.inputs}
        is_unsafe = find_engine(str(candidate.engine.backend)).guard(model)
        for probe in self._baseline.probes:
            is_its_own = takes(inputs, probe.feeds) and not (is_unsafe and is_unsafe(probe.feeds))
            if self.is_within(candidate) and is_its_own:
                self._probe(candidate, session, probe, measured.distances)
        candidate.is_held_out = True

    def score(self, candidate: Candidate, run: IsolatedSession | None) -> None:
        """Gives the chosen candidate its task metrics, if it has none. None is the original."""
        if (samples := self._baseline.held_out) and not candidate.scores:
            affordable = _MOST_SHOWN_ELEMENTS // max(size_of(samples[0].expected), 1)
            observations = [
                self._scorer.observe(feeds, expected, run(feeds) if run else expected)
                for feeds, expected, *_ in samples[: min(max(affordable, 1), _MOST_SHOWN)]
            ]
            candidate.scores = self._scorer.scores(observations)

    def verdict(self, candidate: Candidate) -> Verdict:
        """On a candidate that was chosen."""
        baseline, backend = self._baseline, self._checker.reference.config.backend
        if not baseline.is_repeatable:
            reason = "the model gives other outputs each time, so it was left as it is"
            return Verdict("skipped", reason, backend)
        samples = self._checked.get(candidate, baseline.held_out)
        shapes = [shapes_of(sample.feeds) for sample in samples]
        limit: float | None = self.limit if candidate.is_lossy else self.max_error
        if self._has_targets:
            shapes = list({repr(each): each for each in shapes}.values())
            limit = self._asked_error if self._asked_error < inf else None
        return Verdict("passed", None, backend, candidate.error, limit, shapes)

    def _is_far_within(self, errors: Sequence[Error]) -> bool:
        """A few errors that differ give a wide margin, which more samples would narrow."""
        near = ROUNDING if self._has_targets else self.limit * _FAR_WITHIN
        if largest_error(errors)[0] >= near or self._checker.metric:
            return False
        distances = [error.distance for error in errors]
        return distance_bound(distances, self._count) <= self.limit

    def _is_far_over(self, errors: Sequence[Error]) -> bool:
        return largest_error(errors)[0] > _FAR_OVER * self._asked_error

    def _is_decided(self, measured: _Measured) -> bool:
        """Whether nothing but rounding differs, or more samples would hardly save a target."""
        if not self._has_targets or len(measured.observations) % _BETWEEN_CHECKS:
            return False
        if all(each.is_same for each in measured.observations):
            return True
        if max(self._best_case_shares(measured)) > 1:
            return True
        scores = (
            [] if self._baseline.is_hardest_first else self._scorer.scores(measured.observations)
        )
        return any(share_of_allowance(score, is_first_look=True) > 1 for score in scores)

    def _best_case_shares(self, measured: _Measured) -> list[float]:
        """If the held-out samples that are left were to show no error."""
        seen = measured.observations
        scores = self._scorer.scores([*seen, *self._baseline.flawless[len(seen) :]])
        return [share_of_allowance(score) for score in scores]

    def _probe(
        self, candidate: Candidate, session: IsolatedSession, probe: Sample, usual: Sequence[Error]
    ) -> None:
        """A metric may suit only real samples. Beside one, a probe is held to the distance
        that those had."""
        shapes = shapes_of(probe.feeds)
        where = "at " + ", ".join(f"{name} {shape}" for name, shape in list(shapes.items())[:2])
        try:
            found = session(probe.feeds)
        except RunError as refusal:
            is_empty = any(0 in shape for shape in shapes.values())
            # An engine may refuse an empty input, but may not crash on it.
            if not is_empty or isinstance(refusal.__cause__, CrashError):
                candidate.rejection = f"it fails {where}"
            return
        self._checked[candidate].append(probe)
        self._check_elements(candidate, probe, found)
        measured = self._checker.distance(probe, found)
        # A few ids may all change by chance, so they count together with the samples'.
        error = largest_error([*(each._replace(distance=0) for each in usual), measured])[0]
        if self._is_by_distance:
            candidate.bound = max(candidate.bound or 0, error)
        elif error > _PROBE_SLACK * largest_error(usual)[0] + ROUNDING:
            candidate.rejection = f"it is far further off {where}"
        if error == inf and largest_error(usual)[0] < inf:
            candidate.rejection = f"its outputs are unlike the original's {where}"

    def _measure(
        self, candidate: Candidate, session: IsolatedSession, sample: Sample, measured: _Measured
    ) -> None:
        found, checker = session(sample.feeds), self._checker
        sample = sample._replace(expected=dict(sample.expected))
        self._check_elements(candidate, sample, found)
        measured.distances.append(distance := checker.distance(sample, found))
        measured.errors.append(checker.error(sample, found) if checker.metric else distance)
        if candidate.is_lossy:
            at_a_tie = distance_at_a_tie(self._baseline.probabilities, sample.expected, found)
            self._at_a_tie[candidate] = max(self._at_a_tie.get(candidate, 0), at_a_tie)
        if self._has_targets:
            judged = self._scorer.judged_outputs
            others = {name: y for name, y in sample.expected.items() if name not in judged}
            measured.unjudged.append(checker.distance(sample._replace(expected=others), found))
            measured.observations.append(self._scorer.observe(sample.feeds, sample.expected, found))

    def _check_elements(
        self, candidate: Candidate, sample: Sample, found: Mapping[str, object]
    ) -> None:
        """Where only rounding is allowed, `optimize`'s check must pass too."""
        for gap in self._checker.differences(sample, found) if self._checker.is_exact else ():
            if gap.is_mismatch:
                candidate.rejection = str(gap)

    def _bound(
        self,
        candidate: Candidate,
        errors: Sequence[Error],
        measured: _Measured,
        *,
        is_first_look: bool = False,
    ) -> float:
        if not self._has_targets:
            return self._error_bound(candidate, errors)
        candidate.scores = self._scorer.scores(measured.observations)
        if all(each.is_same for each in measured.observations) and not self._checker.metric:
            return largest_error(errors)[0]
        shares = [share_of_allowance(score, is_first_look=True) for score in candidate.scores]
        if not is_first_look:
            is_fair = not self._baseline.is_hardest_first
            shares = [*(shares if is_fair else ()), *self._best_case_shares(measured)]
        if self._asked_error < inf:
            shares.append(self._error_bound(candidate, errors) / max(self._asked_error, _TINY))
        # Samples that all have one answer would pass a model that always gives it.
        usual = median(error.distance for error in measured.distances)
        if usual < inf and usual > self._baseline.informative_error:
            shares.append(usual / max(self._baseline.informative_error, ROUNDING))
        return max(self.limit * max(shares), largest_error(measured.unjudged)[0])

    def _error_bound(self, candidate: Candidate, errors: Sequence[Error]) -> float:
        """Nothing is known of how a user's metric is distributed, so that gets no margin."""
        baseline, measured = self._baseline, largest_error(errors)[0]
        if self._checker.metric:
            return measured
        by_chance = baseline.rounded_outputs if candidate.is_lossy else frozenset()
        uncertain = [
            error._replace(changed={k: v for k, v in error.changed.items() if k in by_chance})
            for error in errors
        ]
        bound = error_bound(uncertain, self._count)
        return max(measured, bound, self._at_a_tie.get(candidate, 0))
