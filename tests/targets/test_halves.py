import numpy as np
import onnx
import pytest

import tensorplan
from tensorplan.errors import UsageError
from tensorplan.evaluation.half_precision import as_on_gpu
from tensorplan.formats.onnx.writer import to_proto
from tensorplan.targets import halves
from tensorplan.targets.base import Confirmation
from tests import oracle
from tests.quantization.test_halves import CHAIN, source_of

RANDOM = np.random.default_rng(1)
SAMPLES = [{"x": np.float32(RANDOM.normal(size=(8, 32)))} for _ in range(17)]
FRESH = SAMPLES.pop()


@pytest.fixture(autouse=True)
def _without_webgpu(monkeypatch):
    monkeypatch.setattr(halves.webgpu, "PACKAGE", "a-package-that-is-missing")


def quantized(source, folder, half="float16", saving=None, **options):
    onnx.save(source, path := folder / "model.onnx", **saving or {})
    return tensorplan.quantize(path, half, inputs=SAMPLES, output=folder / "half.onnx", **options)


def fresh_error(source, model):
    (expected,) = oracle.session(source).run(None, FRESH)
    (actual,) = oracle.session(to_proto(as_on_gpu(model))).run(None, FRESH)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("half", "most", "statuses"),
    [
        ("float16", 0.002, "passed passed passed skipped"),
        ("bfloat16", 0.02, "passed passed skipped"),
    ],
)
def test_a_file_with_external_weights_converts(half, most, statuses, tmp_path):
    saving = {"save_as_external_data": True, "location": "weights"}
    result = quantized(source_of(CHAIN, opset=13), tmp_path, half, saving)
    (tmp_path / "weights").rename(tmp_path / "gone")
    written = tensorplan.load(tmp_path / "half.onnx")
    assert most / 20 < fresh_error(source_of(CHAIN), written) < most
    assert [layer.precision for layer in result.layers] == [half] * 3
    assert [each.status for each in result.confirmations] == statuses.split()
    assert result.confirmations[1].figures["share_of_macs"] == 1


def test_the_search_keeps_a_sensitive_layer_in_float32(tmp_path):
    source = source_of("""g (float[N, 32] x) => (float[N, 32] y) <float offset = {900}> {
        a = MatMul(x, U) b = MatMul(a, V) far = Add(b, offset) c = Tanh(b) near = Sub(far, offset)
        d = Mul(near, c) y = MatMul(d, W) }""")
    result = quantized(source, tmp_path)
    assert [layer.precision for layer in result.layers] == ["float16", "float32", "float16"]
    assert fresh_error(source, result.model) < 0.01
    assert result.to_dict()["notes"] == [
        "66.7% of the MACs on the samples are in float16.",
        "33.3% of the MACs stay as they were. For each such layer, it would add too much error.",
    ]


def test_each_call_of_a_function_has_its_own_precision(tmp_path):
    source = source_of("""g (float[N, 32] x) => (float[N, 32] y) {
        a = local.scaled<by=1.0>(x, U) b = local.scaled<by=1e4>(a, V) y = Identity(b) }
        <domain: "local", opset_import: ["" : 22]>
        scaled <by> (x, w) => (y) { k = Constant<value_float: float = @by>() s = Mul(x, k)
        p = MatMul(s, w) y = Tanh(p) }""")
    result = quantized(source, tmp_path)
    assert [layer.precision for layer in result.layers] == ["float16", "float32"]
    assert "too large for float16" in result.layers[1].reason


def test_bfloat16_keeps_an_opset_in_which_the_model_runs(tmp_path):
    source = source_of(
        """g (float[N, 32] x) => (float[N, 32] y) <float one = {1}> {
        r = RandomUniformLike(x) s = Floor(r) a = Add(x, s) y = MatMul(a, U) }""",
        opset=17,
    )
    assert fresh_error(source, quantized(source, tmp_path, "bfloat16").model) < 0.02


def failure(error=None, finding="it is off"):
    return Confirmation("WebGPU", "failed", finding, {} if error is None else {"error": error})


@pytest.mark.parametrize(
    ("narrow", "wide", "status"),
    [
        (failure(0.03), None, "differs"),
        (failure(1e30), None, "failed"),
        (failure(finding="cannot load the model"), None, "failed"),
        (failure(finding="cannot load it: Failed to get a WebGPU adapter"), None, "skipped"),
        (failure(0.5), failure(0.5), "skipped"),
        (failure(finding="cannot run the model: it took over 60 s"), None, "skipped"),
    ],
)
def test_webgpu_fails_a_file_only_for_the_files_own_fault(narrow, wide, status):
    wide = wide or Confirmation("WebGPU", "passed", "")
    assert halves.webgpu_verdict(narrow, lambda: wide, 0.01).status == status


@pytest.mark.parametrize(("half", "chip"), [("float16", "sm8650"), ("bfloat16", "webgpu")])
def test_other_chips_are_refused(half, chip):
    with pytest.raises(UsageError, match="chip"):
        tensorplan.quantize("model.onnx", half, chip=chip)


def test_the_float_model_is_not_written_over_under_another_name(tmp_path):
    onnx.save(source_of(CHAIN), original := tmp_path / "float.onnx")
    (link := tmp_path / "link.onnx").hardlink_to(original)
    with pytest.raises(UsageError, match="the float model"):
        tensorplan.quantize(original, "float16", inputs=SAMPLES, output=link)
    with pytest.raises(UsageError, match="the float model"):
        tensorplan.quantize(original, "float16", inputs=SAMPLES).save(original)
