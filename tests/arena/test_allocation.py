from itertools import combinations, permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorplan.arena.allocation import allocate
from tensorplan.arena.buffers import Buffers, best_fit_in_time, first_fit
from tensorplan.errors import LimitError


def problems(most):
    buffer = st.tuples(st.integers(-1, 9), st.integers(0, 5), st.integers(0, 12))
    rows = st.lists(buffer.map(lambda b: (b[0], b[0] + b[1], 16 * b[2])), max_size=most)
    return rows.map(Buffers.of)


def assert_apart(buffers, offsets):
    rows = np.stack([buffers.first, buffers.last, offsets, offsets + buffers.size], 1).tolist()
    assert (offsets >= 0).all()
    for a, b in combinations(rows, 2):
        assert a[1] < b[0] or b[1] < a[0] or min(a[3], b[3]) <= max(a[2], b[2])


@given(problems(30))
def test_buffers_that_are_alive_together_never_overlap(buffers):
    best, greedy = allocate(buffers), first_fit(buffers, np.argsort(-buffers.size))
    for offsets in (best, greedy, best_fit_in_time(buffers)):
        assert_apart(buffers, offsets)
        assert not (offsets % 16).any()
    alive = [buffers.size[(buffers.first <= t) & (t <= buffers.last)].sum() for t in range(-1, 15)]
    assert max(alive) == buffers.lower_bound <= buffers.height(best)


@settings(max_examples=40)
@given(problems(5))
def test_small_problems_get_the_least_height(buffers):
    orders = (np.array(order, int) for order in permutations(range(len(buffers))))
    least = min(buffers.height(first_fit(buffers, order)) for order in orders)
    assert buffers.height(allocate(buffers)) == least


@pytest.mark.parametrize("seed", range(2))
def test_a_rectangle_that_was_cut_up_is_put_together_where_greedy_fails(seed):
    random, pieces = np.random.default_rng(seed), [(0, 256, 4096)]
    while len(pieces) < 80:
        first, stop, size = pieces.pop(random.integers(len(pieces)))
        if random.random() < 0.5 and stop - first > 1:
            cut = random.integers(first + 1, stop)
            pieces += [(first, cut, size), (cut, stop, size)]
        else:
            cut = random.integers(size + 1)
            pieces += [(first, stop, part) for part in (cut, size - cut) if part]
    buffers = Buffers.of((first, stop - 1, size) for first, stop, size in pieces)
    offsets = allocate(buffers)
    assert_apart(buffers, offsets)
    assert buffers.height(offsets) == 4096
    assert buffers.height(first_fit(buffers, np.argsort(-buffers.size))) > 4096


def test_many_buffers_that_are_all_alive_together_are_stacked():
    buffers = Buffers.of((step, 40_000 - step, 16) for step in range(20_000))
    assert sorted(allocate(buffers)) == list(range(0, 320_000, 16))
    with pytest.raises(LimitError, match="pairs of tensors"):
        first_fit(buffers, np.arange(len(buffers)))
