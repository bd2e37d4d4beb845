import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx import parser

import tensorplan
from tensorplan.errors import TensorplanWarning, UsageError
from tests import oracle
from tests.tuning.models import normal

SAMPLES = Path(__file__).parents[1] / "samples"
X = {"x": normal(1, 4)}


def plan(ops):
    nodes = " ".join(f"t{at + 1} = {op} (t{at})" for at, op in enumerate(ops))
    model = oracle.model(f"g (float[4] t0) => (float[4] t{len(ops)}) {{ {nodes} }}")
    return tensorplan.partition(model, "nnapi", strategy="all")


def test_files_that_only_look_like_pieces_stay(tmp_path):
    plan(["Relu"]).save(tmp_path)
    mine = [tmp_path / f"piece-0-delegate.{end}" for end in ("onnx.bak", "bin", "int8.onnx")]
    for path in mine:
        path.write_text("mine")
    plan(["Relu", "Erf"]).save(tmp_path)
    assert [path.read_text() for path in mine] == ["mine"] * 3


def test_a_users_file_is_not_written_over(tmp_path):
    (mine := tmp_path / "piece-0-delegate.onnx").write_text("mine")
    with pytest.raises(UsageError, match="is in the way"):
        plan(["Relu"]).save(tmp_path)
    assert (mine.read_text(), [*tmp_path.iterdir()]) == ("mine", [mine])


def test_two_writers_leave_one_whole_plan(tmp_path):
    plans = [plan(["Relu", "Erf"] * count) for count in (1, 2, 3)] * 4
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda each: each.save(tmp_path, verify=False), plans))
    named = {piece["file"] for piece in json.loads((tmp_path / "plan.json").read_text())["pieces"]}
    assert {path.name for path in tmp_path.iterdir()} == {*named, "plan.json"}
    assert tensorplan.run(tmp_path, check=True).mismatches == []


def test_a_tuned_plan_of_version_2_opens_with_a_warning():
    with pytest.warns(TensorplanWarning) as said:
        result = tensorplan.run(SAMPLES / "plan-v2", X)
    assert any("tune the model again" in str(warning.message) for warning in said)
    assert result.to_dict()["pieces"][0]["backend"] == "openvino"
    np.testing.assert_array_equal(result["y"], np.maximum(X["x"], 0))


def test_an_old_plan_leaves_an_engine_that_would_get_it_wrong(tmp_path):
    shutil.copytree(SAMPLES / "plan-v2", tmp_path, dirs_exist_ok=True)
    text = """g (float[1, 4] x) => (int64[1, 4] y) <int64 n = {60}> {
        t = Cast <to = 7> (x)  y = Div (t, n) }"""
    tensorplan.save(oracle.model(text), tmp_path / "piece-0-host.onnx")
    with pytest.warns(TensorplanWarning):
        result = tensorplan.run(tmp_path, {"x": np.full((1, 4), 2.0**40, np.float32)})
    assert result["y"].tolist() == [[2**40 // 60] * 4]


def test_a_plan_of_version_3_opens():
    with pytest.warns(TensorplanWarning, match="tuned on another processor") as said:
        result = tensorplan.run(SAMPLES / "plan-v3", X)
    assert len(said) == 1
    np.testing.assert_array_equal(result["y"], np.maximum(X["x"], 0))


def test_a_plans_own_file_stands_for_it_as_its_folder_does(tmp_path):
    model = parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 17]> g (float[4] x) => (float[4] y) { y = Relu(x) }'
    )
    tensorplan.partition(model, "nnapi", strategy="all").save(tmp_path)
    assert tensorplan.infer(tmp_path / "plan.json")["y"].shape == (4,)
