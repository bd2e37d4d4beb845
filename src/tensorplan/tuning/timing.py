"""Timing candidates on the traffic, in the child process that holds their engines."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

from tensorplan import formats
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.isolated import IsolatedSession, run_here
from tensorplan.engines.sessions import EngineSession, open_file
from tensorplan.evaluation.timing import Turns, in_turns
from tensorplan.evaluation.traffic import LoadTest, Traffic, under_load

_BATCH_S, _ROUNDS = 0.4, 3  # rounds are timed in batches, until the outcome is clear
_LOADED_TURN_S = 0.2
_SIDE_BY_SIDE = 3  # the original and two finalists


def time_sessions(
    first: IsolatedSession, others: Sequence[IsolatedSession], traffic: Traffic, *, is_warm: bool
) -> Turns:
    """Each time is that of a mean request, or the 99th percentile if the traffic asks for it."""
    return first.in_child(_time_here, others, traffic, is_warm)


def measure_load(session: IsolatedSession, traffic: Traffic, seconds: float) -> LoadTest:
    return session.in_child(_load_here, traffic, seconds)


def _time_here(
    first: IsolatedSession, others: Sequence[IsolatedSession], traffic: Traffic, is_warm: bool
) -> Turns:
    sessions = (first, *others)
    if traffic.clients:
        loads = [[_load_here(s, traffic, _LOADED_TURN_S) for s in sessions] for _ in range(_ROUNDS)]
        return Turns([[_cost_ns(load, traffic) for load in each] for each in loads], is_busy=False)
    calls = [partial(_run_all, session, traffic) for session in sessions]
    turns = in_turns(calls, _BATCH_S, _ROUNDS, is_warm=is_warm)
    requests = len(traffic.requests)
    return turns._replace(rounds=[[ns / requests for ns in times] for times in turns.rounds])


def _run_all(session: IsolatedSession, traffic: Traffic) -> None:
    for feeds in traffic.requests:
        run_here(session, feeds)


def _cost_ns(load: LoadTest, traffic: Traffic) -> float:
    return load.p99_ms * 1e6 if traffic.is_for_tail else 1e9 / load.requests_per_s


def _load_here(session: IsolatedSession, traffic: Traffic, seconds: float) -> LoadTest:
    served = _served(session.path, session.signature, session.config)
    under_load(served, traffic, 0)  # which warms it up, and loads the copies that callers need
    return under_load(served, traffic, seconds)


@lru_cache(_SIDE_BY_SIDE)
def _served(path: Path, signature: str | None, config: EngineConfig) -> EngineSession:
    """As `Session` would serve it."""
    return open_file(formats.load(str(path), signature), path, config)
