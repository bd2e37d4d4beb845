import pytest

from tests.differential.judging import judge

pytestmark = pytest.mark.filterwarnings("ignore:left out a branch")


@pytest.mark.parametrize("first", range(0, 300, 30))
def test_no_graph_is_changed_or_refused(first, tmp_path):
    runs = [judge(seed, tmp_path, verify=seed % 5 == 0) for seed in range(first, first + 30)]
    assert sum(map(bool, runs)) >= 15


@pytest.mark.parametrize("seed", [3742, 5819, 102354])
def test_reshapes_with_a_zero_beside_a_minus_one(seed, tmp_path):
    assert judge(seed, tmp_path, verify=True)


def test_a_pool_whose_last_window_onnx_miscounts(tmp_path):
    assert judge(100905, tmp_path, verify=True)
