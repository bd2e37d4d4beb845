import numpy as np
import pytest

from tensorplan.lowering.splitting.subsets import Cluster, ClusterGraph
from tests.placement.problems import random_flow


def numbers(text):
    return [int(number) for number in text.split(",") if number]


def described(nodes, outputs, delegated, first=0):
    """Nodes are `inputs>outputs`, and a subset is `kind nodes (inputs>outputs)`."""
    sides = [text.split(">") for text in nodes.split("; ") if text]
    clusters = [Cluster([first + at], *map(numbers, ends)) for at, ends in enumerate(sides)]
    flow, kinds = (
        ClusterGraph(clusters, numbers(outputs)),
        [at in delegated for at in range(len(clusters))],
    )

    def listed(items):
        return ",".join(map(str, items))

    return [
        f"{'D' if s.delegated else 'H'} {listed(n for i in s.clusters for n in clusters[i].nodes)} "
        f"({listed(s.inputs)}>{listed(s.outputs)})"
        for s in flow.subsets(flow.groups(kinds), kinds)
    ]


@pytest.mark.parametrize(
    ("nodes", "outputs", "delegated", "first", "subsets"),
    [
        ("", "", [], 0, []),
        ("", "0", [], 0, []),
        ("0>1", "1", [], 0, ["H 0 (0>1)"]),
        ("0>1", "1", [], 17, ["H 17 (0>1)"]),
        (">0", "0", [0], 0, ["D 0 (>0)"]),
        ("0>1", "1", [0], 0, ["D 0 (0>1)"]),
        ("0>1; 1>2", "2", [1], 0, ["H 0 (0>1)", "D 1 (1>2)"]),
        ("0>1; 1>2", "2", [0, 1], 0, ["D 0,1 (0>2)"]),
        ("0>1; 1>2; 1,2>3", "3", [0, 2], 0, ["D 0 (0>1)", "H 1 (1>2)", "D 2 (1,2>3)"]),
    ],
)
def test_subsets(nodes, outputs, delegated, first, subsets):
    assert described(nodes, outputs, delegated, first) == subsets


def test_a_control_edge_holds_a_step_back():
    clusters = [Cluster([0], [0], [1]), Cluster([1], [1], [2]), Cluster([2], [0], [3])]
    assert ClusterGraph(clusters, [2, 3]).groups([True, False, True]) == [[0, 2], [1]]
    clusters[2] = clusters[2]._replace(after=[1])
    assert ClusterGraph(clusters, [2, 3]).groups([True, False, True]) == [[0], [1], [2]]


def groups_by_sweeping(flow, delegated):
    """The definition, word for word."""
    waiting, groups = list(range(len(flow.clusters))), []

    def is_ready(index):
        needs = [flow.producers.get(tensor) for tensor in flow.clusters[index].inputs]
        return not set(waiting).intersection([*needs, *flow.clusters[index].after])

    while waiting:
        kind = delegated[next(filter(is_ready, waiting))]
        groups.append([])
        while ready := [i for i in waiting if is_ready(i) and delegated[i] == kind]:
            groups[-1].append(ready[0])
            waiting.remove(ready[0])
    return [sorted(group) for group in groups]


def test_one_pass_gives_what_sweeping_gives():
    random = np.random.default_rng(0)
    for _ in range(300):
        flow = random_flow(random, random.integers(1, 25))
        delegated = (random.random(len(flow.clusters)) < 0.6).tolist()
        assert flow.groups(delegated) == groups_by_sweeping(flow, delegated)
