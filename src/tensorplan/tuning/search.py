"""The search as a whole: graph variants on engines, then precisions, then threads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

from tensorplan.analyses.quantized import is_quantized
from tensorplan.cost.host import usable_cores
from tensorplan.engines.base import RunError
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.registry import find_engine, own_backend
from tensorplan.errors import MachineError, TensorplanError
from tensorplan.evaluation.samples import FEW, Samples
from tensorplan.inference import Pins
from tensorplan.ir import Model
from tensorplan.isolation import end_child
from tensorplan.tuning.activations import observer
from tensorplan.tuning.candidates import Candidate, Goal, SearchOptions
from tensorplan.tuning.clock import OutOfTime
from tensorplan.tuning.configs import other_threads
from tensorplan.tuning.leaderboard import MARGIN, ORIGINAL, Leaderboard
from tensorplan.tuning.mixtures import Mixer
from tensorplan.tuning.precisions import EngineMixer
from tensorplan.tuning.schemes import SchemeMixer
from tensorplan.tuning.variants import OLDEST_QUANTIZED_OPSET, opset_of, variants_of

_SHARE_FOR_VARIANTS = 0.12  # of the time, past which each engine gets only its likeliest candidates
_CLEARLY, _FAR_BEHIND = 1.05, 1.5


class _Written(NamedTuple):
    variant: str
    path: Path
    model: Model
    backend: str | None = None  # the only one that it is for


class _Start(NamedTuple):
    """What the search over precisions starts from."""

    candidate: Candidate
    model: Model


@dataclass(frozen=True)
class SearchResult:
    board: Leaderboard
    model: Model  # the leader's
    mixer: Mixer | None  # that chose the leader's precisions, or came nearest to it
    ending: str  # "done", "out of time" or "interrupted"
    seconds: float


def search(
    model: Model, pins: Pins, samples: Samples, options: SearchOptions, folder: Path
) -> SearchResult:
    """For the best way to run a model on this machine."""
    return explored(model, samples, options, folder, lambda board: _Search(board, pins).run())


def explored(
    model: Model,
    samples: Samples,
    options: SearchOptions,
    folder: Path,
    explore: Callable[[Leaderboard], Iterable[Mixer]],
) -> SearchResult:
    """`explore` enters candidates on the board, and yields each mixer before it uses it.

    `folder` gets the candidates' files. Once the original has run, Ctrl-C ends the search early.
    """
    backend = options.backends[0] if options.device else own_backend(model)
    threads = options.threads or find_engine(backend).default_threads()
    ending, mixers = "done", list[Mixer]()
    try:
        engine = EngineConfig(backend, threads, options.device)
        board = Leaderboard(model, engine, samples, options, folder)
        try:
            try:
                if board.baseline.is_repeatable and not board.baseline.is_complete:
                    raise OutOfTime
                for mixer in explore(board) if board.baseline.is_repeatable else ():
                    mixers.append(mixer)  # one by one, as an exception may end the search
            except OutOfTime:
                ending = "out of time"
            board.confirm()
        except KeyboardInterrupt:
            ending = "interrupted"
    finally:
        end_child()
    leader = board.leader
    mixers.sort(key=lambda m: not leader.mixture.keys() & m.options.keys())
    mixers.sort(key=lambda m: (m.base.variant, m.base.engine) != (leader.variant, leader.engine))
    found = next((m for m in mixers if leader.mixture.keys() <= {*m.layers}), None)
    return SearchResult(board, board.loaded(leader), found, ending, board.clock.spent_s)


class _Search:
    def __init__(self, board: Leaderboard, pins: Pins) -> None:
        self._board, self._pins, self._options = board, pins, board.options
        self._is_for_speed = board.options.goal is Goal.SPEED
        self._backends = board.options.backends[: None if self._is_for_speed else 1]

    def run(self) -> Iterator[Mixer]:
        board, options = self._board, self._options
        variants = list(self._variants())
        names = self._backends[::-1]  # the format's own runtime is seldom the fastest
        starts = [start for name in names if (start := self._best_start(name, variants))]
        if board.judge.allows_loss and not (options.device and self._is_for_speed):
            able = [start for start in starts if opset_of(start.model) >= OLDEST_QUANTIZED_OPSET]
            yield from self._try_precisions(able)
            if board.model.dialect.name == "tflite" and not is_quantized(board.model):
                yield from self._try_litert_schemes(starts)
        if self._is_for_speed and not (options.threads or options.device):
            leader = board.leader
            for engine in other_threads(leader.engine, usable_cores()):
                candidate = Candidate(leader.variant, engine, leader.mixture, leader.path)
                board.enter(candidate, board.loaded(leader))

    def _variants(self) -> Iterator[_Written]:
        board = self._board
        assert board.original.path
        yield _Written(ORIGINAL, board.original.path, board.model)
        is_exact, model, names = not board.judge.allows_loss, board.model, list[str]()
        variants = variants_of(model, self._pins, self._backends, keeps_nan_guards=is_exact)
        for name, make, backend in islice(variants, None if self._is_for_speed else 1):
            board.clock.announce(f"making the variant '{name}'")
            try:
                made = make(model)
            except MachineError:
                raise
            except TensorplanError as error:
                board.candidates.append(Candidate(name, board.original.engine, failure=str(error)))
                continue
            if made:
                written = _Written(", ".join([*names, name]), *board.saved(made), backend)
                del made  # its weights
                if not backend:
                    model, names = written.model, [*names, name]
                yield written

    def _best_start(self, backend: str, variants: Sequence[_Written]) -> _Start | None:
        """An engine's best variant and settings. The likeliest go first, as time may be short."""
        board, best, engine = self._board, None, find_engine(backend)
        plain = replace(board.original.engine, backend=backend)
        for variant, path, model, only in reversed(variants):
            if only in (None, backend) and not (
                best and (variant == ORIGINAL or self._is_done(best))
            ):
                # An earlier variant has more work beside its layers, which will weigh more once
                # those are fast. So it must be clearly faster.
                best = self._better(best, Candidate(variant, plain, path=path), model, _CLEARLY)
        for config in engine.variants(best.model, plain) if best and self._is_for_speed else ():
            if best and (board.judge.allows_loss if config.precision else not self._is_done(best)):
                candidate = Candidate(best.candidate.variant, config, path=best.candidate.path)
                best = self._better(best, candidate, best.model, MARGIN)
        return best

    def _better(
        self, best: _Start | None, candidate: Candidate, model: Model, margin: float
    ) -> _Start | None:
        board, original = self._board, self._board.original
        if (candidate.variant, candidate.engine) == (original.variant, original.engine):
            return _Start(original, model)
        is_new = not (best and best.model is model)
        inexact = find_engine(str(candidate.engine.backend)).inexact(model) if is_new else {}
        for node, reason in inexact.items():
            candidate.failure = f"{reason}, which affects {node}"
            board.candidates.append(candidate)
            return best
        board.enter(candidate, model, always_timed=True)
        is_faster = not best or (candidate.speedup or 0) > (best.candidate.speedup or 1) * margin
        return _Start(candidate, model) if board.judge.is_within(candidate) and is_faster else best

    def _is_done(self, best: _Start) -> bool:
        """Whether to stop trying an engine's variants and settings.

        They cannot make up for being far behind. Precisions gain more, and get most of the time.
        """
        clock = self._board.clock
        if (best.candidate.speedup or 1) * _FAR_BEHIND < (self._board.leader.speedup or 1):
            return True
        return self._board.judge.allows_loss and clock.spent_s > clock.seconds * _SHARE_FOR_VARIANTS

    def _try_precisions(self, starts: Sequence[_Start]) -> Iterator[Mixer]:
        """Engine by engine, from the fastest, for as long as one may still take the lead."""
        for at, start in enumerate(sorted(starts, key=lambda s: -(s.candidate.speedup or 0))):
            mixer = EngineMixer(self._board, *start)
            if self._is_for_speed and at and mixer.ceiling < (self._board.leader.speedup or 1):
                continue
            yield mixer
            with suppress(RunError):
                mixer.try_uniform()
            mixer.try_mixtures()

    def _try_litert_schemes(self, starts: Sequence[_Start]) -> Iterator[Mixer]:
        """Those of `quantize`, each on the engines that run it fast. Ranges need real samples."""
        from tensorplan.quantization.litert import litert_schemes

        board, mixers = self._board, list[SchemeMixer]()
        board.clock.announce("observing the tensors")
        board.close_engines()
        observe = observer([sample.feeds for sample in board.baseline.fitted])
        try:
            static, dynamic = litert_schemes(board.model, observe)
        except RunError:
            return
        schemes = [static, dynamic] if board.baseline.given >= FEW else [dynamic]
        for scheme, start in product(schemes, starts):
            config, precision = replace(start.candidate.engine, precision=None), scheme.narrower[-1]
            if precision in find_engine(str(config.backend)).fast_precisions:
                mixers.append(mixer := SchemeMixer(board, scheme, f"for {precision}", config))
                yield mixer
                mixer.try_uniform()
        for mixer in sorted(mixers, key=lambda each: -each.potential):
            if not self._is_for_speed or mixer.potential > (board.leader.speedup or 1) * MARGIN:
                mixer.try_mixtures()
