from importlib.util import find_spec

import numpy as np
import onnx
import pytest

import tensorplan
from tensorplan.errors import CheckError, UsageError
from tests import oracle
from tests.targets.models import CNN, ENCODER, fresh_error, samples_for, saved, source_of

# Channel 0 passes through `far` at 300 times the size of the others, and no weight can undo that.
TOUCHY = """g (float[4, 32] x) => (float[4, 32] y) {
    a = MatMul(x, Query) b = Tanh(a) [touchy] far = Add(b, Offset) c = Sin(far)
    d = MatMul(c, Up) e = Relu(d) y = MatMul(e, Down) }"""


def quantized(source, folder, **options):
    path, output = saved(source, folder), folder / "npu.onnx"
    options = {"inputs": samples_for(source), **options}
    result = tensorplan.quantize(path, "qnn-htp", output=output, **options)
    onnx.checker.check_model(output, full_check=True)
    session = oracle.session(onnx.load(output))
    return result, fresh_error(source, lambda feeds: session.run(None, feeds)[0])


@pytest.mark.parametrize("text", [CNN, ENCODER], ids=["cnn", "encoder"])
@pytest.mark.parametrize(("precision", "most"), [("int8", 0.06), ("int16", 0.02)])
def test_the_npu_takes_a_whole_model_in_one_precision(text, precision, most, tmp_path):
    result, error = quantized(source_of(text), tmp_path, precision=precision, max_error=0.2)
    assert error < most
    assert {layer.precision for layer in result.layers} == {precision}
    if find_spec("onnxruntime_qnn"):
        assert [each.status for each in result.confirmations] == ["passed", "passed"]
        assert result.confirmations[0].figures["nodes_on_cpu"] == 0


def test_only_the_layers_that_need_16_bits_get_them(tmp_path):
    source = source_of(TOUCHY, Offset=300 * np.eye(32)[0])
    result, error = quantized(source, tmp_path, max_error=0.06)
    precisions = {layer.name: layer.precision for layer in result.layers}
    assert error < 0.06
    assert precisions["touchy"] == "int16"
    assert "int8" in precisions.values()


def test_an_error_that_cannot_be_met_writes_nothing_and_blames_layers(tmp_path):
    with pytest.raises(CheckError, match=r"(?s)The best has .*add the most error"):
        quantized(source_of(CNN), tmp_path, max_error=0.0005)
    assert not (tmp_path / "npu.onnx").exists()


def test_channels_of_unlike_sizes_are_equalized(tmp_path):
    text = """g (float[4, 32] x) => (float[4, 32] y) {
        a = MatMul(x, Up) b = Relu(a) y = MatMul(b, Down) }"""
    random, sizes = np.random.default_rng(0), np.geomspace(1, 30, 64)
    up, down = random.normal(size=(32, 64)) * sizes, random.normal(size=(64, 32)) / sizes[:, None]
    assert quantized(source_of(text, Up=up, Down=down), tmp_path, precision="int8")[1] < 0.035


def test_one_token_with_a_huge_element_does_not_ruin_the_others_before_a_norm(tmp_path):
    text = """g (float[64, 32] x) => (float[64, 32] y) {
        a = Add(x, Offset) y = LayerNormalization(a, Gain, Shift) }"""
    (offset := np.zeros((64, 32)))[0, 0] = 500
    source = source_of(text, Offset=offset, Gain=np.ones(32))
    assert quantized(source, tmp_path, precision="int8", max_error=0.5)[1] < 0.2  # unclipped, 0.5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"inputs": None}, "real samples"),
        ({"inputs": samples_for(source_of(CNN), 2)}, "4 or more"),
        ({"max_ram": 1000}, "does not apply to qnn-htp"),
        ({"precision": "int4"}, "int4"),
    ],
)
def test_bad_requests_name_their_cause(options, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        quantized(source_of(CNN), tmp_path, **options)


def test_the_float_model_is_never_written_over(cli, tmp_path):
    path = saved(source_of(CNN), tmp_path)
    result = cli("quantize", path, "--for", "float16", "--inputs", path, "-o", path)
    assert result.status == 2
    assert "would be lost" in result.err
