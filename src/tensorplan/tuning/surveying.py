"""What each precision gains in each layer, and what it costs in error, both by measurement."""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil
from statistics import fmean

import numpy as np

from tensorplan import formats
from tensorplan.cost.timing import MeasuredKernel
from tensorplan.ir import Model
from tensorplan.placement.engine import Engine
from tensorplan.runtime.backends import Tensors
from tensorplan.runtime.distances import relative_distance
from tensorplan.runtime.isolated import IsolatedSession
from tensorplan.runtime.profiling import measured_kernels
from tensorplan.tuning.candidates import Candidate
from tensorplan.tuning.contest import Contest
from tensorplan.tuning.layers import Layer
from tensorplan.tuning.narrowing import SWITCHES, Narrower
from tensorplan.tuning.precisions import Precision

_PROFILED_RUNS = 3
_MOST_SAMPLES = 6


def layer_times(
    contest: Contest, candidate: Candidate, model: Model, owners: Sequence[Layer | None]
) -> dict[Layer, float]:
    """Each layer's time, as a share of the original's. `owners` has the layer of each node."""
    contest.announce(f"profiling {candidate.form} on {candidate.engine}")
    contest.make_room()
    kernels = contest.session(model, candidate).in_child(
        _profile, contest.samples.fitted[0], contest.original_ns / (candidate.speedup or 1)
    )
    times: defaultdict[Layer, float] = defaultdict(float)
    for positions, ns in kernels:
        layers = {layer for position in positions if (layer := owners[position])}
        for layer in layers:
            times[layer] += ns / len(layers) / contest.original_ns
    return times


def _profile(session: IsolatedSession, feeds: Tensors, ns: float) -> list[tuple[list[int], float]]:
    model = formats.load(str(session.path))
    positions = {node: position for position, node in enumerate(model.graph.nodes)}
    kernels: list[MeasuredKernel] = measured_kernels(
        model, feeds, session.backend, session.options, ns, _PROFILED_RUNS
    )
    return [([positions[node] for node in kernel.nodes], kernel.ns) for kernel in kernels]


def layer_noise(
    contest: Contest, narrower: Narrower, layers: list[Layer], precision: Precision, seconds: float
) -> dict[Layer, float]:
    """The square of the error at the outputs, with that layer alone narrow.

    Where there is no time to run each layer alone, neighbours are run together and share it.
    """
    runs = max(seconds / contest.run_s, 1)
    size = ceil(len(layers) / runs)
    samples = contest.samples.fitted[: min(max(int(runs / len(layers)), 1), _MOST_SAMPLES)]
    noise: dict[Layer, float] = {}
    contest.make_room()
    with contest.passing(narrower.switchable(layers, precision)) as (path, model):
        engine = Engine("onnxruntime", contest.original.engine.threads)
        session = contest.session(model, Candidate("", engine, path=path))
        try:
            for start in range(0, len(layers), size):
                contest.announce(f"{precision.name} in layer {start + 1} of {len(layers)}")
                switches = {SWITCHES: np.arange(len(layers)) // size == start // size}
                errors = [
                    relative_distance(contest.expected(sample), session({**sample, **switches}))
                    for sample in samples
                ]
                group = layers[start : start + size]
                noise |= dict.fromkeys(group, fmean(error**2 for error in errors) / len(group))
        finally:
            session.close()
    return noise
