from itertools import combinations
from random import Random

import pytest

from tensorplan.arena.dataflow import Dataflow
from tensorplan.arena.footprint import Footprint
from tensorplan.arena.layout import placed_in_order
from tensorplan.arena.ordering import lowest_peak_order
from tensorplan.ir import Node, Op, Value


def node_of(inputs, outputs=1):
    node = Node("", "Op", "", list(inputs), [], {}, Op())
    node.outputs = [Value("", node) for _ in range(outputs)]
    return node


def random_flow(seed, count):
    random, x = Random(seed), Value("x")
    sizes, nodes, views, overwritable, scratch = {x: 16 * random.randint(1, 9)}, [], {}, {}, {}
    for _ in range(count):
        inputs = random.choices(list(sizes), k=random.choice([1, 1, 2, 3]))
        kind = random.choice(["view", "in place", "plain", "plain", "plain", "two"])
        nodes.append(node := node_of(inputs, 1 + (kind == "two")))
        sizes |= {value: 16 * random.randint(1, 20) for value in node.outputs}
        if kind in ("view", "in place"):
            sizes[node.outputs[0]] = sizes[inputs[0]]
        if kind == "view":
            views[node.outputs[0]] = inputs[0]
        elif kind == "in place":
            node.inputs = overwritable[node] = inputs[:1]
        scratch[node] = random.choice([0, 0, 0, 64])
    waits = (
        [tuple(sorted(random.sample(nodes, 2), key=nodes.index))] * (seed % 2) if count > 1 else []
    )
    kept = [*nodes[-1].outputs, random.choice(list(sizes))]
    return Dataflow(nodes, [x], kept, sizes, scratch, waits, views, overwritable)


def needs(flow, node):
    producers = {value.producer for value in node.inputs} - {None}
    return producers | {earlier for earlier, later in flow.waits if later is node}


def bytes_while(flow, done, node):
    """From the definition: what is made and still needed, with what the node makes and takes."""

    def owner(value):
        return owner(flow.views[value]) if value in flow.views else value

    later = [value for other in flow.nodes if other not in done | {node} for value in other.inputs]
    needed = set(map(owner, [*later, *flow.kept]))
    made = {owner(value) for value in flow.sizes if value.producer in done | {None}}
    alive = (made & needed) | set(map(owner, [*node.inputs, *node.outputs]))
    dying = [flow.sizes[x] for x in flow.overwritable.get(node, ()) if owner(x) not in needed]
    return sum(map(flow.sizes.get, alive)) + flow.scratch.get(node, 0) - max(dying, default=0)


def peak(flow):
    return max(bytes_while(flow, set(flow.nodes[:at]), n) for at, n in enumerate(flow.nodes))


def least_peak_of_all_orders(flow):
    peaks = {frozenset(): 0}
    for _ in flow.nodes:
        before, peaks = peaks, {}
        for done, so_far in before.items():
            for node in (n for n in flow.nodes if n not in done and needs(flow, n) <= done):
                found = max(so_far, bytes_while(flow, set(done), node))
                peaks[done | {node}] = min(found, peaks.get(done | {node}, found))
    return min(peaks.values())


def assert_runnable(flow, nodes):
    assert len(flow.nodes) == len(nodes) == len({*flow.nodes, *nodes})
    assert all(needs(flow, node) <= set(flow.nodes[:at]) for at, node in enumerate(flow.nodes))


@pytest.mark.parametrize("count", range(1, 11))
def test_the_order_equals_brute_force(count):
    for seed in range(25):
        given = random_flow(seed, count)
        flow, is_optimal = lowest_peak_order(given)
        assert_runnable(flow, given.nodes)
        assert is_optimal
        assert peak(flow) == least_peak_of_all_orders(given)
        assert (flow is given) == (peak(flow) == peak(given))


def test_tensors_overlap_only_where_they_share_on_purpose():
    for seed in range(60):
        flow = random_flow(seed, 14)
        footprint = Footprint(flow.nodes, placed_in_order(flow), None)
        sharers = footprint.sharers()
        for a, b in combinations(footprint.placed, 2):
            if a.overlaps(b) and a.first <= b.last and b.first <= a.last:
                assert sharers[a.owner] is sharers[b.owner]
        assert footprint.lower_bound_bytes == peak(flow) <= footprint.activation_bytes


def test_a_large_graph_is_searched_and_never_gets_worse():
    given = random_flow(0, 120)
    flow, _ = lowest_peak_order(given)
    assert_runnable(flow, given.nodes)
    assert peak(flow) < 0.7 * peak(given)


def test_a_thousand_branches_are_finished_one_by_one():
    x = Value("x")
    wide = [node_of([x]) for _ in range(1000)]
    narrow = [node_of(node.outputs) for node in wide]
    end = node_of(node.outputs[0] for node in narrow)
    sizes = {value: 16 for node in (*narrow, end) for value in node.outputs}
    sizes |= {x: 16} | {node.outputs[0]: 1600 for node in wide}
    flow, _ = lowest_peak_order(Dataflow([*wide, *narrow, end], [x], end.outputs, sizes))
    footprint = Footprint(flow.nodes, placed_in_order(flow), None)
    assert footprint.activation_bytes == 1600 + 16 * 1000
