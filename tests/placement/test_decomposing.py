import numpy as np
import pytest

import tensorplan
from tensorplan import partition, run
from tests import oracle

WEIGHTS = """float[4] s = {0.5, -1, 2, 3}, float[4] b = {1, 2, 3, 4}, float two = {2},
    float least = {-1}, int64[1] axes = {0}"""
BASICS = "Add Mul Div Max Min Sqrt Exp Log Erf Tanh ReduceMean Reshape Concat Sin Cos"
RULES = '[[rules]]\nops = ["Add", "Concat", "Max"]\nmax_inputs = 2'


def around(node):
    body = f"a = Sin (x) r = {node} y = Cos (r)"
    return oracle.model(f"g (float[2, 4, 4] x) => (y) <{WEIGHTS}> {{ {body} }}", opset=20)


@pytest.mark.parametrize(
    "node",
    [
        *(f"{op} (a)" for op in ("Abs", "Gelu", "HardSwish", "Mish", "Neg", "Reciprocal", "Relu")),
        *(f"{op} (a)" for op in ("Softplus", "Softsign")),
        *(f"{op} (a, x, s)" for op in ("Sum", "Mean", "Max")),
        "HardSigmoid <alpha = 0.9, beta = 0.4> (a)",
        'Gelu <approximate = "tanh"> (a)',
        "LeakyRelu <alpha = 0.1> (a)",
        "LeakyRelu <alpha = 3.0> (a)",
        "PRelu (a, s)",
        "Sub (a, x)",
        "Pow (a, two)",
        "Clip (a, least, two)",
        'Clip (a, "", least)',
        "Flatten <axis = 2> (a)",
        "Unsqueeze (a, axes)",
        "Concat <axis = 1> (a, x, a, x, x)",
        "LayerNormalization <epsilon = 0.1> (a, s, b)",
        "LayerNormalization <axis = 1> (a, s)",
        "BatchNormalization <epsilon = 0.1> (a, s, b, s, b)",
    ],
)
def test_a_rewrite_makes_one_piece_with_the_same_outputs(node, delegate):
    model, toy = around(node), delegate(BASICS.split(), RULES)
    plan = partition(model, toy, strategy="all", rewrite_to_fit=True)
    assert [piece.delegated for piece in plan.pieces] == [True]
    assert len(plan.to_dict()["rewrites"]) == 1
    feeds = {"x": np.linspace(-3, 3, 32, dtype=np.float32).reshape(2, 4, 4)}
    np.testing.assert_allclose(run(plan, feeds)["y"], run(model, feeds)["y"], atol=2e-6)


def test_without_the_flag_it_is_only_suggested(delegate):
    model, toy = around("HardSigmoid (a)"), delegate(["Sin", "Cos", "Mul", "Add", "Clip"])
    document = partition(model, toy, strategy="all").to_dict()
    fitted = partition(model, toy, strategy="all", rewrite_to_fit=True)
    assert len(document["pieces"]) == 3
    assert document["suggestion"]["rewrites"][0]["into"] == ["Mul", "Add", "Clip"]
    assert document["suggestion"]["planned_ms"] == fitted.latency_ms.planned


@pytest.mark.parametrize("strategy", ["all", "best"])
def test_a_rewrite_that_would_be_slower_is_not_made(delegate, strategy):
    toy = delegate(BASICS.split(), "speedup = 1.01\ncall_us = 0\nlink_gb_per_s = inf")
    plan = partition(around("Mish (a)"), toy, strategy=strategy, rewrite_to_fit=True)
    assert plan.to_dict()["rewrites"] == []


@pytest.mark.parametrize("node", ["Selu (a)", "Pow (a, least)", "HardSigmoid (a)"])
def test_without_an_equivalent_that_fits_the_node_falls_back(delegate, node):
    toy = delegate(["Sin", "Cos", "Mul", "Add", "Elu"])
    assert len(partition(around(node), toy, strategy="all", rewrite_to_fit=True).pieces) == 3


def test_an_input_with_a_default_is_not_baked_in(tmp_path):
    model = oracle.model("""g (float[1, 2, 9] x, float[2] gain) => (float[1, 2, 9] y)
        <float[2] gain = {1, 2}, float[2] s = {1, 1}> {
        y = BatchNormalization (x, gain, s, s, s) }""")
    (path := tmp_path / "toy.toml").write_text('name = "toy"\nops = ["Mul", "Add"]\ncall_us = 0')
    plan = tensorplan.partition(model, path, strategy="all", rewrite_to_fit=True)
    feeds = {"x": np.full((1, 2, 9), 3, np.float32), "gain": np.float32([5, 7])}
    assert tensorplan.run(plan, feeds, check=True).mismatches == []
