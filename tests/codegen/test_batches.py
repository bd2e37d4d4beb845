from collections import Counter

import numpy as np
import pytest

import tensorplan
from tensorplan.codegen import executable
from tensorplan.codegen.batches import batch_of
from tensorplan.codegen.frontend import program_of
from tensorplan.codegen.isa import processor
from tests import oracle
from tests.codegen.judging import judge, network, trap
from tests.codegen.models import feeds, layered

pytestmark = pytest.mark.filterwarnings("ignore:left out a branch")


def batch(model):
    return batch_of(program_of(tensorplan.load(model), processor().isa))


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Softmax <axis = 0> (x)",
        "t = Transpose (x) s = MatMul (x, t) y = MatMul (s, x)",
        "t = Transpose (x) s = MatMul (x, t) w = Softmax (s) y = MatMul (w, x)",
        "y = Trilu (x)",
        "n = Size (x) f = Cast <to = 1> (n) y = Div (x, f)",
        "t = Transpose (x) s = Shape (x) y = Reshape (t, s)",
    ],
)
def test_a_model_that_mixes_its_items_runs_whole(nodes):
    assert batch(oracle.proto(f"g (float[n, 8] x) => (y) {{ {nodes} }}")) is None


@pytest.mark.parametrize("room", [1, 40_000])
def test_slices_give_what_the_whole_batch_does(room, monkeypatch):
    monkeypatch.setattr(executable, "_MOST_SLICE_BYTES", room)
    assert batch(layered()) == "batch"
    assert judge(layered(), [feeds(5), feeds(5, seed=1), feeds(1)])["runs compared"] == 3
    cases = [*map(network, range(10)), *map(trap, range(20))]
    assert sum((judge(*case) for case in cases), Counter())["runs compared"] > 50


@pytest.mark.parametrize("threads", [2, 3])
def test_threads_take_slices_of_their_own_and_pass_on_a_failure(threads, monkeypatch):
    monkeypatch.setattr(executable, "_MOST_SLICE_BYTES", 1)
    requests = [feeds(size, seed=size) for size in (12, 2, 7, 1, 12)]
    assert judge(layered(), requests, threads=threads)["runs compared"] == 5
    text = """g (int64[n, 9] a, int64[n, 9] b) => (y, z) {
        c = Div (a, b)
        y = Neg (c)
        z = ArgMax <axis = 1> (c)
    }"""
    compiled = executable.CompiledModel(tensorplan.load(oracle.proto(text)), threads)
    ones = np.ones((600, 9), np.int64)
    with pytest.raises(executable.FailedCheck, match="divided by zero"):
        compiled({"a": ones, "b": ones * (np.arange(600) != 333)[:, None]})
    np.testing.assert_array_equal(compiled({"a": ones, "b": ones})["y"], -ones)
