"""Judging candidates one after another, and keeping the best.

Engines run in a child process, so that one that crashes costs only its candidate. At most two
sessions are open: the leader's, and that of the candidate which is timed in turns with it.
"""

import itertools
import pickle
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf, log
from pathlib import Path
from time import monotonic

from tensorplan import formats
from tensorplan.errors import holding_warnings
from tensorplan.formats.footprint import bytes_on_disk
from tensorplan.ir import Model
from tensorplan.isolation import end_child
from tensorplan.runtime.backends import Options, RunError, Tensors
from tensorplan.runtime.distances import relative_distance
from tensorplan.runtime.isolated import IsolatedSession
from tensorplan.runtime.stopwatch import Turns
from tensorplan.tuning.accuracy import Metric, expected_bound
from tensorplan.tuning.candidates import Candidate, Goal
from tensorplan.tuning.samples import Samples

MARGIN = 1.02  # speeds that differ by less are taken to be the same
_HEAT_S, _ROUNDS = 0.4, 3
_MOST_HEATS = 5
_SHARE_FOR_A_RACE = 1 / 40  # of the search's time
_SHARE_FOR_ERRORS = 1 / 100  # of the search's time, for one candidate on one kind of sample
_FEWEST_SAMPLES, _MOST_SAMPLES = (6, 18), 64  # fitted to, and held out


class OutOfTime(Exception):
    """The search must end now if it is to end in time."""


@dataclass(frozen=True)
class Terms:
    goal: Goal
    max_error: float
    metric: Metric
    seconds: float
    threads: int | None
    backends: Sequence[str]
    show: Callable[[str, float | None], None]


