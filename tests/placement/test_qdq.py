"""A delegate takes or refuses a QDQ group whole."""

import json

import onnx
import pytest

import tensorplan
from tests import quantized

OPS = ["Conv", "Sigmoid", "Mul", "Add", "MaxPool", "GlobalAveragePool", "Reshape", "Gemm"]
CONVERSIONS = ["QuantizeLinear", "DequantizeLinear"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return quantized.cnn(tmp_path_factory.mktemp("qdq"), "QDQ")


def planned(model, folder, ops, dtypes):
    delegate = folder / "npu.toml"
    delegate.write_text(f'name = "npu"\nops = {json.dumps(ops)}\ndtypes = {json.dumps(dtypes)}')
    return tensorplan.partition(model, delegate, strategy="all")


def test_a_delegate_that_takes_only_integers_takes_each_group(model, tmp_path):
    plan = planned(model, tmp_path, [*OPS, "Softmax"], ["uint8"])
    assert [piece.delegated for piece in plan.pieces] == [False, True, False]
    assert [len(piece.nodes) for piece in plan.pieces[::2]] == [1, 1]
    assert tensorplan.run(plan, check=True).mismatches == []


@pytest.mark.parametrize("refused", OPS)
@pytest.mark.parametrize("dtypes", [["uint8"], []])
def test_only_integers_cross_a_cut_between_groups(model, tmp_path, refused, dtypes):
    plan = planned(model, tmp_path, [op for op in OPS + CONVERSIONS if op != refused], dtypes)
    types = tensorplan.infer(model)
    crossing = {name for piece in plan.pieces for name in piece.inputs} - {"x"}
    assert {types[name].dtype for name in crossing} == {"uint8"}
    assert any(refused in fallback.reason for fallback in plan.fallbacks)
    listed = sorted(name for piece in plan.pieces for name in piece.nodes)
    assert listed == sorted(node.name for node in onnx.load(model).graph.node)
    assert tensorplan.run(plan, check=True).mismatches == []


def test_a_delegate_that_takes_only_floats_leaves_the_groups_to_the_host(model):
    plan = tensorplan.partition(model, "coreml", strategy="all")
    assert not any(piece.delegated for piece in plan.pieces)
