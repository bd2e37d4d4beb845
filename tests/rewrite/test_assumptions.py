"""Rewrites hold wherever the original runs, unless the user states more."""

import numpy as np
import pytest

import tensorplan
from tensorplan.errors import UsageError
from tensorplan.formats.onnx.writer import to_proto
from tests import oracle
from tests.rewrite.checking import assert_same_outputs, proto

# For each assumption: a model, and the inputs' shapes at which it does not hold.
CASES = {
    "nonempty": (
        """g (float[n] x) => (int64[1] y) <int64[1] one = {1}> {
            s = Shape (x) y = Min (s, one) }""",
        {"x": [0]},
    ),
    "named-dims": (
        "g (float[n] x, float[n] z) => (int64[1] y) { a = Shape (x) b = Shape (z) y = Sub (a, b) }",
        {"x": [2], "z": [3]},
    ),
    "small-sizes": (
        """g (float[n, m] x) => (int64[1] y) { s = Shape <end = 1> (x) f = Cast <to = 1> (s)
            i = Cast <to = 7> (f) y = Sub (i, s) }""",
        {"x": [2**24 + 1, 0]},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_report_names_the_assumption_that_would_save_nodes(name):
    source, shapes = proto(CASES[name][0]), CASES[name][1]
    plain, assuming = tensorplan.optimize(source), tensorplan.optimize(source, assume=name)
    assert_same_outputs(source, to_proto(plain.model), oracle.feeds(source, shapes))
    saved = plain.to_dict()["after"]["nodes"] - assuming.to_dict()["after"]["nodes"]
    assert plain.to_dict()["suggestion"] == {"assume": [name], "nodes_saved": saved}
    assert (assuming.is_verified, assuming.to_dict()["assumed"]) == (True, [name])


def test_one_dim_can_be_stated_to_be_nonempty(cli, tmp_path):
    path = tmp_path / "m.onnx"
    tensorplan.save(proto(CASES["nonempty"][0]), path)
    assert "--assume nonempty" in cli("optimize", path, "-o", path).out
    assert cli("optimize", path, "-o", path, "--assume", "nonempty=n", "--json").json["rules"]
    for wrong, cause in (("nonempty=k", "no dim of an input"), ("nonemtpy", "Did you mean")):
        with pytest.raises(UsageError, match=cause):
            tensorplan.optimize(path, assume=wrong)


def test_a_dim_is_not_empty_where_the_original_would_fail():
    source = proto("""g (float[n, 4] x) => (int64[1] y, float[?, ?] r) <int64[1] one = {1},
        int64[2] rows = {0, -1}> { r = Reshape (x, rows)
        s = Shape <end = 1> (x) y = Min (s, one) }""")
    assert "Min" not in tensorplan.optimize(source).to_dict()["after"]["op_types"]


def test_a_name_of_digits_is_no_size():
    source = proto('g (float["3"] x) => (int64[1] y) { y = Shape (x) }')
    result = to_proto(tensorplan.optimize(source).model)
    assert result.graph.input == source.graph.input
    assert_same_outputs(source, result, {"x": np.ones(5, np.float32)})


def test_names_that_read_alike_are_pinned_apart():
    source = proto(
        'g (float["a.b"] x, float[a_b] z) => (float[] y) { y = Concat <axis = 0> (x, z) }'
    )
    assert tensorplan.infer(source, dims={"a.b": 2, "a_b": 5})["y"].shape == (7,)


def test_zeros_of_two_signs_stay_apart():
    source = proto("""g (float[1] x) => (float[1] y) <float[1] plus = {0.0},
        float[1] minus = {-0.0}> {
        a = Reciprocal (plus) b = Reciprocal (minus) c = Min (a, b) y = Add (x, c) }""")
    result = to_proto(tensorplan.optimize(source, verify=False).model)
    assert oracle.session(result).run(None, oracle.feeds(source))[0] == -np.inf


def test_a_fused_node_keeps_the_notes_of_those_it_replaces():
    source = proto("""g (float[n, 4] x) => (float[n, 4] y) <weight[4, 4] w, weight[4] b> {
        m = MatMul (x, w) y = Add (m, b) }""")
    source.graph.node[0].doc_string = "model.py:12"
    source.graph.node[1].metadata_props.add(key="namespace", value="head")
    (node,) = to_proto(tensorplan.optimize(source).model).graph.node
    assert (node.op_type, node.doc_string) == ("Gemm", "model.py:12")
    assert node.metadata_props == source.graph.node[1].metadata_props
