from itertools import product

import numpy as np

from tensorplan.tuning.accuracy import expected_bound
from tensorplan.tuning.allocation import Option, allocated

WIDE = Option(None, 0, 0)


def test_it_keeps_to_the_budget_and_comes_near_brute_force():
    random, shares = np.random.default_rng(0), []
    for _ in range(100):
        options = {
            layer: [Option(name, random.uniform(-0.2, 1), random.lognormal()) for name in "ab"]
            for layer in range(6)
        }
        budget = random.uniform(1, 6)
        chosen = allocated(options, budget).values()
        assert sum(option.noise for option in chosen) <= budget
        best = max(
            sum(option.gain for option in choice)
            for choice in product(*([WIDE, *own] for own in options.values()))
            if sum(option.noise for option in choice) <= budget
        )
        shares.append(sum(option.gain for option in chosen) / best)
    assert np.mean(shares) > 0.95


def test_the_bound_holds_for_99_in_100_fresh_errors():
    errors = np.random.default_rng(0).lognormal(-4, 0.2, (3000, 13))
    assert np.mean([fresh > expected_bound(seen, 12) for fresh, *seen in errors]) < 0.015
