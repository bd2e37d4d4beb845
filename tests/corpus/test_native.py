"""Real models in the native engine, beside their format's own runtime."""

import numpy as np
import pytest

import corpus
import tensorplan
from tensorplan.evaluation.feeds import seeded_feeds
from tensorplan.inference import Pins

NAMES = "minilm distilgpt2 resnet50 ocr-det silero-vad basic-pitch-tflite face-detection tiny-vww"


@pytest.mark.parametrize("name", NAMES.split())
def test_it_agrees_with_the_own_runtime_and_hands_nothing_on(name, monkeypatch):
    if not (entry := corpus.MODELS[name]).path.exists():
        pytest.skip(f"{name} is not on disk")
    monkeypatch.setattr("tensorplan.engines.native.open_file", lambda *_: pytest.fail("handed on"))
    model = tensorplan.load(entry.path)
    feeds = seeded_feeds(model, Pins(shapes=entry.inputs, values=entry.values))
    found = (session := tensorplan.Session(entry.path, backend="native")).run(feeds)
    assert not session.handed_over
    for output, expected in tensorplan.Session(entry.path).run(feeds).items():
        gap = 1e-4 * (1 + abs(expected).max()) if expected.dtype.kind == "f" else 2
        np.testing.assert_allclose(found[output], expected, 0, gap)


def test_a_voice_is_cut_around_its_noise_and_its_sizes_from_data(monkeypatch):
    if not (entry := corpus.MODELS["piper"]).path.exists():
        pytest.skip("piper is not on disk")
    monkeypatch.setattr("tensorplan.engines.native.open_file", lambda *_: pytest.fail("handed on"))
    ids, without_noise = np.int64([[1, 0, 20, 0, 18, 0, 24, 0, 2]]), np.float32([0, 1, 0])
    feeds = {"input": ids, "input_lengths": np.int64([ids.size]), "scales": without_noise}
    result = tensorplan.run(entry.path, feeds, backend="native", check=True, max_error=1e-3)
    assert result.check.status == "passed"
    left = {node["op"] for piece in result.to_dict()["handed_over"] for node in piece["nodes"]}
    assert "RandomNormalLike" in left
    assert "Conv" not in left


def test_a_model_that_amplifies_rounding_compiles(tmp_path):
    entry = corpus.MODELS["minilm-int8"]
    (code := tensorplan.compile(entry.path, shapes=entry.inputs)).save(tmp_path)
    assert code.check.status == "passed"
