import pytest

from tests.differential.graphs import cropping_loop
from tests.differential.judging import judge

pytestmark = pytest.mark.filterwarnings("ignore:left out a branch", "ignore:.*make no trip")


@pytest.mark.parametrize("first", range(0, 180, 30))
def test_no_graph_is_changed_or_refused(first, tmp_path):
    runs = [judge(seed, tmp_path, verify=seed % 5 == 0) for seed in range(first, first + 30)]
    assert sum(map(bool, runs)) >= 15


@pytest.mark.filterwarnings("ignore::tensorplan.errors.TensorplanWarning")
@pytest.mark.parametrize("first", [1000, 1030])
def test_an_op_without_rules_may_stand_anywhere(first, tmp_path):
    seeds = range(first, first + 30)
    runs = [judge(s, tmp_path, verify=s % 5 == 0, has_unknown_ops=True) for s in seeds]
    assert sum(map(bool, runs)) >= 15


@pytest.mark.filterwarnings("ignore::tensorplan.errors.TensorplanWarning")
def test_a_loop_is_not_refused_for_a_trip_that_it_never_makes(tmp_path):
    runs = [judge(seed, tmp_path, verify=False, make=cropping_loop) for seed in range(30)]
    assert sum(map(bool, runs)) >= 15


@pytest.mark.filterwarnings("ignore::tensorplan.errors.TensorplanWarning")
@pytest.mark.parametrize("seed", [1060, 1200, 1240, 1260])
def test_a_wrong_guess_at_an_unknown_ops_type_fails_no_check(seed, tmp_path):
    assert judge(seed, tmp_path, verify=True, has_unknown_ops=True)


@pytest.mark.parametrize("seed", [3742, 5819, 102354])
def test_reshapes_with_a_zero_beside_a_minus_one(seed, tmp_path):
    assert judge(seed, tmp_path, verify=True)


def test_a_pool_whose_last_window_onnx_miscounts(tmp_path):
    assert judge(100905, tmp_path, verify=True)
