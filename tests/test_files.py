"""Whenever a write stops, what was on disk still works."""

import shutil
from itertools import count
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorplan
from tests.rewrite.checking import proto

MODEL = """g (float[1, 32] x) => (float[1, 32] y) <weight[32, 32] w, weight[32] k,
    weight[32, 32] v> { m = MatMul (x, w) s = Mul (m, k) e = Erf (s) y = MatMul (e, v) }"""
X = {"x": np.full((1, 32), 0.01, np.float32)}


@pytest.fixture
def model(tmp_path):
    source, path = proto(MODEL), tmp_path / "work" / "m.onnx"
    for tensor in source.graph.initializer:
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
        )
    path.parent.mkdir()
    onnx.save(source, path, save_as_external_data=True, location="m.onnx.data")
    return path


@pytest.fixture
def snapshots(model, tmp_path, monkeypatch):
    """Copies of the model's folder as a kill would leave it, before each rename and deletion."""
    taken, numbers = [], count()

    def watched(method):
        def call(path, *arguments, **keywords):
            if path.is_relative_to(model.parent):
                taken.append(shutil.copytree(model.parent, tmp_path / f"killed{next(numbers)}"))
            return method(path, *arguments, **keywords)

        return call

    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, watched(getattr(Path, name)))
    return taken


def output_of(source):
    return tensorplan.run(source, X)["y"]


def test_weights_that_another_model_uses_are_left_alone(model, snapshots, cli):
    expected, backup = output_of(model), shutil.copy(model, model.with_name("backup.onnx"))
    result = cli("optimize", model, "-o", model)
    assert (result.status, "does not use 'm.onnx.data'" in result.err) == (0, True)
    for source in (backup, model, *(folder / "m.onnx" for folder in snapshots)):
        np.testing.assert_allclose(output_of(source), expected, rtol=1e-5)


def test_the_same_weights_are_not_written_twice(model, cli):
    for _ in range(2):
        assert cli("optimize", model, "-o", model.with_name("out.onnx")).err == ""
    assert len(list(model.parent.glob("out*"))) == 2


def test_a_plan_is_whole_at_every_moment_of_its_replacement(model, snapshots):
    plan = model.with_name("plan")
    tensorplan.partition(model, "nnapi", strategy="all").save(plan)
    snapshots.clear()
    tensorplan.partition(model, "nnapi", pin={"MatMul": "host"}, strategy="all").save(plan)
    assert len(snapshots) > 5
    for source in (plan, *(folder / "plan" for folder in list(snapshots))):
        np.testing.assert_allclose(output_of(source), output_of(model), rtol=1e-5)
    assert not list(plan.glob(".*"))
