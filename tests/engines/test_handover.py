"""`native` leaves what it lacks to the format's own runtime, by itself."""

import numpy as np
import pytest
import tensorflow as tf

import tensorplan
from tensorplan.engines.config import EngineConfig
from tensorplan.evaluation.profiles import measured_kernels
from tests import oracle
from tests.codegen.judging import assert_close, handed_over, trap

# The last Reshape takes its sizes from before the cut.
SANDWICH = """g (float[n, 2] x) => (y, same, w) <float[2, 2] w = {1, 2, -3, 0.5}> {
    size = Shape (x)
    a = MatMul (x, w)
    [odd] b = Atan (a)
    c = MatMul (b, w)
    flat = Flatten <axis = 0> (c)
    y = Reshape <allowzero = 1> (flat, size)
    same = Identity (x)
}"""


def rows(count):
    return {"x": np.float32(np.random.default_rng(count).normal(size=(count, 2)))}


def test_a_session_runs_around_the_op_and_says_what_that_cost():
    session = tensorplan.Session(model := oracle.proto(SANDWICH), backend="native")
    assert [piece["latency_ms"] for piece in session.handed_over] == [None]
    for feeds in map(rows, (3, 40, 0)):
        assert_close(session.run(feeds).values(), oracle.session(model).run(None, feeds))
    (piece,) = session.handed_over
    assert piece["backend"] == "onnxruntime"
    assert piece["latency_ms"] > 0
    assert [(node["name"], node["op"]) for node in piece["nodes"]] == [("odd", "Atan")]


def test_run_reports_the_nodes_and_their_share():
    result = tensorplan.run(oracle.proto(SANDWICH), rows(3), backend="native", repeat=3, check=True)
    assert result.check.status == "passed"
    assert 0 < result.to_dict()["handed_over"][0]["latency_ms"] < result.latency_ms
    assert "1 node in 1 piece, to onnxruntime" in str(result)
    assert "odd: it has no atan" in str(result)


def test_a_tuned_plan_names_them_too(monkeypatch, tmp_path):
    def fastest(board):
        return [c for c in board.candidates if c.engine.backend == "native"][:1]

    monkeypatch.setattr("tensorplan.tuning.leaderboard.Leaderboard._ranked", fastest)
    terms = {"dims": {"n": 3}, "threads": 1, "backends": "native", "seconds": 20}
    tuning = tensorplan.tune(oracle.proto(SANDWICH), output=tmp_path / "plan", **terms)
    (piece,) = tuning.to_dict()["handed_over"]
    assert piece["latency_ms"] > 0
    assert "1 node in 1 piece, to onnxruntime" in str(tuning)
    assert "odd: it has no atan" in str(tuning)
    assert len(tensorplan.Session(tmp_path / "plan").handed_over) == 1


def test_the_profile_covers_both_engines():
    model = tensorplan.load(oracle.proto(SANDWICH))
    kernels = measured_kernels(model, rows(3), EngineConfig("native", 1), 1000)
    assert {"MatMul", "Atan"} <= {node.op for kernel in kernels for node in kernel.nodes}


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("y = Atan (x)", ["Atan"]),
        (
            "a = Atan (x) b = Neg (a) c = Atan (b) y = Gemm <transB = 1> (c, x)",
            ["Atan", "Neg", "Atan"],
        ),
        (
            "a = Cast <to = 11> (x) b = Sqrt (a) c = Cast <to = 1> (b) y = Neg (c)",
            ["Cast", "Sqrt", "Cast"],
        ),
    ],
)
def test_what_goes_with_it(body, left):
    model = oracle.proto(f"g (float[n, 2] x) => (y) {{ {body} }}")
    session = tensorplan.Session(model, backend="native")
    assert_close(session.run(rows(3)).values(), oracle.session(model).run(None, rows(3)))
    assert [node["op"] for piece in session.handed_over for node in piece["nodes"]] == left


def test_a_tflite_model_is_cut_too(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def serve(x):
        hidden = x @ tf.ones([2, 3])
        return tf.math.atan2(hidden, hidden * hidden + 1) @ tf.ones([3, 2])

    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [serve.get_concrete_function()], serve
    )
    (path := tmp_path / "model.tflite").write_bytes(converter.convert())
    session = tensorplan.Session(path, backend="native")
    for x in (rows(1)["x"], rows(5)["x"]):
        assert_close(session.run({session.inputs[0]: x}).values(), [serve(x).numpy()])
    (piece,) = session.handed_over
    assert (piece["backend"], piece["nodes"][0]["op"]) == ("litert", "ATAN2")
    assert piece["latency_ms"] > 0


@pytest.mark.filterwarnings("ignore")
def test_random_graphs_that_are_cut_agree_with_onnx_runtime():
    assert sum(handed_over(*trap(seed))["cut"] for seed in range(40)) > 3
