"""The search for the nearest tensors, against measuring them all."""

import numpy as np
import pytest

from tensorplan.comparison import sketches
from tensorplan.comparison.traced import Counterpart
from tensorplan.ir import Value


@pytest.mark.parametrize("noise", [0, 1e-6, 0.02, 0.4, 3])
@pytest.mark.parametrize("drift", [0, 1e-4, 0.05, 1])
def test_no_tensor_that_ties_for_the_nearest_is_ruled_out(noise, drift):
    random = np.random.default_rng(0)
    rows = random.normal(size=1024) + drift * random.normal(size=(200, 1024)).cumsum(0)
    matches = [Counterpart(Value(f"t{at}"), None) for at in range(len(rows))]
    table = sketches._Table(matches, list(rows))
    own = (rows[70] * (1 + noise * random.normal(size=1024))).astype(np.float32)
    every = {match: sketches.Distances(table, own).to(match) for match in matches}
    reach = min(sketches.tying(min(every.values())), 0.5)
    found = sketches.Distances(table, own).nearest(0.5, [matches[3].reference])
    assert found.keys() >= {matches[3], *(match for match in every if every[match] <= reach)}
    assert drift < 0.05 or len(found) < 20
