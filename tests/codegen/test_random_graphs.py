from collections import Counter

import pytest

from tensorplan.codegen.isa import ISAS, processor
from tests.codegen.judging import judge, network, single_op, trap

pytestmark = pytest.mark.filterwarnings("ignore:left out a branch")


def runs_here(isa):
    import llvmlite.binding as llvm

    features = llvm.get_host_cpu_features()
    return isa.arch == processor().isa.arch and all(map(features.get, isa.needs.split()))


LEVELS = [cpus.split()[0] for isa, cpus in ISAS.items() if runs_here(isa)]


def test_graphs_full_of_shape_arithmetic_agree_with_onnx_runtime():
    tally = sum((judge(*trap(seed)) for seed in range(80)), Counter())
    assert tally["taken"] > 50
    assert tally["runs compared"] > 250


def test_networks_agree_with_onnx_runtime():
    assert sum((judge(*network(seed)) for seed in range(30)), Counter())["runs compared"] > 75


def test_fused_quantized_and_indexing_ops_agree_with_onnx_runtime():
    assert sum((judge(*single_op(seed)) for seed in range(60)), Counter())["runs compared"] == 60


@pytest.mark.parametrize("cpu", LEVELS)
def test_so_they_do_at_each_level_of_this_processor(cpu):
    first = 100 + 6 * LEVELS.index(cpu)
    tally = sum((judge(*network(seed), cpu=cpu) for seed in range(first, first + 6)), Counter())
    assert tally["runs compared"] > 10


def test_same_padding_with_a_stride_far_over_the_window_is_left_to_others():
    assert judge(*trap(6642)) == {"not taken": 1}


def test_the_smallest_attention_is_still_run():
    assert judge(*network(676))["runs compared"] == 3
