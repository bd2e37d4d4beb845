import numpy as np
import pytest
from scipy.special import expit, softmax

import tensorplan
from tensorplan.evaluation.metrics import relative_distance
from tensorplan.evaluation.near_ties import distance_at_a_tie, probability_outputs
from tests import oracle


def test_probabilities_are_found_behind_views():
    model = oracle.proto("""g (float[1, 3] x) => (a, b, c) {
        shares = Softmax (x)
        a = Flatten (shares)
        b = Sigmoid (x)
        c = Relu (x)
    }""")
    assert probability_outputs(tensorplan.load(model)) == {"a": "softmax", "b": "sigmoid"}


@pytest.mark.parametrize(
    ("kind", "function"), [("softmax", lambda z: softmax([[z, 0, -30]], 1)), ("sigmoid", expit)]
)
def test_a_confident_sample_tells_the_distance_of_an_unsure_one(kind, function):
    sure, unsure = ([{"y": function(z + slip)} for slip in (0, 0.1)] for z in (8, 0))
    assert relative_distance(*sure) < 1e-4
    assert distance_at_a_tie({"y": kind}, *sure) == pytest.approx(relative_distance(*unsure))


def test_maps_and_logarithms_are_left_to_their_own_distances():
    logits = np.random.default_rng(0).normal(size=(2, 20, 3))
    assert distance_at_a_tie({"y": "softmax"}, *({"y": softmax(z, 1)} for z in logits)) == 0
    assert distance_at_a_tie({"y": "softmax"}, *({"y": np.log(softmax(z[0]))} for z in logits)) == 0
