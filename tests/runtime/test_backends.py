import numpy as np
import pytest

from tensorplan.errors import UsageError
from tensorplan.inference import Pins
from tensorplan.runtime.backends import RunError, opened
from tensorplan.runtime.comparing import differences
from tensorplan.runtime.feeds import seeded_feeds
from tests.oracle import model

DOUBLE = "g (float[n,3] x) => (float[n,3] y) { y = Add(x, x) }"


def test_a_model_runs_on_seeded_inputs():
    double = model(DOUBLE)
    feeds = seeded_feeds(double, Pins(dims={"n": 2}))
    with opened(double) as session:
        np.testing.assert_array_equal(session(feeds)["y"], 2 * feeds["x"])
        with pytest.raises(RunError, match="onnxruntime cannot run"):
            session({"x": np.zeros((2, 4), np.float32)})


def test_open_dims_need_a_size():
    with pytest.raises(UsageError, match="`dims`"):
        seeded_feeds(model(DOUBLE), Pins())


@pytest.mark.parametrize(
    ("expected", "found", "is_mismatch"),
    [
        (np.float32([1, 100]), np.float32([1.001, 100]), False),
        (np.float32([1, 100]), np.float32([1.1, 100]), True),
        (np.float32([np.nan, 1]), np.float32([np.nan, 1]), False),
        (np.float32([0, 1]), np.float32([np.nan, 1]), True),
        (np.float32([1]), np.float64([1]), True),
        (np.int64([2**60]), np.int64([2**60 + 1]), True),
        ([np.float32([1])], [], True),
    ],
)
def test_outputs_are_compared_as_their_type_allows(expected, found, is_mismatch):
    assert any(d.is_mismatch for d in differences({"y": expected}, {"y": found})) is is_mismatch
