import pytest

from tensorplan.evaluation.timing import Turns
from tensorplan.tuning import leaderboard, precisions


@pytest.fixture(autouse=True)
def smaller_is_faster(monkeypatch):
    """In place of timings. OpenVINO wins ties, so that it is judged in full."""

    def ns(session):
        share = 0.9 if session.config.backend == "openvino" else 1
        return session.path.stat().st_size * share

    def time_sessions(first, others, *_, **__):
        return Turns([[ns(first), *map(ns, others)]] * 3, is_busy=False)

    def layer_times(board, candidate, model, owners):
        return {layer.op: 0.1 if candidate.mixture else 0.3 for layer in owners if layer}

    monkeypatch.setattr(leaderboard, "time_sessions", time_sessions)
    monkeypatch.setattr(precisions, "layer_times", layer_times)
    monkeypatch.setattr(leaderboard.Leaderboard, "close_engines", lambda self: None)  # it is slow
