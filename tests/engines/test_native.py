"""The `native` delegate takes what it has kernels for, in each format."""

import numpy as np
import pytest
import tensorflow as tf

import tensorplan
from tests import oracle
from tests.formats.tensorflow.oracle import saved_model

TABLE = np.arange(24, dtype=np.float32).reshape(4, 3, 2)


def onnx_model(folder):
    text = """g (float[4, 3, 2] table, int64[2, 2] at) => (y) {
        doubled = Add (table, table)
        picked = GatherND (doubled, at)
        y = Neg (picked)
    }"""
    (path := folder / "model.onnx").write_bytes(oracle.proto(text).SerializeToString())
    return path


def tensorflow_model(folder):
    def serve(table, at):
        return {"y": -tf.gather_nd(table + table, at)}

    return saved_model(folder / "model", serve, table=[4, 3, 2], at=tf.TensorSpec([2, 2], "int64"))


def tflite_model(folder):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tensorflow_model(folder)))
    (path := folder / "model.tflite").write_bytes(converter.convert())
    return path


@pytest.mark.parametrize("make", [onnx_model, tensorflow_model, tflite_model])
def test_a_plan_gathers_on_the_kernel_and_names_a_bad_index(make, tmp_path):
    plan = tmp_path / "plan"
    tensorplan.partition(make(tmp_path), "native", strategy="all").save(plan)
    result = tensorplan.run(plan, {"table": TABLE, "at": np.array([[3, 0], [1, 2]])}, check=True)
    assert "native" in [piece["backend"] for piece in result.to_dict()["pieces"]]
    assert not result.mismatches
    np.testing.assert_array_equal(*result.values(), -2 * TABLE[[3, 1], [0, 2]])

    with pytest.raises(tensorplan.TensorplanError, match="is out of range"):
        tensorplan.run(plan, {"table": TABLE, "at": np.array([[3, 0], [1, 3]])})


def test_compile_names_a_node_that_it_has_no_kernel_for():
    model = oracle.proto("g (float[4] x) => (y) { y = NonZero (x) }")
    with pytest.raises(tensorplan.TensorplanError, match=r"no kernel for .*NonZero"):
        tensorplan.compile(model)


def test_what_it_lacks_goes_to_the_host_and_the_report_says_why():
    model = oracle.proto("""g (float[n] x) => (y) {
        doubled = Add (x, x)
        at = NonZero (doubled)
        real = Cast <to = 1> (at)
        y = Sqrt (real)
    }""")
    plan = tensorplan.partition(model, "native", strategy="all", dims={"n": 4}, measure=False)
    result = tensorplan.run(plan, {"x": np.float32([1, 0, 0, 2])}, check=True)
    assert [p["backend"] for p in result.to_dict()["pieces"]] == ["native", "onnxruntime", "native"]
    assert not result.mismatches
    assert "does not know this op" in str(plan)


def test_gather_nd_alone_takes_any_type_and_names_a_bad_index():
    model = oracle.proto("g (double[4, 3] x, int64[1, 2] at) => (y) { y = GatherND (x, at) }")
    run = tensorplan.Session(model, backend="native").run
    assert run({"x": np.eye(4, 3), "at": np.array([[1, 1]])})["y"].tolist() == [1]
    with pytest.raises(tensorplan.TensorplanError, match=r"indices\[0, 1\] = 3 is out of range"):
        run({"x": np.eye(4, 3), "at": np.array([[1, 3]])})
