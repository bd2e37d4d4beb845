"""A loaded model and the files behind it."""

import numpy as np
import onnx
import pytest

import tensorplan
from tensorplan import TensorplanError, TensorplanWarning
from tensorplan.editing.parts import joined
from tests import oracle

X = {"x": np.ones((1, 64), np.float32)}


def write(path, fill, **options):
    source = oracle.proto("""g (float[1, 64] x) => (y, z) {
        t = Transpose (w) y = MatMul (x, t) z = MatMul (x, v) }""")
    weights = np.triu(np.full((64, 64), fill, np.float32))
    source.graph.initializer.extend(map(onnx.numpy_helper.from_array, (weights, -weights), "wv"))
    onnx.save(source, path, **options)
    return path


def test_a_model_whose_file_was_written_over_must_be_loaded_again(tmp_path, monkeypatch):
    monkeypatch.setattr("tensorplan.files._LEAST_MAPPED_BYTES", 1)  # smaller files are read whole
    model = tensorplan.load(path := write(tmp_path / "m.onnx", 1))
    optimized, plan = tensorplan.optimize(model), tensorplan.partition(model, "nnapi")
    path.write_bytes(b"")
    for use in (
        lambda: tensorplan.run(model, X),
        lambda: optimized.save(tmp_path / "small.onnx"),
        lambda: plan.save(tmp_path / "plan"),
    ):
        with pytest.raises(TensorplanError, match="has changed since the model was loaded"):
            use()


def test_a_model_outlives_our_own_saves_over_its_file(tmp_path):
    model = tensorplan.load(path := write(tmp_path / "m.onnx", 1))
    for fill in (2, 3, 4):
        tensorplan.save(write(tmp_path / "other.onnx", fill), path)
    assert tensorplan.run(model, X)["y"].max() == 64


def test_old_offsets_are_not_read_from_a_new_weights_file(tmp_path):
    path = write(tmp_path / "m.onnx", 1, save_as_external_data=True, location="m.onnx.data")
    old = tensorplan.load(path)
    (tmp_path / "m.onnx.data").unlink()
    write(path, 2, save_as_external_data=True, location="m.onnx.data")
    with pytest.raises(TensorplanError, match=r"'m\.onnx\.data' has changed"):
        tensorplan.run(old, X)


def test_saving_without_the_weights_says_so(tmp_path):
    model = tensorplan.load(write(tmp_path / "m.onnx", 1, save_as_external_data=True, location="w"))
    (tmp_path / "w").unlink()
    with pytest.warns(TensorplanWarning, match="written without those weights"):
        tensorplan.save(model, tmp_path / "copy.onnx")


@pytest.mark.parametrize("name", ["m.tflite", "m.pb", "m.json", "m"])
def test_a_name_that_could_not_be_loaded_is_refused(tmp_path, name):
    with pytest.raises(TensorplanError, match=r"end the name in \.onnx"):
        tensorplan.save(write(tmp_path / "m.onnx", 1), tmp_path / name)
    assert not (tmp_path / name).exists()


def test_functions_of_one_name_stay_apart_when_pieces_are_joined():
    function = '<domain: "{}", opset_import: ["" : 18]> F (a) => (b) {{ b = {} (a) }}'
    source = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18, "p" : 1, "q" : 1]>'
        "g (float[2] x) => (float[2] y) { m = p.F (x) y = q.F (m) }"
        + function.format("p", "Neg")
        + function.format("q", "Relu")
    )
    whole = joined([tensorplan.load(source)], ["y"])
    assert tensorplan.run(whole, {"x": np.float32([1, -2])})["y"].tolist() == [0, 2]
