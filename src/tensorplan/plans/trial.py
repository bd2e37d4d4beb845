"""Runs of a model or a plan that are timed or checked."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from statistics import median
from time import perf_counter_ns
from typing import NamedTuple

from tensorplan.engines.base import Handover, Tensors
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.registry import find_engine
from tensorplan.evaluation.half_precision import as_on_gpu, needs_emulation
from tensorplan.evaluation.scoring import Score
from tensorplan.evaluation.verdict import Verdict
from tensorplan.formats.scratch import written
from tensorplan.ir import Model
from tensorplan.plans.plan import StoredPiece, StoredPlan
from tensorplan.plans.runner import OpenPiece, PlanRunner, open_plan

_RUNS_FOR_HANDOVERS = 3


class RunCheck(NamedTuple):
    reference: str  # what the outputs were compared with
    verdict: Verdict
    mismatches: list[str]
    divergence: str | None = None  # a sentence on where the mismatches begin
    scores: Sequence[Score] = ()


@dataclass(frozen=True)
class Trial:
    origin: str
    stages: Sequence[OpenPiece]
    outputs: Tensors
    is_seeded: bool
    runs: int
    piece_ns: Sequence[float]  # medians
    total_ns: float
    handovers: Sequence[Handover] = ()  # with their median times
    check: RunCheck | None = None


class Timed(NamedTuple):
    """The outputs of the first run, and median times."""

    outputs: Tensors
    piece_ns: list[float]
    total_ns: float
    handovers: list[Handover]


def timed(runner: PlanRunner, feeds: Tensors, runs: int) -> Timed:
    """More than one run is timed only after a first, which warms the engines up."""
    times, handed = [], []
    outputs: Tensors | None = None
    for _ in range(runs + 1 if runs > 1 else runs):  # with one to warm up
        start_ns = perf_counter_ns()
        results = runner(feeds)
        times.append((perf_counter_ns() - start_ns, *runner.piece_ns))
        handed.append(runner.handovers())
        outputs = outputs or results
    total_ns, *piece_ns = map(median, zip(*times[-runs:], strict=True))
    handovers = [
        each[0]._replace(ns=median(h.ns or 0 for h in each) or None)
        for each in zip(*handed[-runs:], strict=True)
    ]
    return Timed(outputs or {}, piece_ns, total_ns, handovers)


def handovers_of(model: Model, config: EngineConfig, feeds: Tensors) -> list[Handover]:
    """What an engine leaves to another, with its time."""
    if not (engine := find_engine(str(config.backend))).hands_over:
        return []
    with written(model) as path:
        if not engine.refusals(model, path, config):
            return []
        plan = replace(
            StoredPlan.of_model(model, path), pieces=[StoredPiece(model, path, engine=config)]
        )
        with closing(open_plan(plan, EngineConfig())) as runner:
            return timed(runner, feeds, _RUNS_FOR_HANDOVERS).handovers


def hides_rounding(plan: StoredPlan, asked: EngineConfig) -> bool:
    """Whether some piece's 16-bit floats would be computed more finely than on a GPU."""
    return any(_hides_rounding(plan, piece, asked) for piece in plan.pieces)


def _hides_rounding(plan: StoredPlan, piece: StoredPiece, asked: EngineConfig) -> bool:
    delegate = EngineConfig(asked.backend or plan.backend, device=asked.device or plan.provider)
    config = delegate if piece.delegated else piece.engine or EngineConfig()
    return needs_emulation(piece.model, config)


@contextmanager
def opened_as_on_gpu(plan: StoredPlan, asked: EngineConfig) -> Iterator[PlanRunner]:
    """The plan, with 16-bit floats rounded after each op. Its times then mean nothing."""
    with ExitStack() as stack:

        def emulated(piece: StoredPiece) -> StoredPiece:
            model = as_on_gpu(piece.model)
            return piece._replace(model=model, path=stack.enter_context(written(model)))

        pieces = [emulated(p) if _hides_rounding(plan, p, asked) else p for p in plan.pieces]
        yield stack.enter_context(closing(open_plan(replace(plan, pieces=pieces), asked)))
