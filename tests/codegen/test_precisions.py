from functools import cache

import numpy as np
import pytest
from onnx import numpy_helper

import tensorplan
from tensorplan.codegen.executable import CompiledModel
from tensorplan.codegen.frontend import program_of
from tensorplan.codegen.isa import processor
from tensorplan.codegen.steps import Product
from tensorplan.formats.onnx.writer import to_proto
from tensorplan.quantization import rounding
from tensorplan.quantization.layers import layers_of
from tensorplan.quantization.precisions import FOR_SPEED
from tensorplan.quantization.quantizer import Quantizer
from tensorplan.tuning.activations import observed
from tests import oracle
from tests.codegen.judging import judge, network
from tests.codegen.models import error, feeds, layered
from tests.codegen.test_random_graphs import LEVELS

model_in = cache(layered)


@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_a_layer_runs_in_the_precision_that_the_file_gives_it(precision):
    program = program_of(tensorplan.load(model_in(precision)), processor("znver4").isa)
    steps = list(program.body.steps())
    assert [s.tile.dot.name for s in steps if isinstance(s, Product)] == [precision] * 3
    assert {"Attention", "Depthwise"} < {step.kind for step in steps}


@pytest.mark.parametrize("cpu", LEVELS)
def test_int8_gives_what_onnx_runtime_does_at_each_level(cpu):
    (expected,) = oracle.session(model_in("int8")).run(None, feeds())
    (exact,) = oracle.session(model_in()).run(None, feeds())
    found = CompiledModel(tensorplan.load(model_in("int8")), cpu=cpu)(feeds())["y"]
    assert error(found, expected) < 0.002 < error(found, exact) < 0.05


def test_bfloat16_gives_what_onnx_runtime_does():
    (expected,) = oracle.session(model_in("bfloat16")).run(None, feeds())
    assert (
        error(CompiledModel(tensorplan.load(model_in("bfloat16")))(feeds())["y"], expected) < 5e-4
    )


def test_networks_stay_close_where_all_may_be_bfloat16():
    assert all(judge(*network(seed), 0.03, bfloat16=True) for seed in range(200, 215))


def test_gptq_lowers_the_error_on_inputs_that_move_together():
    random = np.random.default_rng(0)
    mixing, matrix = (
        np.float32(random.normal(size=(12, 100))),
        np.float32(random.normal(size=(100, 30))),
    )
    seen, fresh = (np.float32(random.normal(size=(300, 12))) @ mixing for _ in range(2))
    plain, fed = (
        rounding.by_channel(matrix, 1),
        rounding.by_output(matrix, rounding.feedback_of(seen)),
    )
    errors = [
        error(fresh @ (integers * scales), fresh @ matrix) for integers, scales in (plain, fed)
    ]
    assert errors[1] < 0.6 * errors[0]


def test_gptq_keeps_a_model_close():
    (exact,) = oracle.session(model_in()).run(None, feeds())
    assert (
        error(oracle.session(layered("int8", with_gptq=True)).run(None, feeds())[0], exact) < 0.05
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_dynamic_quantization_gives_the_same_integers(dtype):
    model, random = (
        oracle.proto("""g (float[n, 37] x) => (y) {
        codes, scale, zero = DynamicQuantizeLinear (x)
        y = MatMulInteger (codes, weights, zero, middle)
    }"""),
        np.random.default_rng(0),
    )
    arrays = {
        "weights": random.integers(60, size=(37, 20)),
        "middle": np.array(dtype is np.uint8) * 9,
    }
    model.graph.initializer.extend(numpy_helper.from_array(dtype(a), n) for n, a in arrays.items())
    assert judge(model, [{"x": np.float32(random.normal(size=(5, 37)))}])["runs compared"]


@pytest.mark.parametrize("key", ["int8", "int8 static to integers"])
def test_a_dead_filter_with_a_large_bias_costs_no_layer_its_int8(key):
    model = oracle.proto("g (float[batch, 3, height, 10] x) => (y) { y = Conv (x, w, b) }")
    weights = np.float32(np.random.default_rng(0).normal(size=(4, 3, 3, 3)))
    weights[0] *= 1e-30
    arrays = {"w": weights, "b": np.float32([30, 0, 1, 2])}
    model.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in arrays.items())
    (layer,) = layers_of((loaded := tensorplan.load(model)).graph)
    quantizer = Quantizer(loaded, [layer], observed(loaded, [layer], [feeds()], 1))
    narrow = quantizer.quantized({layer: next(p for p in FOR_SPEED if p.key == key)}).model
    (conv,) = (node for node in narrow.graph.nodes if node.op == "Conv")
    integers = conv.inputs[:2] if key == "int8" else conv.inputs
    assert {value.producer.op for value in integers} == {"DequantizeLinear"}
    found, expected = (oracle.session(m).run(None, feeds())[0] for m in (to_proto(narrow), model))
    assert error(found, expected) < 0.02
