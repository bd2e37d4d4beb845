"""Nothing here depends on which candidate is faster: the timings are made up."""

import json
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorplan
from tensorplan.cli.main import main
from tensorplan.engines.isolated import IsolatedSession
from tensorplan.errors import UsageError
from tensorplan.evaluation.metrics import relative_distance
from tensorplan.evaluation.timing import Turns
from tensorplan.tuning import leaderboard, precisions
from tensorplan.tuning.clock import Clock
from tests import oracle
from tests.tuning.models import mlp, normal, with_weights

SAMPLES = {"x": normal(16, 1, 32, 64)}
QUICK = {"threads": 1, "backends": "onnxruntime"}


def touchy():
    """The output is the small difference of two large terms, of which one is `touchy`'s."""
    large = 10 * normal(64, 64)
    return with_weights(
        """g (float[batch, rows, 64] x) => (float[batch, rows, 64] y) {
            [easy] a = MatMul (x, w1)  [touchy] b = MatMul (a, w2)
            c = Einsum <equation = "bri,io->bro"> (a, w3)  y = Sub (b, c)
        }""",
        w1=(64, 64),
        w2=large,
        w3=large + normal(64, 64, seed=1),
    )


def fresh_error(proto, source):
    with tensorplan.Session(proto) as original, tensorplan.Session(source) as tuned:
        feeds = [{"x": normal(1, 32, 64, seed=seed)} for seed in range(1, 20)]
        return max(relative_distance(original.run(x), tuned.run(x)) for x in feeds)


def test_the_touchy_layer_stays_wide_and_the_error_holds():
    result = tensorplan.tune(touchy(), inputs=SAMPLES, max_error=0.03, **QUICK)
    assert list(result.to_dict()["layers"]) == ["easy"]
    (wide,) = result.wide_layers
    assert (wide.name, wide.reason) == ("touchy", "sensitive")
    assert wide.error > 0.03 > fresh_error(touchy(), result) > 0
    assert "it alone would add" in str(result)
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


def test_by_default_only_rounding_is_allowed():
    result = tensorplan.tune(mlp(), inputs=SAMPLES, threads=1)
    assert not any(candidate.precisions for candidate in result.candidates)
    assert {candidate.engine["backend"] for candidate in result.candidates} == {
        "onnxruntime",
        "openvino",
        "native",
    }
    assert fresh_error(mlp(), result) < 1e-5


def test_nothing_slower_is_chosen(monkeypatch):
    def slower(first, others, *_, **__):
        return Turns([[1, *[1.3] * len(others)]] * 3, is_busy=True)

    monkeypatch.setattr(leaderboard, "time_sessions", slower)
    for goal in ("speed", "size"):
        result = tensorplan.tune(mlp(), inputs=SAMPLES, max_error=0.5, goal=goal, **QUICK)
        assert result.candidates[0].chosen
        assert (result.speedup, result.error) == (1, 0)
        assert "This machine was busy" in str(result)


def test_the_smallest_file_within_the_error():
    sizes = []
    for max_error in (0.002, 0.03):
        result = tensorplan.tune(mlp(), inputs=SAMPLES, max_error=max_error, goal="size", **QUICK)
        assert fresh_error(mlp(), result) < max_error
        sizes += [c.file_bytes / mlp().ByteSize() for c in result.candidates if c.chosen]
    assert sizes == pytest.approx([0.5, 0.27], abs=0.03)


def test_a_metric_of_the_users_own():
    def signs_that_differ(expected, found):
        return np.mean(np.sign(expected["y"]) != np.sign(found["y"]))

    result = tensorplan.tune(
        touchy(), inputs=SAMPLES, metric=signs_that_differ, max_error=0.015, **QUICK
    )
    assert list(result.to_dict()["layers"]) == ["easy"]
    with pytest.raises(UsageError, match="the metric failed: KeyError"):
        tensorplan.tune(mlp(), inputs=SAMPLES, metric=lambda a, b: a["z"], **QUICK)


