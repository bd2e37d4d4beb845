"""What each precision gains in each layer, and what it costs in error, both by measurement."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from math import ceil
from statistics import fmean
from time import perf_counter
from typing import TypeAlias

import numpy as np

from tensorplan import formats
from tensorplan.cost.timing import MeasuredKernel
from tensorplan.engines.base import Tensors
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.isolated import IsolatedSession
from tensorplan.errors import holding_warnings
from tensorplan.evaluation.metrics import largest_error
from tensorplan.evaluation.near_ties import distance_at_a_tie
from tensorplan.evaluation.profiles import measured_kernels
from tensorplan.evaluation.reference import Sample
from tensorplan.ir import Model, Node
from tensorplan.quantization.layers import Layer
from tensorplan.quantization.schemes import SWITCHES
from tensorplan.tuning.candidates import Candidate
from tensorplan.tuning.leaderboard import Leaderboard

_PROFILED_RUNS = 3
_MOST_SAMPLES = 6
_SLOWDOWN = 2  # of a trial's run, against the original's
_FEWEST_GROUPS = 4
_TINY = 1e-30

Trial: TypeAlias = Callable[[Sequence[Node], Sequence[Sample]], list[Tensors]]
"""The outputs on some samples, with only some layers quantized."""


def layer_times(
    board: Leaderboard, candidate: Candidate, model: Model, owners: Sequence[Layer | None]
) -> dict[Node, float]:
    """Each layer's time, as a share of the original's. `owners` has the layer of each node."""
    board.clock.announce(f"profiling {candidate.variant} on {candidate.engine}")
    board.close_engines()
    assert candidate.path
    kernels = IsolatedSession.of(model, candidate.path, candidate.engine).in_child(
        _profile, board.baseline.fitted[0].feeds, board.original_ns / (candidate.speedup or 1)
    )
    times: defaultdict[Node, float] = defaultdict(float)
    for positions, ns in kernels:
        layers = {layer for position in positions if (layer := owners[position])}
        for layer in layers:
            times[layer.op] += ns / len(layers) / board.original_ns
    return times


def _profile(session: IsolatedSession, feeds: Tensors, ns: float) -> list[tuple[list[int], float]]:
    model = formats.load(str(session.path))
    positions = {node: position for position, node in enumerate(model.graph.nodes)}
    kernels: list[MeasuredKernel] = measured_kernels(
        model, feeds, session.config, ns, _PROFILED_RUNS
    )
    return [([positions[node] for node in kernel.nodes], kernel.ns) for kernel in kernels]


@contextmanager
def switched(board: Leaderboard, model: Model, layers: Sequence[Node]) -> Iterator[Trial]:
    """Trials on a model that has a switch for each of these layers."""

    def trial(group: Sequence[Node], samples: Sequence[Sample]) -> list[Tensors]:
        on = set(group)
        switches = {SWITCHES: np.array([layer in on for layer in layers])}
        return [session({**sample.feeds, **switches}) for sample in samples]

    board.close_engines()
    config = EngineConfig(threads=board.original.engine.threads)
    with _session(board, model, config) as session:
        del model  # its weights
        yield trial


def written(
    board: Leaderboard,
    model_of: Callable[[Sequence[Node]], Model],
    config: EngineConfig,
    group: Sequence[Node],
    samples: Sequence[Sample],
) -> list[Tensors]:
    """A trial for which a model is written."""
    with _session(board, model_of(group), config) as session:
        return [session(sample.feeds) for sample in samples]


@contextmanager
def _session(board: Leaderboard, model: Model, config: EngineConfig) -> Iterator[IsolatedSession]:
    with board.saved_on_trial(model) as (path, model):
        session = IsolatedSession.of(model, path, config)
        with closing(session), holding_warnings():
            yield session.opened()


def layer_noise(
    board: Leaderboard, trial: Trial, expected: Mapping[Node, float], precision: str, seconds: float
) -> dict[Node, float]:
    """The square of the error at the outputs, with that layer alone quantized.

    Where there is no time to try each layer alone, neighbours are tried together, and share the
    noise as `expected` says. Half of the time then goes to splitting the noisiest groups.
    """
    layers, baseline, end = [*expected], board.baseline, perf_counter() + seconds
    runs = seconds / baseline.run_s / _SLOWDOWN
    samples = baseline.fitted[: min(max(int(runs / max(len(layers), 1)), 1), _MOST_SAMPLES)]
    groups: dict[tuple[Node, ...], float] = {}

    def noise_in(sample: Sample, found: Tensors) -> float:
        distance = largest_error([baseline.checker.distance(sample, found)])[0]
        return max(distance, distance_at_a_tie(baseline.probabilities, sample.expected, found)) ** 2

    def measure(group: Sequence[Node]) -> None:
        board.clock.announce(f"{precision} in layer {layers.index(group[0]) + 1} of {len(layers)}")
        tried = [*samples, *baseline.silent]
        noise = list(map(noise_in, tried, trial(group, tried)))
        groups[tuple(group)] = max([fmean(noise[: len(samples)]), *noise[len(samples) :]])

    done, size, start = 0, 1, perf_counter()
    while done < len(layers):
        trials_left = (end - perf_counter()) / max(perf_counter() - start, _TINY) * len(groups)
        if groups and size == 1 and trials_left < len(layers) - done:
            size = ceil((len(layers) - done) / max(trials_left / 2, _FEWEST_GROUPS))
        measure(layers[done : done + size])
        done += size
    while perf_counter() < end and (shared := [group for group in groups if group[1:]]):
        del groups[worst := max(shared, key=groups.__getitem__)]
        measure(worst[: len(worst) // 2])
        measure(worst[len(worst) // 2 :])
    found: dict[Node, float] = {}
    for group, noise in groups.items():
        whole = sum(expected[layer] + _TINY for layer in group)
        found |= {layer: noise * ((expected[layer] + _TINY) / whole) for layer in group}
    return {layer: found[layer] for layer in layers}
