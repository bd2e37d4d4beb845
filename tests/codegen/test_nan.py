"""Formats do not say what a maximum makes of NaN. Where engines agree, that is what is done."""

import numpy as np
import pytest

import tensorplan
from tests import oracle


def both(body, x):
    model = oracle.proto(f"g (float{list(x.shape)} x) => (y) {{ {body} }}")
    found = tensorplan.Session(model, backend="native", threads=1).run({"x": x})["y"]
    return found, oracle.session(model).run(None, {"x": x})[0]


def spoiled(length):
    """A row for each place of one NaN, then one without any, and one with nothing else."""
    x = np.sin(np.arange((length + 2) * length, dtype="f")).reshape(-1, length)
    x[range(length), range(length)], x[-1] = np.nan, np.nan
    return x


@pytest.mark.parametrize(("op", "exact"), [("ReduceMax", np.max), ("ReduceMin", np.min)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_reduction_keeps_nan_as_the_reference_of_onnx_does(op, exact, axis):
    x = np.moveaxis(spoiled(37), 1, axis).copy()
    found, _ = both(f"at = Constant <value_ints = [{axis}]> () y = {op} (x, at)", x)
    np.testing.assert_array_equal(found, exact(x, axis, keepdims=True))


def test_a_max_pool_gives_nan_for_a_window_that_has_no_number():
    x = spoiled(9)
    found, _ = both("y = MaxPool <kernel_shape = [2], pads = [1, 1]> (x)", x[None])
    wide = np.pad(x, [(0, 0), (1, 1)], constant_values=np.nan)
    np.testing.assert_array_equal(found[0], np.fmax(wide[:, 1:], wide[:, :-1]))


@pytest.mark.parametrize("op", ["ArgMax <axis = 1>", "ArgMin <axis = 1, select_last_index = 1>"])
def test_the_place_of_an_extreme_is_the_one_that_onnx_runtime_gives(op):
    np.testing.assert_array_equal(*both(f"y = {op} (x)", spoiled(11)))


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax_spreads_nan_over_its_row(op):
    found, _ = both(f"y = {op} (x)", x := spoiled(11))
    np.testing.assert_array_equal(np.isnan(found).all(1), np.isnan(x).any(1))


def test_the_logarithm_of_a_tiny_share_is_finite():
    found, expected = both("p = Softmax (x) y = Log (p)", np.float32([[0, -90, -87.2, -3]]))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_an_output_is_never_the_callers_own_input():
    found, _ = both("y = Identity (x)", x := np.ones(3, np.float32))
    assert not np.shares_memory(found, x)
