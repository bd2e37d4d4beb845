"""`--rewrite-to-fit` on whole models, against tables alone."""

from importlib.util import find_spec

import numpy as np
import pytest

import tensorplan
from tensorplan import partition, run
from tests import oracle

needs_tflite = pytest.mark.skipif(not find_spec("ai_edge_litert"), reason="needs the tflite extra")
RANK_4 = "max_rank = 4"
NO_INT64 = """dtypes = ["float32", "int32", "bool"]
[[rules]]
ops = ["Cast"]
dtypes = []"""


def fitted(model, delegate, **pins):
    return partition(model, delegate, strategy="all", rewrite_to_fit=True, confirm=False, **pins)


def refused_ops(plan):
    return sorted(op for fallback in plan.fallbacks for op in fallback.ops)


def assert_same(plan, model, feeds=None):
    found, expected = run(plan, feeds), run(model, feeds)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "nodes",
    [
        "r = Transpose <perm = [0, 2, 1, 3, 4, 5]> (a)",
        "r = Transpose <perm = [5, 3, 1, 4, 2, 0]> (a)",
        "s = Mul (a, gains) r = Relu (s)",
        "r = ReduceSum <keepdims = 0> (a, axes)",
        "r = Concat <axis = 3> (a, a)",
        "r = Softmax (a)",
        "r = MatMul (a, a)",
    ],
)
def test_ops_past_the_limit_on_ranks_are_put_on_fewer_axes(nodes, delegate):
    model = oracle.model(f"""g (float[12, 24] x) => (y)
        <int64[6] high = {{2, 3, 4, 3, 2, 2}}, int64[1] flat = {{-1}}, int64[2] axes = {{1, 2}},
         float[3, 1, 1] gains = {{1, -2, 3}}>
        {{ a = Reshape (x, high) {nodes} y = Reshape (r, flat) }}""")
    toy = delegate(["*"], RANK_4)
    assert partition(model, toy, strategy="all").fallbacks
    plan = fitted(model, toy)
    assert [piece.delegated for piece in plan.pieces] == [True]
    assert_same(plan, model)


def test_every_order_of_five_axes_is_kept(delegate):
    random = np.random.default_rng(0)
    for _ in range(6):
        shape, order = random.integers(1, 4, 5).tolist(), random.permutation(5).tolist()
        model = oracle.model(f"""g (float[{np.prod(shape)}] x) => (y)
            <int64[5] high = {{{str(shape)[1:-1]}}}, int64[1] flat = {{-1}}>
            {{ a = Reshape (x, high) r = Transpose <perm = {order}> (a) s = Reshape (r, flat)
               y = Neg (s) }}""")
        plan = fitted(model, delegate(["*"], RANK_4))
        assert plan.fallbacks == []
        assert_same(plan, model)


INDICES = """g (float[4, 6] x, int64[4] given) => (y) <int64 two = {2}, int64 big = {%d}> {
    [pick] at = ArgMax <axis = 1, keepdims = 0> (x)
    [shift] moved = Add (%s, big) [less] less = Sub (moved, two) y = Cast <to = 1> (less) }"""


def test_int64_is_narrowed_where_ranges_prove_that_it_fits(delegate):
    model = oracle.model(INDICES % (7, "at"))
    plan = fitted(model, delegate(["*"], NO_INT64))
    assert refused_ops(plan) == ["ArgMax"]
    assert_same(plan, model)


@pytest.mark.parametrize(("addend", "source"), [(2**31 - 2, "at"), (7, "given")])
def test_int64_stays_where_it_might_not_fit(addend, source, delegate):
    model = oracle.model(INDICES % (addend, source))
    plan = fitted(model, delegate(["*"], NO_INT64))
    assert "Add" in refused_ops(plan)
    assert_same(plan, model, {"x": np.eye(4, 6, 2, np.float32), "given": np.full(4, 2**40)})


def test_indices_are_narrowed_and_masks_are_cast_first(delegate):
    model = oracle.model("""g (float[5, 2] table, int64[3] ids, int64[3] mask) => (y)
        <int64[1] last = {1}> { rows = Gather (table, ids) column = Unsqueeze (mask, last)
        kept = Cast <to = 1> (column) y = Mul (rows, kept) }""")
    plan = fitted(model, delegate(["*"], NO_INT64))
    assert plan.fallbacks == []
    feeds = {
        "table": np.float32(np.arange(10).reshape(5, 2)),
        "ids": [4, -2, 0],
        "mask": [1, 2**40, 0],
    }
    assert_same(plan, model, feeds)


def test_a_lookup_of_bare_integers_becomes_a_qdq_group():
    model = oracle.model("""g (int32[2] ids) => (y)
        <uint8[3, 2] table = {0, 9, 77, 128, 254, 255}, float step = {0.37}, uint8 zero = {77}>
        { rows = Gather (table, ids) y = DequantizeLinear (rows, step, zero) }""")
    assert refused_ops(partition(model, "qnn-htp", strategy="all", confirm=False)) == ["Gather"]
    plan = fitted(model, "qnn-htp")
    assert plan.fallbacks == []
    feeds = {"ids": np.int32([2, 0])}
    np.testing.assert_equal(
        run(plan, feeds, backend="onnxruntime", provider="CPU")["y"], run(model, feeds)["y"]
    )


