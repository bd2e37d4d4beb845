"""`tune` with targets for task metrics, and for the traffic."""

import json

import numpy as np
import pytest

import tensorplan
from tensorplan.errors import UsageError
from tests.tuning.models import mlp, normal, with_weights

QUICK = {"threads": 1, "seconds": 60, "backends": "onnxruntime"}


def classifier():
    text = """g (float[batch, 64] x) => (float[batch, 10] logits) {
        a = MatMul (x, w1)  b = Relu (a)  logits = MatMul (b, w2)
    }"""
    return with_weights(text, w1=(64, 256), w2=(256, 10))


def test_a_cosine_is_kept_on_fresh_samples():
    tuning = tensorplan.tune(
        mlp(), inputs={"x": normal(40, 5, 64)}, keep={"cosine": 0.999}, **QUICK
    )
    fresh = {"x": normal(100, 5, 64, seed=1)}
    a, b = (tensorplan.run(each, fresh)["y"] for each in (mlp(), tuning))
    cosines = (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
    assert 0.999 <= cosines.mean() < 0.999999
    assert (tuning.metrics[0].status, tuning.to_dict()["max_error"]) == ("kept", None)
    assert "at least 0.999 is kept" in repr(tuning)
    assert "cosine" in tuning.to_html()
    checked = tensorplan.run(tuning, [fresh], check=True).to_dict()
    assert json.loads(json.dumps(checked, allow_nan=False))["check"]["tolerance"] is None


def test_a_target_that_no_quantized_layer_keeps_leaves_the_floats():
    keep = {"snr": 75}
    tuning = tensorplan.tune(mlp(), inputs={"x": normal(16, 5, 64)}, keep=keep, **QUICK)
    assert not tuning.to_dict()["layers"]
    assert "at least 75.0 is kept" in repr(tuning)
    assert any(candidate.precisions for candidate in tuning.candidates)


def test_labels_give_the_drop_in_accuracy():
    x = normal(150, 64)
    labels = tensorplan.run(classifier(), {"x": x})["logits"].argmax(1)
    keep = {"accuracy_drop": 0.1}
    tuning = tensorplan.tune(classifier(), inputs={"x": x, "labels": labels}, keep=keep, **QUICK)
    drop, top1 = tuning.metrics[:2]
    assert tuning.to_dict()["layers"]
    assert drop.value == pytest.approx(1 - top1.value)
    assert drop.high <= 0.1


def test_too_few_samples_get_the_number_that_is_needed(cli, tmp_path):
    tensorplan.save(classifier(), model := tmp_path / "model.onnx")
    np.savez(samples := tmp_path / "x.npz", x=normal(40, 64))
    result = cli("tune", model, "--inputs", samples, "--keep", "top1=98%", "-o", tmp_path / "fast")
    assert result.status == 2
    assert "takes 153 or more different samples, and there are 40" in result.err


@pytest.mark.parametrize(
    ("keep", "cause"),
    [
        ({"cosine": 99.9}, "below 1"),
        ({"top1": "high"}, "a number"),
        ({"top1": 0.9}, "real samples"),
    ],
)
def test_bad_targets(keep, cause):
    with pytest.raises(UsageError, match=cause):
        tensorplan.tune(classifier(), keep=keep)


def test_metrics_that_suit_are_shown_unasked_and_a_metric_sees_the_inputs():
    def metric(expected, found, inputs):
        return np.abs(expected["logits"] - found["logits"]).max() / np.abs(inputs["x"]).max()

    samples = {"x": normal(16, 64)}
    tuning = tensorplan.tune(classifier(), inputs=samples, metric=metric, max_error=0.1, **QUICK)
    assert [score.metric for score in tuning.metrics] == ["top1", "top5", "kl"]


def test_the_mix_of_sizes_is_timed_under_the_clients():
    shapes = [(1, 2), (4, 9), (2, 30), (1, 5)]
    samples = [{"x": normal(*shape, 64, seed=at)} for at, shape in enumerate(shapes)]
    tuning = tensorplan.tune(
        mlp(), inputs=samples, clients=2, goal="tail", **QUICK | {"seconds": 8}
    )
    traffic = tuning.to_dict()["traffic"]
    assert {tuple(each["x"][:2]) for each in traffic["requests"]} >= {(4, 9), (2, 30)}
    assert 0 < traffic["tuned"]["median_ms"] <= traffic["tuned"]["p99_ms"]
    assert "99th percentile" in repr(tuning)


def test_a_check_ends_once_the_target_is_out_of_reach():
    """These samples allow no change at all, and near ties make a few. Those are given last."""
    x = normal(2000, 64)
    logits = np.sort(tensorplan.run(classifier(), {"x": x})["logits"])
    closest = x[np.argsort(logits[:, -1] - logits[:, -2])]
    samples = np.concatenate([closest[-145:], closest[:8]])
    tuning = tensorplan.tune(classifier(), inputs={"x": samples}, keep={"top1": 0.98}, **QUICK)
    refused = [c for c in tuning.candidates if c.held_out and not c.within_error]
    assert refused
    assert all(candidate.samples <= 24 for candidate in refused)
    assert tuning.metrics[0].status == "kept"
    assert "near ties first" in " ".join(repr(tuning).split())


def test_preparing_counts_towards_the_seconds_up_to_a_quarter(monkeypatch):
    given, moments = [], iter([0, 5, 0, 500])
    monkeypatch.setattr("tensorplan.api.tuning.monotonic", lambda: next(moments))

    def search(model, pins, samples, options, folder):
        given.append(options.seconds)
        raise UsageError("enough")

    monkeypatch.setattr("tensorplan.api.tuning.search", search)
    for _ in range(2):
        with pytest.raises(UsageError, match="enough"):
            tensorplan.tune(classifier(), dims={"batch": 1}, seconds=100)
    assert given == [95, 75]


def test_a_metric_that_does_not_suit_exits_with_those_that_do(cli, tmp_path):
    tensorplan.save(classifier(), model := tmp_path / "model.onnx")
    np.savez(samples := tmp_path / "x.npz", x=normal(40, 64))
    terms = "--inputs", samples, "--keep", "detections=0.9"
    result = cli("tune", model, *terms, "-o", tmp_path / "fast")
    assert result.status == 2
    assert "Metrics that suit this model: cosine, top1" in " ".join(result.err.split())
