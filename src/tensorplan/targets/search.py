"""`tune`'s search, with a target's rules and costs, and the file that it leads to."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import monotonic

from tensorplan.engines.base import Executable, RunError
from tensorplan.engines.isolated import isolated
from tensorplan.errors import no_such
from tensorplan.evaluation.metrics import ROUNDING, largest_error
from tensorplan.evaluation.padding import length_extremes
from tensorplan.evaluation.samples import Samples
from tensorplan.inference import Pins
from tensorplan.ir import Model
from tensorplan.isolation import end_child
from tensorplan.targets.base import Confirmation, Finished, Target
from tensorplan.tuning.candidates import Goal, SearchOptions
from tensorplan.tuning.leaderboard import Leaderboard
from tensorplan.tuning.mixtures import SkippedLayer
from tensorplan.tuning.schemes import SchemeMixer
from tensorplan.tuning.search import SearchResult, explored

_SHARE_FOR_REPLAYS = 1 / 20  # of the search's time, past which no further sample is replayed
_MOST_REPLAYED = 16
_SLACK = 1.5  # another runtime rounds other elements, so its error differs by chance


@dataclass(frozen=True)
class TargetResult:
    search: SearchResult
    mixer: SchemeMixer | None  # None if the search ended before it had a scheme
    finished: Finished | None  # None if no candidate is within the error
    culprits: list[SkippedLayer]  # in that case
    precision: str | None = None  # that was asked for in every layer


def search_for(
    target: Target,
    model: Model,
    pins: Pins,
    samples: Samples,
    options: SearchOptions,
    folder: Path,
    precision: str | None = None,
) -> TargetResult:
    """With `precision`, the only candidate has it in every layer that can."""
    goal = Goal.SPEED if target.is_timed else Goal.COST
    options = replace(options, goal=goal, must_quantize=True, tries_silence=target.tries_silence)
    options.show("rewriting to fit", 0)
    prepared, mixers = target.prepared(model, pins), list[SchemeMixer]()

    def explore(board: Leaderboard) -> Iterator[SchemeMixer]:
        feeds = [sample.feeds for sample in (*board.baseline.fitted, *board.baseline.silent)]
        board.clock.announce("observing the tensors")
        board.close_engines()
        schemes = target.schemes(prepared, [*feeds, *length_extremes(feeds[0])])
        known = {name: each for each in schemes for name in (each.widest, *each.narrower)}
        if precision and precision not in known:
            raise no_such(f"precision for {target.name}", precision, known)
        config = replace(target.config, threads=board.original.engine.threads)
        for scheme in [known[precision]] if precision else schemes:
            mixers.append(
                mixer := SchemeMixer(board, scheme, scheme.narrower[-1], config, target.as_run)
            )
            yield mixer
            if precision:
                mixer.try_in_all(precision)
            else:
                mixer.try_uniform()
        for mixer in () if precision else mixers:
            mixer.try_mixtures()

    found = explored(model, samples, options, folder, explore)
    board, leader = found.board, found.board.leader
    board.clock.seconds += board.clock.spent_s  # what follows is not a part of the search
    try:
        if leader is board.original:
            culprits = mixers[0].culprits() if mixers and found.ending == "done" else []
            return TargetResult(found, next(iter(mixers), None), None, culprits)
        mixer = next(each for each in mixers if each.base.variant == leader.variant)
        options.show(f"confirming the file for {target.name}", None)
        chosen = mixer.scheme.quantized(leader.mixture)
        finished = target.finished(chosen, partial(_replayed, board, found.model))
        return TargetResult(found, mixer, finished, [], precision)
    finally:
        end_child()


def _replayed(board: Leaderboard, judged: Model, by: str, run: Executable) -> Confirmation:
    """Holds another runtime to the error that the chosen candidate had on the same samples."""
    baseline, theirs, end = board.baseline, [], None
    try:
        for sample in baseline.held_out[:_MOST_REPLAYED]:
            theirs.append(baseline.checker.distance(sample, run(sample.feeds)))
            end = end or monotonic() + board.options.seconds * _SHARE_FOR_REPLAYS  # once it loaded
            if monotonic() > end:
                break
    except RunError as failure:
        return Confirmation(by, "failed", str(failure))
    with isolated(judged, board.leader.engine) as session:
        samples = baseline.held_out[: len(theirs)]
        ours = [baseline.checker.distance(sample, session(sample.feeds)) for sample in samples]
    (error, _), (expected, _) = largest_error(theirs), largest_error(ours)
    allowed = max(expected * _SLACK, board.judge.limit, ROUNDING)
    counted = f"{len(theirs)} held-out sample{'s' if theirs[1:] else ''}"
    finding = f"its error is {error:.2g} on {counted}, where the search measured {expected:.2g}"
    figures = {"error": min(error, 1e30), "samples": len(theirs)}
    return Confirmation(by, "passed" if error <= allowed else "failed", finding, figures)
