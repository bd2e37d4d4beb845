from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import numpy_helper
from scipy import special

import tensorplan
from tensorplan.codegen.executable import CompiledModel
from tests import oracle
from tests.codegen.judging import assert_close
from tests.codegen.models import feeds, layered


def native(text):
    return tensorplan.Session(oracle.proto(text), backend="native", threads=1).run


def test_callers_at_once_each_with_helpers_get_their_own_results():
    model = layered()
    compiled, session = CompiledModel(tensorplan.load(model), threads=3), oracle.session(model)
    requests = [feeds(1 + n % 3, 3 + 20 * n, n) for n in range(8)]
    with ThreadPoolExecutor(4) as callers:
        for request, found in zip(requests, callers.map(compiled, requests), strict=True):
            assert_close(found.values(), session.run(None, request))


@pytest.mark.parametrize("index", [4, -5, 2**62, -(2**63)])
def test_an_index_out_of_range_is_an_error_and_the_next_run_is_right(index):
    run = native("g (float[n, 3] x, int64[m] at) => (y) { y = Gather (x, at) }")
    x = np.arange(12, dtype=np.float32).reshape(4, 3)
    with pytest.raises(tensorplan.TensorplanError, match=r"Gather.*out of range"):
        run({"x": x, "at": np.array([0, index])})
    np.testing.assert_array_equal(run({"x": x, "at": np.array([-4, 3])})["y"], x[[0, 3]])


def test_a_scatter_keeps_the_last_update_and_refuses_an_index_out_of_range():
    run = native(
        "g (float[3] x, int64[n] at, float[n] new) => (y) { y = ScatterElements (x, at, new) }"
    )
    feeds = {"x": np.zeros(3, "f"), "new": np.float32([1, 2, 3])}
    assert run(feeds | {"at": np.array([2, 0, -1])})["y"].tolist() == [2, 0, 3]
    with pytest.raises(tensorplan.TensorplanError, match=r"ScatterElements.*out of range"):
        run(feeds | {"at": np.array([2, 2**40, 3])})


def test_integer_division_never_traps():
    run = native("g (int64[n] a, int64[n] b) => (y) { y = Div (a, b) }")
    assert run({"a": np.array([-(2**63), -7]), "b": np.array([-1, 2])})["y"].tolist() == [
        -(2**63),
        -3,
    ]
    with pytest.raises(tensorplan.TensorplanError, match="divided by zero"):
        run({"a": np.array([1]), "b": np.array([0])})


def test_odd_sizes_get_the_results_and_the_errors_of_onnx_runtime():
    run = native("g (float[n] a, float[m] b) => (y) { y = Add (a, b) }")
    for n, m, expected in [(0, 0, 0), (3, 1, 3), (3, 3, 3)]:
        assert run({"a": np.ones(n, "f"), "b": np.ones(m, "f")})["y"].tolist() == [2] * expected
    with pytest.raises(tensorplan.TensorplanError, match="onnxruntime cannot run"):
        run({"a": np.ones(2, "f"), "b": np.ones(3, "f")})


def test_sizes_that_overflow_are_not_run():
    text = """g (float[n] x) => (y) {
        n = Shape (x)
        huge = Concat <axis = 0> (n, n, n, n)
        all = Expand (x, huge)
        y = Softmax (all)
    }"""
    with pytest.raises(tensorplan.TensorplanError, match="do not fit"):
        CompiledModel(tensorplan.load(oracle.proto(text)))({"x": np.ones(2**16, "f")})


def test_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORPLAN_CACHE", str(tmp_path))
    text, x = "g (float[n] x) => (y) { y = Neg (x) }", np.ones(3, "f")
    native(text)
    sound = {path: path.read_bytes() for path in (tmp_path / "kernels").iterdir()}
    first, second, third, *_ = sound
    first.write_bytes(sound[first][:100])
    second.write_bytes(sound[third])
    third.write_bytes(b"")
    np.testing.assert_array_equal(native(text)({"x": x})["y"], -x)
    assert {path: path.read_bytes() for path in sound} == sound


@pytest.mark.parametrize(
    ("op", "exact"),
    [
        ("Exp", np.exp),
        ("Log", np.log),
        ("Erf", special.erf),
        ("Tanh", np.tanh),
        ("Sigmoid", special.expit),
        ("Softplus", lambda x: np.logaddexp(x, 0)),
    ],
)
def test_functions_are_within_a_few_steps_of_exact(op, exact):
    sizes = np.concatenate(
        [np.geomspace(1e-42, 1e38, 4001), np.linspace(0, 100, 4001), [np.inf, np.nan]]
    )
    x = np.float32([*sizes, *-sizes])
    with np.errstate(all="ignore"):
        expected = np.float32(exact(np.float64(x)))
    found = native(f"g (float[n] x) => (y) {{ y = {op} (x) }}")({"x": x})["y"]
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-37)


def test_inputs_may_be_unaligned_read_only_or_strided():
    compiled, x = CompiledModel(tensorplan.load(layered())), feeds()["x"]
    unaligned = np.frombuffer(b"-" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    for same in (unaligned, np.asfortranarray(x)):
        np.testing.assert_array_equal(compiled({"x": same})["y"], compiled({"x": x})["y"])


def test_a_large_table_is_read_where_it_lies():
    model = oracle.proto("g (int64[n] at) => (y) { y = Gather (table, at) }")
    table = np.arange(2**20, dtype=np.float32).reshape(-1, 16)
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    found = CompiledModel(tensorplan.load(model))({"at": np.array([-1, 5])})["y"]
    np.testing.assert_array_equal(found, table[[-1, 5]])