class Contest:
    def __init__(self, terms: Terms, folder: Path) -> None:
        self.terms, self.limit = terms, terms.max_error
        self.candidates: list[Candidate] = []
        self.is_busy = False
        self.original_ns = 0.0
        self._folder, self._serial, self._start = folder, itertools.count(), monotonic()
        self._is_l2 = terms.metric is relative_distance
        self._longest_s = 0.0  # that a candidate has taken
        self._sessions: dict[Candidate, IsolatedSession] = {}
        self._expected: dict[int, Path] = {}  # by the sample's id; outputs may be large

    def open_with(self, original: Candidate, model: Model, samples: Samples) -> None:
        """Runs the original, on as many samples as there will be time to run candidates on."""
        self.original = self.leader = original
        session = self._sessions[original] = self.session(model, original)
        self.terms.show("running the original", 0)
        first = session(samples.fitted[0])
        start = monotonic()
        self.is_repeatable = relative_distance(first, session(samples.fitted[0])) < 1e-5
        self.run_s = monotonic() - start
        self.original_ns = self.run_s * 1e9
        affordable = int(self.terms.seconds * _SHARE_FOR_ERRORS / self.run_s)
        counts = (min(max(affordable, least), _MOST_SAMPLES) for least in _FEWEST_SAMPLES)
        self.samples = samples.at_most(*counts)
        for sample in (*self.samples.fitted, *self.samples.held_out):
            path = self._expected[id(sample)] = self._folder / f"outputs-{next(self._serial)}"
            path.write_bytes(pickle.dumps(session(sample), pickle.HIGHEST_PROTOCOL))
        original.error, original.bound, original.speedup, original.is_held_out = 0, 0, 1, True
        self.candidates.append(original)

    def expected(self, sample: Tensors) -> Tensors:
        """The original's outputs."""
        outputs: Tensors = pickle.loads(self._expected[id(sample)].read_bytes())
        return outputs

    # Time

    @property
    def spent_s(self) -> float:
        return monotonic() - self._start

    @property
    def left_s(self) -> float:
        """Less what the last race will take."""
        return self.terms.seconds - self.spent_s - self._longest_s / 2

    def announce(self, step: str, needed_s: float = 0) -> None:
        if self.left_s < needed_s:
            raise OutOfTime
        best = (
            f" (best so far: {self.leader.speedup:.2f}x)"
            if self.leader is not self.original
            else ""
        )
        self.terms.show(step + best, min(self.spent_s / self.terms.seconds, 1))

    # Files

    def saved(self, model: Model) -> tuple[Path, Model]:
        """The model's file, and the model as it reads from there, with no weights in memory."""
        path = self._folder / str(next(self._serial)) / f"model{model.dialect.suffix}"
        path.parent.mkdir()
        model.dialect.write(model, path)
        model.files.release_pages()
        with holding_warnings():
            return path, formats.load(str(path), model.signature)

    @contextmanager
    def passing(self, model: Model) -> Iterator[tuple[Path, Model]]:
        """`saved`, for a model whose file is needed afterwards only if it takes the lead."""
        path, loaded = self.saved(model)
        try:
            yield path, loaded
        finally:
            if path != self.leader.path:
                shutil.rmtree(path.parent, ignore_errors=True)

    @staticmethod
    def session(model: Model, candidate: Candidate) -> IsolatedSession:
        assert candidate.path
        engine = candidate.engine
        return IsolatedSession.of(model, candidate.path, engine.backend, Options().tuned(engine))

    def make_room(self) -> None:
        """Frees all that engines hold. The leader's session opens again for its next race."""
        end_child()

    # Judging

    def enter(self, candidate: Candidate, model: Model, *, always_timed: bool = False) -> None:
        """Measures a candidate. It takes the lead if it is better, and within the error."""
        self.announce(f"trying {candidate.form} on {candidate.engine}", self._longest_s / 2)
        start, session = monotonic(), self.session(model, candidate)
        candidate.file_bytes = bytes_on_disk(model)
        try:
            self._judge(candidate, session, always_timed)
        except RunError as error:
            candidate.failure = str(error).replace(str(candidate.path), "the model")
        if candidate is not self.leader:
            session.close()
        self.candidates.append(candidate)
        self._longest_s = max(self._longest_s, monotonic() - start)

    def is_within(self, candidate: Candidate) -> bool:
        """`limit` may be lower than what the user allows. It is for candidates that lose bits."""
        is_lossy = candidate.mixture or candidate.engine.precision
        limit = self.limit if is_lossy else self.terms.max_error
        return not candidate.failure and candidate.bound is not None and candidate.bound <= limit

    def _judge(self, candidate: Candidate, session: IsolatedSession, always_timed: bool) -> None:
        errors = self._errors(session, self.samples.fitted, is_first_look=True)
        candidate.error, candidate.bound = max(errors), self._bound(errors)
        if not (always_timed or self.is_within(candidate)):
            return
        is_close = self.is_within(candidate)
        lead, doubt = self._race(
            session, self._sessions[self.leader], _MOST_HEATS if is_close else 1
        )
        candidate.speedup = lead * (self.leader.speedup or 1)
        if not (self.is_within(candidate) and self._is_better(candidate, doubt)):
            return
        held_out = self._errors(session, self.samples.held_out)
        candidate.error, candidate.is_held_out = max(held_out), True
        candidate.bound = self._bound(errors + held_out)
        if self.is_within(candidate):
            former = self._sessions[self.leader]
            self._sessions[candidate], self.leader = session, candidate
            former.close()

    def _is_better(self, candidate: Candidate, doubt: float) -> bool:
        speedup, leader = candidate.speedup or 0, self.leader
        if self.terms.goal is Goal.SPEED:
            return speedup > max(MARGIN, 1 + doubt) * (leader.speedup or 1)
        is_smaller = (candidate.file_bytes or inf) < (leader.file_bytes or inf)
        return is_smaller and not _is_slower(speedup, doubt)

    def _errors(
        self, session: IsolatedSession, samples: Sequence[Tensors], *, is_first_look: bool = False
    ) -> list[float]:
        """It stops early where a candidate is far off or, at a first look, far within."""
        errors: list[float] = []
        for sample in samples:
            error = self.terms.metric(self.expected(sample), session(sample))
            errors.append(error if error >= 0 else inf)
            is_far_within = is_first_look and max(errors) < self.limit / 10 and self._is_l2
            if errors[1:] and (max(errors) > 2 * self.terms.max_error or is_far_within):
                break
        return errors

    def _bound(self, errors: list[float]) -> float:
        """Nothing is known of how a metric of the user's own is distributed."""
        count = len(self.samples.fitted) + len(self.samples.held_out)
        return expected_bound(errors, count) if self._is_l2 else max(errors)

    def _race(
        self,
        session: IsolatedSession,
        rival: IsolatedSession,
        heats: int,
        *,
        is_final: bool = False,
    ) -> tuple[float, float]:
        """The session's speed over the rival's, and its doubt. Heats go on until it is clear."""
        turns, end = Turns([], is_busy=False), monotonic() + self.terms.seconds * _SHARE_FOR_A_RACE
        for _ in range(heats):
            heat = session.race(rival, self.samples.fitted[0], _HEAT_S, _ROUNDS)
            turns = Turns(turns.rounds + heat.rounds, heat.is_busy)
            lead, doubt = turns.speedup(1), turns.doubt(1)
            is_decided = not is_final and abs(log(lead / MARGIN)) > 4 * doubt + 0.02
            if is_decided or doubt < 0.005 or monotonic() > end:
                break
        self.is_busy |= turns.is_busy
        if rival is self._sessions[self.original]:
            self.original_ns = turns.ns(0)
        return lead, doubt

    def confirm(self) -> None:
        """Times the leader against the original. So far its lead is a product of several races."""
        self.make_room()
        self.terms.show("timing the result against the original", 1)
        sessions, leader = self._sessions, self.leader
        speedup, doubt = self._race(
            sessions[leader], sessions[self.original], _MOST_HEATS, is_final=True
        )
        if leader is self.original:
            return
        correction = speedup / (leader.speedup or 1)
        for candidate in self.candidates[self.candidates.index(leader) :]:  # these raced it
            candidate.speedup = candidate.speedup and candidate.speedup * correction
        if speedup < 1 if self.terms.goal is Goal.SPEED else _is_slower(speedup, doubt):
            self.leader = self.original


def _is_slower(speedup: float, doubt: float) -> bool:
    return speedup * max(MARGIN, 1 + 2 * doubt) < 1
