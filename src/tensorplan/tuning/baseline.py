"""The original's outputs on the samples of a search, and what error those samples can show."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, zip_longest
from math import ceil, inf
from pathlib import Path
from time import perf_counter
from typing import Any

from tensorplan.engines.base import RunError, Tensors
from tensorplan.engines.isolated import IsolatedSession
from tensorplan.errors import UsageError, option
from tensorplan.evaluation.arrays import shapes_of
from tensorplan.evaluation.bounds import informative_error
from tensorplan.evaluation.metrics import ROUNDING, relative_distance
from tensorplan.evaluation.near_ties import probability_outputs
from tensorplan.evaluation.probes import nan_probes, probes, silenced
from tensorplan.evaluation.reference import Reference, Sample
from tensorplan.evaluation.samples import FEW, Samples
from tensorplan.evaluation.scoring import Observation, Scorer
from tensorplan.evaluation.traffic import Traffic, mix_of, size_of, typical
from tensorplan.evaluation.verification import Checker
from tensorplan.inference.result import infer_quietly
from tensorplan.ir import Model, Value
from tensorplan.scratch import needing_room
from tensorplan.tuning.candidates import SearchOptions
from tensorplan.tuning.clock import Clock

_SHARE_FOR_ERRORS = 1 / 100  # of the search's time, for one candidate on one kind of sample
_SHARE_FOR_THE_ORIGINAL = 1 / 3  # past which it runs on no more samples
_FEWEST_SAMPLES, _MOST_SAMPLES = (6, 18), 64  # fitted to, and held out
_FEWEST_FOR_RANGES = 24
_SHARE_FOR_TARGETS = 1 / 8  # of the search's time, for the original on the held-out samples
_MOST_FOR_TARGETS = 512  # held-out samples, or 8 times those that are needed
_TIMES_THE_FEWEST = 2.6  # held-out samples: so many let three answers change
_SHARE_FOR_TRAFFIC = 1 / 600  # of the search's time, for the original on the timed requests
_LEAST_PATIENCE_S = 10  # for one run, with loading the model, however short the search
_REPEATS_WITHIN = 1e-5


@dataclass(frozen=True)
class Baseline:
    fitted: Sequence[Sample]  # the first is of a typical size
    held_out: Sequence[Sample]
    is_hardest_first: bool  # `held_out` starts with its near ties, so its start is no fair draw
    probes: Sequence[Sample]  # at other sizes, and in a batch
    silent: Sequence[Sample]  # the one of those that is silence, if there is one
    given: int  # how many different samples the user gave; 0 if they are seeded
    checker: Checker
    scorer: Scorer
    flawless: Sequence[Observation]  # of the original itself, on the held-out samples
    traffic: Traffic
    run_s: float
    is_repeatable: bool
    is_complete: bool  # there was time for the probes, without which no candidate can pass
    informative_error: float  # past which these samples could not tell a ruined model
    rounded_outputs: frozenset[str]  # those that floats lead to, and so may change by chance
    probabilities: Mapping[str, str]  # see `probability_outputs`


class _Stored(Mapping[str, Any]):
    """Outputs in files, since those of all the samples may not fit in memory."""

    def __init__(self, outputs: Tensors, stem: Path) -> None:
        self._paths = {name: stem.with_suffix(f".{at}") for at, name in enumerate(outputs)}
        with needing_room():
            for name, path in self._paths.items():
                path.write_bytes(pickle.dumps(outputs[name], pickle.HIGHEST_PROTOCOL))

    def __getitem__(self, name: str) -> Any:
        return pickle.loads(self._paths[name].read_bytes())

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


def baseline_of(
    model: Model,
    session: IsolatedSession,
    samples: Samples,
    options: SearchOptions,
    clock: Clock,
    folder: Path,
) -> Baseline:
    """Runs the original, on as many samples as there will be time to run candidates on."""
    stems = (folder / f"outputs-{serial}" for serial in count())
    session = session._replace(seconds=max(options.seconds, _LEAST_PATIENCE_S))

    def sample(feeds: Tensors, rows: int = 1, is_artificial: bool = False) -> Sample:
        return Sample(feeds, _Stored(session(feeds), next(stems)), rows, is_artificial)

    def is_late() -> bool:
        return clock.spent_s > max(options.seconds * _SHARE_FOR_THE_ORIGINAL, loaded_s + 1)

    clock.show("running the original")
    requests, usual = samples.requests or samples.fitted + samples.held_out, typical(samples.fitted)
    samples = samples._replace(fitted=sorted(samples.fitted, key=lambda x: x is not usual))
    try:
        first = sample(usual)
    except RunError as error:
        if clock.spent_s < session.seconds:
            raise
        raise UsageError(
            f"one run takes longer than the search may; raise {option('seconds')}"
        ) from error
    loaded_s, start = clock.spent_s, perf_counter()
    again = session(first.feeds)
    run_s = perf_counter() - start
    is_repeatable = relative_distance(first.expected, again) < _REPEATS_WITHIN
    scorer = Scorer(model, first.feeds, first.expected, options.keep)
    samples, needed = _affordable(samples, scorer, options, run_s), scorer.fewest_samples
    timed = mix_of(requests, size_of(usual) * options.seconds * _SHARE_FOR_TRAFFIC / run_s)

    cases = list(probes(model, [*samples.fitted, *samples.held_out]))
    if options.max_error <= ROUNDING:
        cases += nan_probes(model, first.feeds)
    silent: list[Sample] = []
    if options.tries_silence and (zeros := silenced(first.feeds)):
        with suppress(RunError):
            silent.append(sample(zeros, is_artificial=True))
    probed = [*silent]
    while cases and clock.left_s > 0:
        for feeds, rows in cases.pop(0):
            with suppress(RunError):
                probed.append(sample(feeds, rows, is_artificial=rows == 1))
                break
    fitted, held_out = [first], list[Sample]()
    for pair in zip_longest(samples.held_out, samples.fitted[1:]):
        if clock.left_s > 0 and not (len(held_out) >= max(needed, 1) and is_late()):
            clock.show(f"running the original on sample {len(fitted) + len(held_out)}")
            for feeds, kept in zip(pair, (held_out, fitted), strict=True):
                kept += [] if feeds is None else [sample(feeds)]
    reference = Reference(session.config, [*fitted, *held_out, *probed], fixes_draws=False)
    computed, rounded = _kinds_of_output(model, shapes_of(first.feeds))
    outputs = [each.expected for each in (*fitted, *held_out[:_MOST_SAMPLES])]
    is_complete = len(held_out) >= max(needed, 1) and not cases
    # A candidate that changes too many answers then fails at once, and not halfway through.
    margins = [scorer.margin(each.feeds, each.expected) for each in held_out if options.keep]
    if is_hardest_first := min(margins, default=inf) < inf:
        held_out = [held_out[at] for at in sorted(range(len(margins)), key=margins.__getitem__)]
    flawless = _flawless(scorer, held_out) if is_complete and options.keep else []
    return Baseline(
        fitted,
        held_out,
        is_hardest_first,
        probed,
        silent,
        samples.given,
        Checker(model, reference, options.max_error, options.metric),
        scorer,
        flawless,
        Traffic([dict(feeds) for feeds in timed], options.clients, options.is_for_tail),
        run_s,
        is_repeatable,
        is_complete,
        informative_error=informative_error(outputs, computed, is_seeded=not samples.given),
        rounded_outputs=rounded,
        probabilities=probability_outputs(model),
    )


def _affordable(samples: Samples, scorer: Scorer, options: SearchOptions, run_s: float) -> Samples:
    """A target takes many samples to show, so with one, most of them are held out."""
    runs = options.seconds / run_s
    fitted, held_out = (
        min(max(int(runs * _SHARE_FOR_ERRORS), n), _MOST_SAMPLES) for n in _FEWEST_SAMPLES
    )
    if options.must_quantize:  # every tensor's range is fitted, and a few samples show too little
        fitted = max(fitted, _FEWEST_FOR_RANGES)
    if not options.keep:
        return samples.at_most(fitted, held_out)
    if (spare := samples.given - (needed := scorer.fewest_samples)) < FEW:
        raise _too_few(options.keep, needed, f"there are {samples.given}")
    wanted = max(int(runs * _SHARE_FOR_TARGETS), ceil(_TIMES_THE_FEWEST * needed), held_out)
    fitted = min(fitted, spare, max(samples.given // 8, FEW))
    return samples.at_most(fitted, min(wanted, max(8 * needed, _MOST_FOR_TARGETS)))


def _flawless(scorer: Scorer, held_out: Sequence[Sample]) -> list[Observation]:
    """What outputs without any error would show. If even they show no target, it raises an error:
    few detections, or few inputs with the same query, say less than the samples' number does."""
    same = (scorer.observe(sample.feeds, sample.expected, sample.expected) for sample in held_out)
    observations = [each._replace(is_same=False) for each in same]
    for score in scorer.scores(observations):
        if score.target and score.status != "kept":
            found = f"on {len(held_out)} of these, the original itself has only {score}"
            raise _too_few({score.metric: score.target}, score.needed or 2 * len(held_out), found)
    return observations


def _too_few(keep: Mapping[str, float], needed: int, found: str) -> UsageError:
    return UsageError(
        f"to show {option('keep', **keep)} with 95% confidence takes {needed + FEW} or more "
        f"different samples, and {found}. Give more, or ask for less"
    )


def _kinds_of_output(
    model: Model, shapes: Mapping[str, list[int]]
) -> tuple[list[str], frozenset[str]]:
    """The outputs that depend on more than sizes, and those of them that floats lead to."""
    facts = infer_quietly(model, shapes).root.facts
    rounded: set[Value] = set()
    for node in model.graph.nodes:
        if node.bodies or any(x in rounded or facts[x].dtype.is_float for x in node.reads()):
            rounded.update(y for y in node.outputs if y and facts[y].value is None)
    computed = [value for value in model.graph.outputs if facts[value].value is None]
    return [v.name for v in computed], frozenset(v.name for v in computed if v in rounded)
