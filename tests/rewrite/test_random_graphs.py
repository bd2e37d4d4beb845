import pytest

from tests import oracle
from tests.random_graphs import SIZES, input_shapes, random_graph
from tests.rewrite.checking import assert_same_outputs, ops_of, rewritten


@pytest.mark.parametrize("seed", range(150))
def test_a_random_graph_gives_the_same_outputs_with_no_more_nodes(seed):
    source = random_graph(seed, steps=10)
    result, _ = rewritten(source)
    for sizes in (*SIZES, {"n": 1, "h": 4, "w": 4}):
        assert_same_outputs(source, result, oracle.feeds(source, input_shapes(sizes)), 1e-4)
    assert len(ops_of(result.graph)) <= len(ops_of(source.graph))
    assert rewritten(source)[0] == result


@pytest.mark.parametrize("seed", range(100, 150))
def test_a_second_pass_finds_nothing(seed):
    once, _ = rewritten(random_graph(seed, steps=10))
    assert rewritten(once)[1] == set()
