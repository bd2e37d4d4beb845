"""Cost and memory are those of the model as its target runs it."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import tensorplan
from tensorplan.cost.catalog import find_device
from tensorplan.cost.costs import costs_of
from tensorplan.inference import infer
from tests import oracle, quantized

NPU = tensorplan.Device(50, 20, overlap=True, matrix_gigaops={"float32": 100, "int8": 4000})
SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twins")
    return quantized.cnn(folder, "QDQ"), quantized.cnn(folder, "QOperator")


def test_a_qdq_model_costs_what_its_qoperator_twin_does(twins):
    qdq, twin = (tensorplan.analyze(path, device=NPU).totals for path in twins)
    assert qdq.macs == twin.macs
    assert qdq.latency_ms == pytest.approx(twin.latency_ms, rel=0.001)
    assert qdq.peak_activation_bytes == twin.peak_activation_bytes


def test_the_groups_are_those_that_onnx_runtime_forms(twins, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(twins[0], options, ["CPUExecutionProvider"])
    real = [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]
    assert "QLinearConv" in real
    kernels = costs_of(infer(tensorplan.load(twins[0])), NPU).lowered.kernels()
    assert Counter(kernel.op for kernel in kernels) == Counter(
        op.removeprefix("QLinear").replace("QGemm", "Gemm") for op in real
    )


def test_an_op_without_a_quantizer_after_it_stays_in_floats():
    model = oracle.model("""g (int8[64, 64] x) => (y) <float s = {0.1}> {
        a = DequantizeLinear (x, s) y = Softmax (a) }""")
    analysis = tensorplan.analyze(model, device=NPU)
    assert [node.bytes for node in analysis.nodes] == [64 * 64 * 5 + 4, 64 * 64 * 8]


def product_with_weights(nodes, dtype=np.float32):
    model = oracle.proto(f"g (float[1, 512] x) => (y) {{ {nodes} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((512, 512), dtype), "w"))
    return model


@pytest.mark.parametrize(
    ("nodes", "dtype"),
    [
        ("t = Transpose (w) y = MatMul (x, t)", np.float32),
        ("t = Cast <to = 1> (w) y = MatMul (x, t)", np.float16),
    ],
)
def test_work_on_constants_is_done_once_on_loading(nodes, dtype):
    plain = tensorplan.analyze(product_with_weights("y = MatMul (x, w)"), device="h100").totals
    analysis = tensorplan.analyze(product_with_weights(nodes, dtype), device="h100")
    assert (analysis.totals.latency_ms, analysis.totals.bytes) == (plain.latency_ms, plain.bytes)
    assert [node.latency_ms for node in analysis.nodes] == [0, plain.latency_ms]


def test_the_caller_holds_both_past_and_present():
    layers = range(4)
    inputs = ", ".join(f"float[1, 1000] past{n}" for n in layers)
    nodes = " ".join(f"present{n} = Concat <axis = 1> (past{n}, x)" for n in layers)
    outputs = ", ".join(f"present{n}" for n in layers)
    model = oracle.model(f"g (float[1, 1] x, {inputs}) => ({outputs}) {{ {nodes} }}")
    assert tensorplan.analyze(model).totals.peak_activation_bytes == 4 * (1 + 4000 + 4004)


def attention(slots, used):
    cache, table = f"float[1, 2, {slots}, 64]", "float[32768, 32]"
    return oracle.model(
        f"""g (float[1, 1, 512] q, float[1, 1, 128] k, float[1, 1, 128] v, {cache} pk, {cache} pv,
               {table} cos, {table} sin) => (y, nk, nv)
        <int32[1] last = {{{used - 1}}}, int32 total = {{{used}}}> {{
        y, nk, nv = com.microsoft.GroupQueryAttention
            <num_heads = 8, kv_num_heads = 2, do_rotary = 1>
            (q, k, v, pk, pv, last, total, cos, sin) }}"""
    )


def test_attention_on_a_buffer_moves_only_what_it_touches_and_holds_one_copy():
    small, large = (tensorplan.analyze(attention(n, 16), device=NPU).totals for n in (64, 4096))
    assert small.bytes == large.bytes < 32 * 1024
    added = 2 * 2 * (4096 - 64) * 64 * 4
    assert large.peak_activation_bytes - small.peak_activation_bytes == added


def square_product(dtype):
    return oracle.model(f"g ({dtype}[4096, 4096] x) => (y) {{ y = MatMul (x, x) }}")


def test_float32_runs_as_tf32_where_the_runtime_does_so():
    analysis = tensorplan.analyze(square_product("float"), device=SAMPLES / "device-v2.toml")
    assert analysis.totals.latency_ms == pytest.approx(2 * 4096**3 / 8000 / 1e6)
    assert "TF32" in repr(analysis)
    assert find_device(SAMPLES / "device-v2.toml").memory_gb == 0.5


def test_a_peak_that_a_profile_lacks_is_flagged():
    assert tensorplan.analyze(square_product("float"), device=NPU).coverage.missing_peaks == []
    analysis = tensorplan.analyze(square_product("float16"), device=NPU)
    assert analysis.coverage.missing_peaks == ["float16"]
    assert "no peak for float16" in repr(analysis)


def test_a_model_is_held_against_the_capacity_of_its_device():
    small = tensorplan.Device(1, 1, memory_gb=0.1)
    assert tensorplan.analyze(square_product("float"), device=small).totals.fits is False
    assert tensorplan.analyze(square_product("float16"), device=small).totals.fits is True
    assert tensorplan.analyze(square_product("float"), device=NPU).totals.fits is None
