import json
from pathlib import Path

import numpy as np
import pytest

import tensorplan
from tensorplan.errors import UsageError
from tensorplan.ir import DType, Fact
from tensorplan.preprocessing.feeding import Feeder
from tensorplan.preprocessing.stored import read_preprocessing
from tests.tuning.models import with_weights

Image = pytest.importorskip("PIL.Image")
pytest.importorskip("tokenizers")
STORED = Path(__file__).parents[1] / "samples"
QUICK = "--threads", 1, "--backend", "onnxruntime", "--seconds", 3


def feeder(*shape):
    processor = read_preprocessing(STORED / "preprocessing-v1.json").processor
    return Feeder(processor, {name: Fact(DType.INT32, shape) for name in ("ids", "input_mask")})


def test_texts_are_batched_by_length_without_padding():
    from tensorplan.ir import UNKNOWN

    own = feeder(UNKNOWN, UNKNOWN)
    batches = list(own.batches([own.feeds(text) for text in ["a", "a b", "b", *["b a"] * 200]]))
    assert (batches[0].places, batches[0].feeds["ids"].tolist()) == ([0, 2], [[1], [2]])
    assert [batch.feeds["ids"].shape for batch in batches[1:]] == [(101, 2), (100, 2)]
    assert all(batch.feeds["input_mask"].all() for batch in batches)


def test_a_model_of_one_length_gets_text_cut_or_padded():
    assert feeder(1, 3).feeds("b")["input_mask"].tolist() == [[1, 0, 0]]
    assert feeder(1, 3).feeds("b a b a")["ids"].tolist() == [[2, 1, 2]]
    with pytest.raises(UsageError, match="expected a string"):
        feeder(1, 3).feeds(7)


def test_a_bare_model_takes_a_folder_of_images_with_plain_flags(cli, tmp_path):
    text = """g (float[batch, 6, 8, 3] x) => (float[batch, 5] logits) {
        a = Flatten (x)  logits = MatMul (a, w)
    }"""
    tensorplan.save(with_weights(text, w=(144, 5)), model := tmp_path / "model.onnx")
    images = np.random.default_rng(0).integers(256, size=(6, 6, 8, 3), dtype=np.uint8)
    (photos := tmp_path / "photos").mkdir()
    for at, image in enumerate(images):
        Image.fromarray(image).save(photos / f"{at}.png")
    command = "tune", model, "--inputs", photos, "-o", (plan := tmp_path / "fast"), *QUICK
    assert "--processor" in cli(*command).err
    for _ in range(2):  # the second replaces the first
        assert cli(*command, "--mean", "0.4,0.5,0.6", "--std", "0.25").status == 0
    scaled = np.float32((images / 255 - [0.4, 0.5, 0.6]) / 0.25)
    found = tensorplan.Session(plan).predict(sorted(photos.iterdir()))
    np.testing.assert_allclose(found, tensorplan.run(model, {"x": scaled})["logits"], atol=1e-4)
    np.testing.assert_array_equal(tensorplan.Session(plan).predict(images[0]), found[0])
    (photos / "0.png").rename(unnamed := tmp_path / "download")
    np.testing.assert_allclose(tensorplan.run(plan, unnamed)["logits"], found[:1], atol=1e-5)

    document = json.loads((plan / "plan.json").read_text())
    document["preprocessing"]["file"] = "../elsewhere.json"
    (plan / "plan.json").write_text(json.dumps(document))
    with pytest.raises(UsageError, match="inside the plan's folder"):
        tensorplan.Session(plan)
    with pytest.raises(UsageError, match="Tune it from its repository"):
        tensorplan.Session(model).predict(images)
