"""Judging and timing candidates one after another, and keeping the best.

Engines run in a child process, so that one that crashes costs only its candidate. Each candidate
takes turns with the original, so all speeds are on one scale.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from math import inf, log
from pathlib import Path
from time import perf_counter

from tensorplan import formats
from tensorplan.comparison.locating import where_they_part
from tensorplan.engines.base import RunError
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.isolated import IsolatedSession
from tensorplan.errors import CheckError, holding_warnings
from tensorplan.evaluation.samples import Samples
from tensorplan.evaluation.traffic import LoadTest
from tensorplan.formats.footprint import bytes_on_disk
from tensorplan.formats.scratch import write_into
from tensorplan.ir import Model
from tensorplan.isolation import end_child
from tensorplan.scratch import discard
from tensorplan.tuning.baseline import baseline_of
from tensorplan.tuning.candidates import Candidate, Goal, SearchOptions
from tensorplan.tuning.clock import Clock
from tensorplan.tuning.judge import Judge
from tensorplan.tuning.timing import measure_load, time_sessions

ORIGINAL = "as given"
MARGIN = 1.02  # speeds that differ by less are taken to be the same
_MOST_BATCHES = 5  # of rounds
_SHARE_FOR_A_TIMING = 1 / 40  # of the search's time
_CLOSE = 1.1  # a runner-up this close is timed again beside the leader
_MOST_FINALS = 2
_KEPT_SHARE = 0.7  # of the leader's speed, below which a candidate's file is deleted


class Leaderboard:
    def __init__(
        self,
        model: Model,
        engine: EngineConfig,
        samples: Samples,
        options: SearchOptions,
        folder: Path,
    ) -> None:
        """Runs the original. `engine` is where it is timed, and `folder` gets candidates' files."""
        self.options, self.clock, self._folder = options, Clock(options), folder
        self._serial = itertools.count()
        self._sessions: dict[Candidate, IsolatedSession] = {}
        path, self.model = self.saved(model)
        on_cpu = replace(engine, backend=None, device=None)
        session = IsolatedSession.of(self.model, path, on_cpu)
        self.baseline = baseline_of(self.model, session, samples, options, self.clock, folder)
        self.judge = Judge(self.baseline, options.max_error, self.clock)
        self.original_ns, self.is_busy = self.baseline.run_s * 1e9, False
        self.original = self.leader = Candidate(ORIGINAL, engine, path=path, speedup=1)
        self.candidates = [self.original]
        self.loads: dict[Candidate, LoadTest] = {}  # the original's and the leader's, under clients
        self._register(self.original, self.model)
        if engine.device:
            session.close()
            self._judge_original()
        else:
            self._sessions[self.original] = session
            self.original.error, self.original.bound, self.original.is_held_out = 0, 0, True
            self.original.samples = len(self.baseline.held_out)

    def _judge_original(self) -> None:
        """On another device it is a candidate like any other, but one that must pass."""
        original = self.original
        self.judge.look_at(original, self._sessions[original])
        if self.baseline.is_complete:
            self._validate(original)
        if self.baseline.is_repeatable and not self.judge.is_within(original):
            fault = (
                original.failure
                or original.rejection
                or f"it needs an error of {original.bound:.2g}"
            )
            message = f"the model as it is does not pass on {original.engine}: {fault}"
            feeds = [self.baseline.fitted[0].feeds]
            if not original.failure and (
                place := where_they_part(self.model, self.model, feeds, original.engine)
            ):
                message += f"\n{place}"
            raise CheckError(message)

    # Files

    def saved(self, model: Model) -> tuple[Path, Model]:
        """The model's file, and the model as it reads from there, with no weights in memory."""
        (folder := self._folder / str(next(self._serial))).mkdir()
        path = write_into(model, folder)
        model.files.release_pages()
        with holding_warnings():
            return path, formats.load(str(path), model.signature)

    def loaded(self, candidate: Candidate) -> Model:
        with holding_warnings():
            return formats.load(str(candidate.path), self.model.signature)

    @contextmanager
    def saved_on_trial(self, model: Model) -> Iterator[tuple[Path, Model]]:
        """`saved`, for a model whose file is needed afterwards only if it may still win."""
        path, loaded = self.saved(model)
        del model  # its weights
        try:
            yield path, loaded
        finally:
            users = [candidate for candidate in self.candidates if candidate.path == path]
            least = 0 if self.leader is self.original else (self.leader.speedup or 1) * _KEPT_SHARE
            if path != self.leader.path and not any(
                self._beats_original(c) and (c.speedup or 0) > least for c in users
            ):
                discard(path.parent)
                for candidate in users:
                    candidate.path = None

    def close_engines(self) -> None:
        """Frees all that engines hold. A session opens again when it is next used."""
        end_child()

    # Judging

    def enter(self, candidate: Candidate, model: Model, *, always_timed: bool = False) -> None:
        """Measures a candidate. It takes the lead if it is better, and within the error."""
        clock = self.clock
        clock.announce(f"trying {candidate.variant} on {candidate.engine}", clock.longest_s / 2)
        start, session = perf_counter(), self._register(candidate, model)
        try:
            with self._noting_failure(candidate):
                self.judge.look_at(candidate, session)
                if self._is_timed and (always_timed or self.judge.is_within(candidate)):
                    self._time([candidate], is_final=False)
            self.candidates.append(candidate)
            if self._is_timed:
                self.choose()
            else:
                self._reserve_time(candidate, perf_counter() - start)
        finally:
            session.close()
        clock.longest_s = max(clock.longest_s, perf_counter() - start)

    @property
    def _is_timed(self) -> bool:
        return self.options.goal is not Goal.COST

    def _reserve_time(self, candidate: Candidate, seconds: float) -> None:
        """Estimated speeds are known at once, so only the best need run on the held-out samples."""
        if candidate.samples == len(self.baseline.fitted):
            self.clock.reserved_s = seconds / candidate.samples * len(self.baseline.held_out)

    def confirm(self) -> None:
        """Ends the search."""
        if self._is_timed:
            self._time_finalists()
        else:
            self.choose()
        self._describe_leader()

    def _time_finalists(self) -> None:
        """Times the best again, side by side. The fastest of many timings is partly luck."""
        self.clock.show("timing the result against the original")
        retimed: set[Candidate] = set()
        for _ in range(_MOST_FINALS):
            if (leader := self.leader) in retimed:
                break
            close = (c for c in self._ranked() if (c.speedup or 0) * _CLOSE > (leader.speedup or 1))
            finalists = list(close)[: 2 if self.options.goal is Goal.SPEED else 1]
            self.close_engines()
            try:
                self._time(finalists, is_final=True)
            except RunError:  # each is timed alone, to find the one that fails
                for finalist in finalists:
                    with self._noting_failure(finalist):
                        self._time([finalist], is_final=True)
            retimed.update([leader, *finalists])
            self.choose()

    def _describe_leader(self) -> None:
        """Measures what only the report needs."""
        leader, traffic = self.leader, self.baseline.traffic
        is_reference = leader is self.original and not leader.engine.device
        with suppress(RunError):
            if self.baseline.is_repeatable:
                self.judge.score(leader, None if is_reference else self._sessions[leader])
            for each in dict.fromkeys([self.original, leader]) if traffic.clients else ():
                seconds = self.clock.seconds * _SHARE_FOR_A_TIMING
                self.loads[each] = measure_load(self._sessions[each], traffic, seconds)

    def _register(self, candidate: Candidate, model: Model) -> IsolatedSession:
        assert candidate.path
        candidate.file_bytes = bytes_on_disk(model)
        self._sessions[candidate] = IsolatedSession.of(model, candidate.path, candidate.engine)
        return self._sessions[candidate]

    @contextmanager
    def _noting_failure(self, candidate: Candidate) -> Iterator[None]:
        try:
            yield
        except RunError as error:
            candidate.failure = str(error).replace(str(candidate.path), "the model")

    def _validate(self, candidate: Candidate) -> None:
        self.clock.show(f"checking {candidate.variant} on the held-out samples")
        with self._noting_failure(candidate):
            self.judge.validate(candidate, self._sessions[candidate], self.loaded(candidate))

    def choose(self) -> bool:
        """The leader is the best that passes on all samples. Only would-be leaders run on all.

        Gives whether the best candidate passed.
        """
        for candidate in (ranked := self._ranked()):
            if not candidate.is_held_out:
                self._validate(candidate)
                self._sessions[candidate].close()
            if self.judge.is_within(candidate):
                self.leader = candidate
                self.clock.best = f" (best so far: {candidate.speedup:.2f}x)"
                return candidate is ranked[0]
        self.leader, self.clock.best = self.original, ""
        return not ranked

    def _ranked(self) -> list[Candidate]:
        """Those that may replace the original, the best first."""
        able = [c for c in self.candidates if c.path and self._beats_original(c)]
        if self.options.goal is Goal.SIZE:
            return sorted(able, key=lambda c: c.file_bytes or inf)
        return sorted(able, key=lambda c: -(c.speedup or 0))

    def _beats_original(self, candidate: Candidate) -> bool:
        speedup, noise = candidate.speedup or 0, candidate.standard_error
        if not self.judge.is_within(candidate):
            return False
        if self.options.must_quantize:
            return candidate.is_lossy
        if self.options.goal is Goal.SPEED:
            return speedup > max(MARGIN, 1 + noise)
        is_smaller = (candidate.file_bytes or inf) < (self.original.file_bytes or inf)
        return is_smaller and speedup * max(MARGIN, 1 + 2 * noise) >= 1

    # Timing

    def _time(self, candidates: Sequence[Candidate], *, is_final: bool) -> None:
        """Sets each one's speed over the original's. Rounds go on until their places are clear."""
        original, *others = (self._sessions[c] for c in (self.original, *candidates))
        traffic, rounds = self.baseline.traffic, list[list[float]]()
        end, rival = (
            perf_counter() + self.clock.seconds * _SHARE_FOR_A_TIMING,
            self.leader.speedup or 1,
        )

        def is_clear(candidate: Candidate) -> bool:
            lead, noise = abs(log((candidate.speedup or 1) / rival)), candidate.standard_error
            is_decided = lead > 4 * noise + 0.02 or not self.judge.is_within(candidate)
            return noise < 0.005 or (is_decided and not is_final)

        for _ in range(_MOST_BATCHES):
            turns = time_sessions(original, others, traffic, is_warm=bool(rounds))
            turns = turns._replace(rounds=(rounds := rounds + turns.rounds))
            for place, candidate in enumerate(candidates, 1):
                candidate.speedup = turns.speedup(place)
                candidate.standard_error = turns.standard_error(place)
            if all(map(is_clear, candidates)) or perf_counter() > end:
                break
        self.original_ns, self.is_busy = turns.ns(0), self.is_busy or turns.is_busy
