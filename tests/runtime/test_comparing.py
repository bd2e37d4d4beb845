import tracemalloc

import numpy as np

from tensorplan.runtime.comparing import differences


def test_large_outputs_are_compared_without_copies():
    logits = np.ones((4, 2048, 4096), np.float32)
    other = logits.copy()
    other[-1, -1, -1] = 1.01
    tracemalloc.start()
    (found,) = differences({"y": logits}, {"y": other})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found.is_mismatch
    assert peak < logits.nbytes / 4


def test_a_sum_that_cancels_keeps_the_rounding_of_its_terms():
    expected = np.float32([1, -2, 1e-8, 0])
    assert not differences({"y": expected}, {"y": expected + np.float32(2e-7)})[0].is_mismatch
