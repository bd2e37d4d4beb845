import numpy as np
import pytest

import tensorplan
from tensorplan.runtime.backends import Options
from tensorplan.runtime.distances import distance
from tensorplan.runtime.feeds import seeded_feeds
from tensorplan.runtime.profiling import measured_kernels
from tensorplan.runtime.stopwatch import Turns, in_turns
from tests.tuning.models import with_weights

BLOCK = """g (float[1, 16, 32, 32] x) => (float[1, 16, 32, 32] y) {
    [first] a = Conv <pads = [1, 1, 1, 1]> (x, w1)  [clamp] b = Relu (a)
    [second] c = Conv (b, w2)  [sum] d = Add (c, b)  [again] e = Relu (d)
    [third] f = Conv (e, w3)  [soft] y = Softmax (f)
}"""


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_fused_kernels_are_mapped_to_their_nodes(backend):
    weights = {"w1": (16, 16, 3, 3), "w2": (16, 16, 1, 1), "w3": (16, 16, 1, 1)}
    model = tensorplan.load(with_weights(BLOCK, **weights))
    kernels = measured_kernels(model, seeded_feeds(model), backend, Options(1), 1e6)
    first, second, third = ([n.name for n in k.nodes] for k in kernels if "Conv" in k.op)
    assert (first, third) == (["first", "clamp"], ["third"])
    assert second in (["second", "sum", "again"], ["second"])  # by the engine and the processor
    assert {node for kernel in kernels for node in kernel.nodes} == set(model.graph.nodes)
    assert sum(kernel.ns for kernel in kernels) == pytest.approx(1e6)


def test_calls_take_turns_in_both_orders():
    order = []
    in_turns([lambda: order.append("a"), lambda: order.append("b")], 0, 3, is_warm=True)
    assert [now for now, last in zip(order, [None, *order], strict=False) if now != last] == [
        *"abab"
    ]


def test_a_slow_spell_does_not_change_a_speedup():
    turns = Turns([[2, 1], [20, 10], [2, 9], [2, 1], [2, 1]], is_busy=False)
    assert turns.speedup(1) == 2


@pytest.mark.parametrize(
    ("expected", "found", "gap"),
    [
        ([3.0, 4], [3.0, 4.5], 0.1),
        ([3.0, 4, -1e9], [3.0, 4.5, -1e9], 0.1),
        ([3.0, np.nan, 4], [3.0, np.nan, 4.5], 0.1),
        ([3.0, 4], [3.0, np.nan], np.inf),
        ([3.0, -np.inf], [3.0, 0], np.inf),
        ([0.0], [1e-9], np.inf),
        ([1, 2], [1, 2, 3], np.inf),
        (["a"], ["b"], np.inf),
        (np.uint8([4, 3]), np.uint8([3, 3]), 0.2),
        ([], [], 0),
    ],
)
def test_relative_distances(expected, found, gap):
    assert distance(np.array(expected), np.array(found)) == pytest.approx(gap)