@pytest.mark.parametrize("last", ["y = Add (a, large)", "b = Sub (a, large)  y = Sigmoid (b)"])
def test_it_stays_exact_where_seeded_inputs_tell_nothing(last):
    large = np.float32([1e5 if "Add" in last else 20])
    text = f"g (float[8, 64] x) => (float[8, 64] y) {{ a = MatMul (x, w)  {last} }}"
    result = tensorplan.tune(with_weights(text, w=(64, 64), large=large), max_error=0.1, **QUICK)
    assert not any(candidate.precisions for candidate in result.candidates)
    assert "the model was kept exact" in str(result)


def test_a_random_model_is_left_alone():
    model = oracle.proto("g (float[4] x) => (float[4] y) { y = RandomNormalLike (x) }")
    result = tensorplan.tune(model, max_error=0.1, **QUICK)
    assert len(result.candidates) == 1
    assert "other outputs each time" in str(result)


def crash(session):
    __import__("os").abort()


def test_a_crash_is_a_row(monkeypatch):
    run = IsolatedSession.__call__

    def crashing(self, feeds):
        return self.in_child(crash) if self.config.backend == "openvino" else run(self, feeds)

    monkeypatch.setattr(IsolatedSession, "__call__", crashing)
    result = tensorplan.tune(mlp(), inputs=SAMPLES, max_error=0.1, threads=1)
    failures = {c.failure for c in result.candidates if c.engine["backend"] == "openvino"}
    assert failures == {"openvino cannot run the model: it crashed"}
    assert result.speedup > 2


def test_an_interrupt_keeps_the_best_so_far(monkeypatch, tmp_path):
    announce = Clock.announce

    def interrupted(self, *arguments):
        if "best so far: 3" in self.best or "best so far: 2" in self.best:
            raise KeyboardInterrupt
        announce(self, *arguments)

    monkeypatch.setattr(Clock, "announce", interrupted)
    result = tensorplan.tune(mlp(), inputs=SAMPLES, max_error=0.1, output=tmp_path, **QUICK)
    assert result.to_dict()["ending"] == "interrupted"
    assert 0 < fresh_error(mlp(), tmp_path) < 0.1


def test_without_time_the_original_stands():
    result = tensorplan.tune(mlp(), inputs=SAMPLES, max_error=0.1, seconds=0.001, **QUICK)
    assert (result.to_dict()["ending"], len(result.candidates)) == ("out of time", 1)


def test_the_command_writes_a_plan_that_runs_and_checks(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(), "m.onnx")
    np.savez("many.npz", **SAMPLES)
    np.savez("one.npz", x=normal(1, 5, 64))
    flags = "--inputs many.npz --dim batch=1 --max-error 5% --threads 1 --backend onnxruntime"
    assert main(f"tune m.onnx -o fast {flags} --json".split()) == 0
    report = json.loads(capsys.readouterr().out)
    assert report == json.loads(Path("fast/plan.json").read_text())
    assert 0 < report["error"] < report["max_error"] == 0.05
    assert main(["run", "fast", "--inputs", "one.npz", "--against", "m.onnx"]) == 0
    assert main(["run", "fast", "--inputs", "one.npz", "--check"]) == 2
    assert "--against" in capsys.readouterr().err
    assert main(f"tune m.onnx -o m.onnx {flags}".split()) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": -1}, "must be 0 or more"),
        ({"max_error": float("nan")}, "must be 0 or more"),
        ({"seconds": 0}, "must be above 0"),
        ({"goal": "sped"}, "Did you mean 'speed'"),
        ({"backends": "litert"}, "no backend for onnx models"),
        ({"dims": {"bach": 1}}, "Did you mean 'batch'"),
        ({}, "to run it, add"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(UsageError, match=message):
        tensorplan.tune(mlp(), **options)


def test_fewer_layers_are_tried_where_all_of_them_are_too_many(monkeypatch):
    """The layers' own errors say that all would fit, but the measurement says otherwise."""
    monkeypatch.setattr(
        precisions, "FOR_SPEED", [p for p in precisions.FOR_SPEED if p.name == "int8 rotated"]
    )
    whole = tensorplan.tune(mlp(), inputs=SAMPLES, max_error=0.5, **QUICK)
    monkeypatch.setattr(
        precisions, "layer_noise", lambda _, __, layers, *___: dict.fromkeys(layers, 1e-9)
    )
    part = tensorplan.tune(mlp(), inputs=SAMPLES, max_error=whole.error, **QUICK)
    assert 0 < len(part.to_dict()["layers"]) < len(whole.to_dict()["layers"])
