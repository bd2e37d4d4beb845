"""Arguments as callers write them."""

import json
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorplan
from tensorplan import Device, TensorplanError, TensorplanWarning, TensorType
from tensorplan.errors import holding_warnings, warn
from tests import oracle

X = np.ones((2, 8), np.float32)


@pytest.fixture
def model():
    return oracle.model("g (float[n, m] x) => (y) { a = Identity (x) y = Relu (a) }")


def test_one_item_stands_for_a_list(model):
    assert [step.rule for step in tensorplan.optimize(model, only="no-ops").steps] == ["no-ops"]
    assert tensorplan.optimize(model, skip="no-ops").steps == []
    assert [case.device for case in tensorplan.sweep(model, devices="t4").cases] == ["t4"]


def test_numpy_numbers_are_numbers(model):
    swept = tensorplan.sweep(
        model,
        dims={"n": np.array([1, 8]), "m": np.int32(4)},
        devices=Device(np.float32(10), np.int64(10)),
        max_memory_bytes=np.int64(100),
    )
    document = json.loads(json.dumps(swept.to_dict()))
    assert [case["dims"] for case in document["cases"]] == [{"n": 1, "m": 4}, {"n": 8, "m": 4}]
    assert len(document["over_budget"]) == 1
    ran = tensorplan.run(model, {"x": X}, repeat=np.int64(2))
    assert json.loads(json.dumps(ran.to_dict()))["runs"] == 2
    assert TensorType(np.float32, [2]) == TensorType("float32", (2,))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: tensorplan.infer(m, shapes={"x": "16"}), r"must be like \(1, 128\)"),
        (lambda m: tensorplan.infer(m, dims="n=1"), "dims must be a dict"),
        (lambda m: tensorplan.partition(m, "nnapi", pin=["Relu"]), "pin must be a dict"),
        (lambda m: tensorplan.optimize(m, add=[lambda node: None]), "@tensorplan.rule"),
        (lambda m: tensorplan.analyze(tensorplan.optimize(m)), r"`\.model`"),
        (lambda m: tensorplan.analyze(m, max_memory_bytes=True), "a number above zero"),
        (lambda m: tensorplan.analyze(m, max_memory_bytes=1), "a budget needs numbers"),
        (lambda m: tensorplan.run(m, X), "a dict of arrays"),
        (lambda m: tensorplan.run(m, {"x": X}, dims={"n": 5}), r"pinned to float32\[5, m\]"),
        (lambda m: tensorplan.run(m, {"x": X}, shapes={"x": (2, 9)}), "pinned to"),
        (lambda m: tensorplan.run(m, {"x": X}, dims={"k": 2}), "is named 'k'"),
        (lambda m: TensorType((2, 3), "float32"), "shape must be like"),
        (lambda m: Device(1, 1, matrix_gigaops={"fp32": 2}), "is named 'fp32'"),
    ],
)
def test_a_slip_gets_its_cause(model, call, cause):
    with pytest.raises(TensorplanError, match=cause):
        call(model)


def test_a_thread_that_holds_its_warnings_leaves_those_of_others_alone():
    with warnings.catch_warnings(record=True) as given, holding_warnings() as held:
        warnings.simplefilter("always", TensorplanWarning)
        warn("mine")
        with ThreadPoolExecutor() as pool:
            pool.submit(warn, "theirs")
    assert (held, [str(warning.message) for warning in given]) == (["mine"], ["theirs"])
