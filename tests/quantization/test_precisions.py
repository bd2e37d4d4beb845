import os
import subprocess
import sys

import numpy as np
import pytest

import tensorplan
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.onnxruntime import traced_kernels
from tensorplan.engines.registry import find_engine
from tensorplan.engines.sessions import opened
from tensorplan.evaluation.metrics import relative_distance
from tensorplan.formats.onnx.writer import to_proto
from tensorplan.formats.scratch import written
from tensorplan.quantization import rounding
from tensorplan.quantization.layers import layers_of
from tensorplan.quantization.precisions import FOR_SIZE, FOR_SPEED
from tensorplan.quantization.quantizer import Quantizer
from tensorplan.quantization.schemes import SWITCHES
from tensorplan.tuning.activations import observed
from tests.tuning.models import cnn, mlp, normal, tied

CASES = {
    "mlp": (mlp, lambda seed: normal(2, 9, 64, seed=seed) + 3),
    "mlp at opset 18": (lambda: mlp(18), lambda seed: normal(2, 9, 64, seed=seed)),
    "cnn": (cnn, lambda seed: normal(2, 4, 12, 12, seed=seed)),
    "tied": (tied, lambda seed: np.random.default_rng(seed).integers(500, size=(2, 9))),
}
ENGINES = ("onnxruntime", "openvino")
NAMED = {precision.name: precision for precision in FOR_SPEED}


def quantizer_of(proto, draw):
    model = tensorplan.load(proto)
    layers = layers_of(model.graph)
    samples = [{"x": draw(seed)} for seed in range(8)]
    return Quantizer(model, layers, observed(model, layers, samples, 1))


def outputs(model, feeds, backend=None):
    with opened(model, EngineConfig(backend, 1)) as session:
        return session(feeds)


def everywhere(quantizer, precision):
    return quantizer.quantized(dict.fromkeys(quantizer.taking(precision), precision)).model


@pytest.mark.parametrize("case", CASES)
def test_each_precision_is_as_close_as_its_bits_allow(case):
    make, draw = CASES[case]
    quantizer, feeds = quantizer_of(make(), draw), {"x": draw(99)}
    expected = outputs(quantizer.model, feeds)
    for precision in (*FOR_SPEED, *FOR_SIZE):
        fast = [
            name
            for name in (*ENGINES, "native")
            if precision.key in find_engine(name).fast_precisions
        ]
        for backend in (fast or [None]) if quantizer.taking(precision) else ():
            found = outputs(everywhere(quantizer, precision), feeds, backend)
            allowed = {16: 0.002, 5: 0.25}.get(precision.bits, 0.05)
            allowed = 0.008 if precision.name == "bfloat16" else allowed
            assert 0 < relative_distance(expected, found) < allowed, (precision, backend)


@pytest.mark.parametrize(
    ("case", "name", "kernel", "count"),
    [
        ("mlp", "int8 rotated", "MatMulIntegerToFloat", 3),
        ("mlp", "int8 in blocks", "MatMulNBits", 3),
        ("cnn", "int8 static", "QLinearConv", 4),
        ("cnn", "int8 static", "QLinearAdd", 1),
    ],
)
def test_onnx_runtime_runs_them_on_integer_kernels(case, name, kernel, count):
    make, draw = CASES[case]
    with written(everywhere(quantizer_of(make(), draw), NAMED[name])) as path:
        kernels = [
            traced.op for traced in traced_kernels(path, {"x": draw(0)}, EngineConfig(threads=1))
        ]
    assert kernels.count(kernel) == count


def test_rotating_helps_where_single_elements_stand_out():
    def draw(seed):
        x = normal(1, 32, 64, seed=seed)
        return np.where(abs(x) > 2.4, 30 * x, x)

    quantizer, feeds = quantizer_of(mlp(), draw), {"x": draw(99)}
    expected = outputs(quantizer.model, feeds)
    rotated, plain = (
        relative_distance(expected, outputs(everywhere(quantizer, NAMED[name]), feeds))
        for name in ("int8 rotated", "int8 dynamic")
    )
    assert rotated < 0.7 * plain


@pytest.mark.parametrize("shape", [(0, 3, 64), (2, 0, 64), (1, 1, 64)])
def test_an_empty_or_silent_input_still_runs(shape):
    model = everywhere(quantizer_of(mlp(), CASES["mlp"][1]), NAMED["int8 rotated"])
    y = outputs(model, {"x": np.zeros(shape, np.float32)})["y"]
    assert y.shape == shape
    assert np.isfinite(y).all()


def test_tied_weights_are_stored_once():
    quantizer = quantizer_of(tied(), CASES["tied"][1])
    sizes = [to_proto(m).ByteSize() for m in (quantizer.model, everywhere(quantizer, FOR_SIZE[1]))]
    assert sizes[1] < 0.28 * sizes[0]


@pytest.mark.parametrize(("case", "name"), [("mlp", "int8 rotated"), ("cnn", "int8 static")])
def test_a_switch_does_what_quantizing_that_layer_does(case, name):
    make, draw = CASES[case]
    quantizer, feeds, precision = quantizer_of(make(), draw), {"x": draw(99)}, NAMED[name]
    layers, expected = quantizer.taking(precision), outputs(quantizer.model, feeds)
    with opened(quantizer.switchable(layers, precision)) as switchable:
        for index, layer in enumerate(layers):
            alone = outputs(quantizer.quantized({layer: precision}).model, feeds)
            switched = switchable({**feeds, SWITCHES: np.arange(len(layers)) == index})
            errors = [relative_distance(expected, found) for found in (alone, switched)]
            assert errors[0] == pytest.approx(errors[1], rel=0.5)


def test_no_pair_of_products_can_saturate():
    integers, _ = rounding.for_products(normal(257, 300))
    pairs = integers[:-1].reshape(-1, 2, 300).astype(int)
    assert 255 * np.maximum(pairs, 0).sum(1).max() <= 32767
    assert 255 * np.minimum(pairs, 0).sum(1).min() >= -32768
    assert abs(integers).max(0).mean() > 80  # where 7 bits would give 64


def test_a_file_is_as_close_on_a_processor_without_vnni(tmp_path):
    """oneDNN's variable has OpenVINO use AVX2's kernels, whose sums of pairs saturate."""
    quantizer, x = quantizer_of(mlp(), CASES["mlp"][1]), normal(2, 9, 64) + 3
    tensorplan.save(model := everywhere(quantizer, NAMED["int8 rotated"]), tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", x=x)
    command = "-m tensorplan run m.onnx --backend openvino --inputs x.npz --outputs y.npz"
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, *command.split()], cwd=tmp_path, env=environment, check=True)
    here = outputs(model, {"x": x}, "openvino")
    assert relative_distance(here, dict(np.load(tmp_path / "y.npz"))) < 0.003
