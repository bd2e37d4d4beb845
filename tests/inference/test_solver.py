"""The solver alone, on GraphEngine's reference scenarios, with a domain of bare shapes."""

from dataclasses import replace

import pytest

from tensorplan.errors import ModelError
from tensorplan.inference.solver import Solver
from tensorplan.ir import Graph, Node, Op, Value
from tensorplan.ops.control import Branch, Ports

IMAGE = (1, 1, 224, 224)


class CopiedShapes:
    unknown = absent = None

    def rule(self, node, inputs, frame):
        return inputs[:1]

    def control_rule(self, visit):
        differs = visit.inputs[0] != visit.outputs[0]
        visit.inputs[0] = visit.outputs[0]
        return differs

    def merge(self, visit, results):
        return results[0]


def node(op, inputs, spec, bodies=()):
    result = Node(op, op, "", inputs, [], {}, spec, bodies)
    result.outputs.append(Value(op, result))
    return result


@pytest.fixture
def solver():
    return Solver(CopiedShapes())


@pytest.fixture
def root():
    parameters, data = [Value("p1"), Value("p2")], [Value("data1"), Value("data2")]
    merge = node("merge", parameters, Op())
    branch = Graph("branch", parameters, merge.outputs, [merge])
    case = node("case", data, Branch((Ports((0, 1), (0,)),)), (branch,))
    return Graph("root", data, case.outputs, [case])


@pytest.fixture
def visit(solver, root):
    frame = solver.frame(root)
    frame.facts.update(dict.fromkeys(root.values(), IMAGE))
    visit = solver.visit(root.nodes[0], frame, [IMAGE, IMAGE])
    visit.outputs, body = [IMAGE], visit.bodies[0]
    body.facts.update(zip(body.graph.values(), [(1, 1), (2, 2), (8, 8)], strict=True))
    return visit


def seen(visit):
    """The first parameter, and what the case's consumer sees."""
    body = visit.bodies[0]
    return body.facts[body.graph.inputs[0]], visit.frame.facts[visit.node.outputs[0]]


def test_entering_binds_the_parameters(solver, visit):
    assert not solver.enter(visit)
    assert seen(visit) == (IMAGE, IMAGE)


def test_leaving_publishes_nothing_while_the_rule_asks_for_another_pass(solver, visit):
    assert solver.leave(visit)
    assert seen(visit) == ((1, 1), IMAGE)


def test_leaving_publishes_once_the_rule_is_content(solver, visit):
    visit.inputs[0] = (8, 8)
    assert not solver.leave(visit)
    assert seen(visit) == ((1, 1), (8, 8))


@pytest.mark.parametrize("ports", [Ports((0,), (0,)), Ports((0, 2), (0,)), Ports((0, 1), (None,))])
def test_a_missing_or_out_of_range_binding_names_the_node(solver, root, ports):
    root.nodes[0].spec = replace(root.nodes[0].spec, ports=(ports,))
    with pytest.raises(ModelError, match="node 'case'"):
        solver.solve(root, [IMAGE, IMAGE])


def test_failing_to_converge_names_the_node(root):
    restless = CopiedShapes()
    restless.control_rule = lambda visit: visit.is_leaving
    with pytest.raises(ModelError, match=r"node 'case'.*did not converge"):
        Solver(restless).solve(root, [IMAGE, IMAGE])


def test_a_trace_shows_a_body_before_its_node(root):
    domain, lines = CopiedShapes(), []
    domain.control_rule, domain.describe = lambda visit: False, str
    Solver(domain, lines.append).solve(root, [(1, 2), (3, 4)])
    assert lines == ["node 'merge' (merge) -> (1, 2)", "node 'case' (case) -> (1, 2)"]
