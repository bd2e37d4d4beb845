"""The search as a whole: forms on engines, then precisions, then settings and threads."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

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
from tensorplan.tuning.forms import OPSET_OF_SCALES_BY_CHANNEL, forms_of, opset_of
from tensorplan.tuning.mixing import Mixer
from tensorplan.tuning.samples import Samples

ORIGINAL = "as given"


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
        contest.close()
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
        bases = self._try_forms()
        if self._is_for_speed:
            bases = [(self._best_setting(base, model), model) for base, model in bases]
        if contest.limit > ROUNDING:
            bases = [pair for pair in bases if opset_of(pair[1]) >= OPSET_OF_SCALES_BY_CHANNEL]
            self.mixers = [Mixer(contest, base, model) for base, model in bases]
            for mixer in self.mixers:
                with suppress(RunError):
                    mixer.try_uniform()
            self.mixers.sort(key=lambda mixer: -mixer.potential)
            for mixer in self.mixers:
                mixer.try_mixtures()
        if self._is_for_speed and not self._threads:
            self._try_threads()

    def _try_forms(self) -> list[tuple[Candidate, Model]]:
        """Gives each engine's best form."""
        contest, original = self._contest, self._contest.original
        backends = contest.terms.backends[: None if self._is_for_speed else 1]
        may_round = contest.limit > ROUNDING and self._is_for_speed
        threads = original.engine.threads
        engines = [e for name in backends for e in engines_of(name, threads, may_round=may_round)]
        best: dict[Engine, tuple[Candidate, Model]] = {}
        for form, path, model, backend in self._forms():
            for engine in engines:
                candidate = Candidate(form, engine, path=path)
                if backend not in (None, engine.backend):
                    continue
                if (form, engine) == (ORIGINAL, original.engine):
                    candidate = original
                else:
                    contest.enter(candidate, model, always_timed=True)
                if contest.is_within(candidate) and (
                    engine not in best or self._is_better_base(candidate, best[engine][0])
                ):
                    best[engine] = candidate, model
        # In 16-bit floats an engine is no worse a base than in float32, so only the faster stays.
        fastest = sorted(best.values(), key=lambda pair: pair[0].speedup or 0)
        by_backend = {base.engine.backend: (base, model) for base, model in fastest}
        return sorted(by_backend.values(), key=lambda pair: pair[0].engine.backend)

    def _is_better_base(self, candidate: Candidate, earlier: Candidate) -> bool:
        """Later forms lay more weights bare, and leave less work beside them that would weigh
        more once the layers are fast. So they win unless they are slower."""
        lead = (candidate.speedup or 0) / (earlier.speedup or 1)
        return lead > (0.85 if earlier.form == ORIGINAL else 1 / MARGIN)

    def _forms(self) -> Iterator[tuple[str, Path, Model, str | None]]:
        contest, names = self._contest, []
        assert contest.original.path
        model = _loaded(contest.original, self._model)
        yield ORIGINAL, contest.original.path, model, None
        for name, make, backend in forms_of(model, self._pins):
            if not (self._is_for_speed or name == "rewritten"):
                return
            contest.announce(f"making it {name}")
            try:
                made = make(model)
            except TensorplanError as error:
                failed = Candidate(name, contest.original.engine, failure=str(error))
                contest.candidates.append(failed)
                continue
            if made:
                names.append(name)
                path, model = contest.saved(made)
                del made  # its weights
                yield ", ".join(names), path, model, backend

    def _best_setting(self, base: Candidate, model: Model) -> Candidate:
        for engine in other_settings(base.engine, model):
            candidate = Candidate(base.form, engine, path=base.path)
            self._contest.enter(candidate, model)
            if (candidate.speedup or 0) > (base.speedup or 1) * MARGIN:
                base = candidate
        return base

    def _try_threads(self) -> None:
        leader = self._contest.leader
        for engine in other_threads(leader.engine, usable_cores()):
            candidate = Candidate(leader.form, engine, leader.mixture, leader.path)
            self._contest.enter(candidate, _loaded(leader, self._model))
