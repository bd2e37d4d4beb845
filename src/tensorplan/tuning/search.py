"""The search as a whole: forms on engines, then precisions, then settings and threads."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tensorplan import formats
from tensorplan.cost.host import usable_cores
from tensorplan.errors import TensorplanError, holding_warnings
from tensorplan.formats.footprint import bytes_on_disk
from tensorplan.inference import Pins
from tensorplan.inference.result import infer_for_any_size
from tensorplan.ir import Model
from tensorplan.placement.engine import Engine
from tensorplan.runtime.backends import RunError, own_backend
from tensorplan.runtime.stopwatch import default_threads
from tensorplan.tuning.accuracy import ROUNDING, telling_error
from tensorplan.tuning.candidates import Candidate, Goal
from tensorplan.tuning.contest import MARGIN, Contest, OutOfTime, Terms
from tensorplan.tuning.engines import engines_of, other_settings, other_threads
from tensorplan.tuning.forms import OLDEST_NARROWED_OPSET, forms_of, opset_of
from tensorplan.tuning.mixing import Mixer
from tensorplan.tuning.samples import Samples

ORIGINAL = "as given"
_SHARE_FOR_FORMS = 0.12  # of the time, past which each engine gets only its likeliest candidates
_CLEARLY = 1.05


class _Written(NamedTuple):
    form: str
    path: Path
    model: Model
    backend: str | None = None  # the only one that it is for


class _Start(NamedTuple):
    """What the search over precisions starts from."""

    candidate: Candidate
    model: Model


@dataclass(frozen=True)
class Outcome:
    contest: Contest
    model: Model  # the leader's
    mixer: Mixer | None  # that chose the leader's precisions, or came nearest to it
    ending: str  # "done", "out of time" or "interrupted"
    seconds: float


def search(model: Model, pins: Pins, samples: Samples, terms: Terms, folder: Path) -> Outcome:
    """`folder` gets the candidates' files. Once the original has run, Ctrl-C ends it early."""
    contest, ending = Contest(terms, folder), "done"
    state = _Search(contest, model, pins)
    try:
        state.begin(samples)
        try:
            try:
                state.run()
            except OutOfTime:
                ending = "out of time"
            contest.confirm()
        except KeyboardInterrupt:
            ending = "interrupted"
    finally:
        contest.make_room()
    leader = contest.leader
    if leader not in contest.candidates:  # it took the lead just before an interrupt
        contest.candidates.append(leader)
    mixers = sorted(
        state.mixers, key=lambda mixer: not leader.mixture.keys() & mixer.options.keys()
    )
    mixer = next((m for m in mixers if leader.mixture.keys() <= {*m.layers}), None)
    return Outcome(contest, _loaded(leader, model), mixer, ending, contest.spent_s)


def _loaded(candidate: Candidate, original: Model) -> Model:
    with holding_warnings():
        return formats.load(str(candidate.path), original.signature)


class _Search:
    def __init__(self, contest: Contest, model: Model, pins: Pins) -> None:
        self.mixers: list[Mixer] = []
        self._contest, self._model, self._pins = contest, model, pins
        self._threads = contest.terms.threads
        self._is_for_speed = contest.terms.goal is Goal.SPEED

    def begin(self, samples: Samples) -> None:
        contest, backend = self._contest, own_backend(self._model)
        path, model = contest.saved(self._model)
        engine = Engine(backend, self._threads or default_threads(backend))
        original = Candidate(ORIGINAL, engine, path=path, file_bytes=bytes_on_disk(model))
        contest.open_with(original, model, samples)
        if not samples.given:
            facts = infer_for_any_size(model, self._pins).root.facts
            computed = [v.name for v in model.graph.outputs if facts[v].value is None]
            first, second = map(contest.expected, contest.samples.fitted[:2])
            telling = max(telling_error(first, second, computed), ROUNDING)
            contest.limit = min(contest.limit, telling)

    def run(self) -> None:
        contest = self._contest
        if not contest.is_repeatable:
            return
        forms = list(self._forms())
        starts = [start for name in self._backends() if (start := self._best_start(name, forms))]
        if contest.limit > ROUNDING:
            starts = [s for s in starts if opset_of(s.model) >= OLDEST_NARROWED_OPSET]
            self._try_precisions(starts)
        if self._is_for_speed and not self._threads:
            leader = contest.leader
            for engine in other_threads(leader.engine, usable_cores()):
                candidate = Candidate(leader.form, engine, leader.mixture, leader.path)
                contest.enter(candidate, _loaded(leader, self._model))

    def _backends(self) -> Sequence[str]:
        return self._contest.terms.backends[: None if self._is_for_speed else 1]

    def _forms(self) -> Iterator[_Written]:
        contest, names = self._contest, []
        assert contest.original.path
        model = _loaded(contest.original, self._model)
        yield _Written(ORIGINAL, contest.original.path, model)
        for name, make, backend in islice(
            forms_of(model, self._pins), None if self._is_for_speed else 1
        ):
            if backend not in (None, *self._backends()):
                continue
            contest.announce(f"making the form '{name}'")
            try:
                made = make(model)
            except TensorplanError as error:
                contest.candidates.append(
                    Candidate(name, contest.original.engine, failure=str(error))
                )
                continue
            if made:
                names.append(name)
                path, model = contest.saved(made)
                del made  # its weights
                yield _Written(", ".join(names), path, model, backend)

    def _best_start(self, backend: str, forms: Sequence[_Written]) -> _Start | None:
        """An engine's best form and settings. The likeliest go first, as time may be short."""
        contest, best = self._contest, None
        plain, *narrow = engines_of(backend, contest.original.engine.threads)
        for form, path, model, only in reversed(forms):
            if only in (None, backend) and not (best and (form == ORIGINAL or self._is_late())):
                # An earlier form has more work beside its layers, which will weigh more once those
                # are fast. So it must be clearly faster.
                best = self._better(best, Candidate(form, plain, path=path), model, _CLEARLY)
        may_round = contest.limit > ROUNDING
        for engine in [*narrow * may_round, *other_settings(plain, forms[-1].model)]:
            if best and self._is_for_speed and (engine.precision or not self._is_late()):
                candidate = Candidate(best.candidate.form, engine, path=best.candidate.path)
                best = self._better(best, candidate, best.model, MARGIN)
        return best

    def _better(
        self, best: _Start | None, candidate: Candidate, model: Model, margin: float
    ) -> _Start | None:
        contest, original = self._contest, self._contest.original
        if (candidate.form, candidate.engine) == (original.form, original.engine):
            return _Start(original, model)
        contest.enter(candidate, model, always_timed=True)
        is_faster = not best or (candidate.speedup or 0) > (best.candidate.speedup or 1) * margin
        return _Start(candidate, model) if contest.is_within(candidate) and is_faster else best

    def _is_late(self) -> bool:
        """Precisions gain far more than forms do, so most of the time is kept for them."""
        contest = self._contest
        return (
            contest.limit > ROUNDING and contest.spent_s > contest.terms.seconds * _SHARE_FOR_FORMS
        )

    def _try_precisions(self, starts: Sequence[_Start]) -> None:
        self.mixers = [Mixer(self._contest, *start) for start in starts]
        for mixer in self.mixers:
            with suppress(RunError):
                mixer.try_uniform()
        self.mixers.sort(key=lambda mixer: -mixer.potential)
        for mixer in self.mixers:
            mixer.try_mixtures()