@needs_tflite
@pytest.mark.parametrize("op", ["SQUARE", "NEG", "DIV"])
def test_a_float_op_between_conversions_stays_in_int8(op, tmp_path):
    from tests.formats.tflite.oracle import File, Operator, Tensor, constant, options

    x, y = (Tensor((256,), "int8", name, scale=scale) for name, scale in (("x", 0.03), ("y", 0.11)))
    real, result = Tensor((256,)), Tensor((256,))
    middle = Operator(op, [real, constant(-0.3)], [result], options("Div"))
    operators = [
        Operator("DEQUANTIZE", [x], [real]),
        middle if op == "DIV" else Operator(op, [real], [result]),
        Operator("QUANTIZE", [result], [y]),
    ]
    path = File().subgraph(operators).save(tmp_path / "m.tflite")
    plan = fitted(path, "ethos-u55")
    assert plan.fallbacks == []
    feeds = {"x": np.arange(-128, 128, dtype=np.int8)}
    assert np.abs(run(plan, feeds)["y"].astype(int) - run(path, feeds)["y"]).max() <= 1


@needs_tflite
def test_a_computed_target_costs_litert_gpu_the_whole_model_until_it_is_rewritten(tmp_path):
    from tests.formats.tflite.oracle import File, Operator, Tensor, options

    x = Tensor((1, 6), name="x", fields={"shapeSignature": [-1, 6]})
    shape, reshaped = Tensor((2,), "int32"), Tensor((1, 6))
    operators = [
        Operator("SHAPE", [x], [shape], options("Shape", outType=2)),
        Operator("RESHAPE", [x, shape], [reshaped]),
        Operator("TANH", [reshaped], [Tensor((1, 6), name="y")]),
    ]
    path = File().subgraph(operators).save(tmp_path / "m.tflite")
    plain = partition(path, "litert-gpu", strategy="all", confirm=False)
    assert "computed at run time" in plain.fallbacks[0].reason
    assert "'x' pinned to [1, 6]" in plain.to_dict()["suggestion"]["steps"]
    plan = fitted(path, "litert-gpu")
    assert [piece.delegated for piece in plan.pieces] == [True]
    assert run(plan, check=True).mismatches == []


def test_data_is_not_blamed_for_a_size_that_pinning_would_settle():
    pool = "MaxPool <kernel_shape = [2, 2], strides = [2, 2]>"
    model = oracle.model(f"g (float[1, 3, h, w] x) => (y) {{ y = {pool} (x) }}")
    (cure,) = partition(model, "nnapi").to_dict()["cures"]
    assert cure.startswith("For static shapes, pin `h`, `w`")


@pytest.mark.parametrize(
    ("graph", "cure"),
    [
        ("(float[1, sequence_length] x) => (y) { y = Relu (x) }", "pin `sequence_length`"),
        ("(float[4] x) => (y) { [find] at = NonZero (x) y = Abs (at) }", "follow node 'find'"),
        (
            """(float[4] x, bool fast) => (y) { y = If (fast)
            <then_branch = t () => (a) { a = Relu (x) },
             else_branch = e () => (b) { b = Neg (x) }> }""",
            "--value fast=...",
        ),
    ],
)
def test_what_cannot_be_mended_is_explained(graph, cure):
    assert cure in " ".join(fitted(oracle.model(f"g {graph}"), "qnn-htp").to_dict()["cures"])


def test_only_a_value_that_decides_a_branch_is_written_in(delegate):
    model = oracle.model("""g (float[4] x, float gain, bool fast) => (y) { s = Mul (x, gain)
        y = If (fast) <then_branch = t () => (a) { a = Relu (s) },
                       else_branch = e () => (b) { b = Neg (s) }> }""")
    plan = fitted(model, delegate(["Mul", "Relu"]), values={"fast": True, "gain": 2})
    assert [(piece.delegated, piece.inputs) for piece in plan.pieces] == [(True, ["x", "gain"])]
    assert run(plan, check=True).mismatches == []
    with pytest.raises(tensorplan.TensorplanError, match="no input is named 'fast'"):
        run(plan, values={"fast": False})


def test_pins_hold_in_the_rewritten_model(delegate):
    model = oracle.model("""g (float[n, 2] x) => (y) { [copy] a = Identity (x) [keep] b = Relu (a)
        [turn] y = Neg (b) }""")
    pin = {"keep": "host", "copy": "host"}
    plan = fitted(model, delegate(["Relu", "Neg"]), pin=pin, dims={"n": 3})
    assert [(p.delegated, p.nodes[-1]) for p in plan.pieces] == [(False, "keep"), (True, "turn")]


def test_a_rewrite_that_changes_the_outputs_is_dropped(delegate, monkeypatch):
    from tensorplan.placement.fitting import ranks

    monkeypatch.setattr(ranks, "order_of", lambda match: [0, 1, 2, 4, 3])
    model = oracle.model("""g (float[32] x) => (y)
        <int64[5] high = {2, 2, 2, 2, 2}, int64[1] flat = {-1}>
        { a = Reshape (x, high) r = Transpose <perm = [1, 0, 2, 3, 4]> (a) s = Reshape (r, flat)
          y = Neg (s) }""")
    with pytest.warns(tensorplan.TensorplanWarning, match="replaced single nodes only"):
        plan = fitted(model, delegate(["*"], RANK_4))
    assert_same(plan, model)
