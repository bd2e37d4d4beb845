import numpy as np

from tensorplan.quantization.statistics import Observed, merged


def observed(x):
    return Observed(x.mean(0), x.min(0), x.max(0), len(x), x.std(0))


def test_a_channel_that_moves_from_sample_to_sample_is_seldom_cut_off():
    random = np.random.default_rng(0)
    x = random.gumbel(size=(13, 1, 2000)) + random.normal(0, 0.05, (13, 50, 2000))
    is_cut = x[12].mean(0) > merged([*map(observed, x[:12])]).high
    assert is_cut.mean() < 0.015  # the samples' own range is overrun once in 13 times


def test_a_steady_channel_keeps_its_range_and_a_rectified_one_its_floor():
    x = np.random.default_rng(0).laplace(size=(12, 5000, 4))
    np.testing.assert_array_equal(merged([*map(observed, x)]).high, x.max((0, 1)))
    rectified = np.maximum(x / 10 + np.arange(12)[:, None, None], 0)
    assert merged([*map(observed, rectified)]).low.min() == 0


def test_a_mask_never_reaches_above_zero():
    masks = [np.where(np.arange(16) < count, 0, -50.0)[None] for count in range(2, 16)]
    assert merged([*map(observed, masks)]).high.max() == 0
