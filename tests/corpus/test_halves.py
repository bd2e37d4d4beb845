"""Real models in float16, on samples that `quantize` has not seen."""

import onnx
import pytest

import tensorplan
from benchmarks.halves import error_on, fresh_samples, samples_for
from corpus import MODELS


@pytest.mark.parametrize(
    "entry",
    [MODELS[name] for name in ("minilm", "silero-vad")],
    indirect=True,
    ids=lambda e: e.name,
)
def test_a_float16_file_loads_and_is_within_the_error(entry, tmp_path):
    samples, path = samples_for(entry, 16, seed=0), tmp_path / "half.onnx"
    result = tensorplan.quantize(entry.path, "float16", inputs=samples, output=path)
    onnx.checker.check_model(path, full_check=True)
    assert [each.status for each in result.confirmations[:3]] == ["passed"] * 3
    share = result.confirmations[1].figures["share_of_macs"]
    assert share >= 0.9 or (share > 0.5 and "add too much error" in result.to_dict()["notes"][1])
    fresh = fresh_samples(entry, 4)
    assert error_on(fresh, tensorplan.load(entry.path), tensorplan.load(path)) <= 0.01
