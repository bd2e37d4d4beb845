import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tensorplan
from tensorplan import TensorplanError
from tensorplan.formats.onnx import writer
from tests import oracle

INPUTS = {"x": np.ones((2, 64), np.float32)}


@pytest.fixture(params=["inside", "outside"])
def path(request, tmp_path):
    source = oracle.proto("g (float[n, 64] x) => (y) { a = MatMul (x, v) y = MatMul (a, w) }")
    for seed, name in enumerate("vw"):
        array = np.random.default_rng(seed).normal(size=(64, 64)).astype(np.float32)
        source.graph.initializer.append(numpy_helper.from_array(array, name))
    source.metadata_props.add(key="author", value="kept")
    is_external = request.param == "outside"
    onnx.save(
        source, tmp_path / "m.onnx", save_as_external_data=is_external, location="m.onnx.data"
    )
    return tmp_path / "m.onnx"


def output(path):
    return oracle.session(path).run(None, INPUTS)[0].tolist()


@pytest.mark.parametrize("name", ["m.onnx", "copy.onnx", "new/folder/copy.onnx"])
def test_read_then_write_gives_an_equal_model(path, name):
    original = onnx.load(path)
    tensorplan.save(tensorplan.load(path), path.parent / name)
    assert onnx.load(path.parent / name) == original == onnx.load(path)


def test_a_model_too_large_for_protobuf_gets_a_weights_file(path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_MESSAGE_BYTES", 20_000)
    tensorplan.save(tensorplan.load(path), path.with_name("big.onnx"))
    assert path.with_name("big.onnx").stat().st_size < 1000
    assert output(path.with_name("big.onnx")) == output(path)


def test_a_full_disk_loses_nothing(path, monkeypatch):
    def fail(_):
        raise OSError(28, os.strerror(28))

    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    monkeypatch.setattr("tensorplan.files.fsync", fail)
    with pytest.raises(TensorplanError, match="No space left"):
        tensorplan.save(tensorplan.load(path), path)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_an_annotated_model_stores_the_formulas_and_still_runs(cli, path):
    assert cli("shapes", path, "-o", path.with_name("shaped.onnx")).status == 0
    (info,) = onnx.load(path.with_name("shaped.onnx")).graph.value_info
    assert onnx.helper.printable_value_info(info) == "%a[FLOAT, nx64]"
    assert output(path.with_name("shaped.onnx")) == output(path)
