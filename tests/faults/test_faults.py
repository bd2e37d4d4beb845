"""Small models on which a rewrite or a rule once went wrong. cases.toml says how."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorplan
from tests import oracle
from tests.cases import each_case

FOLDER = Path(__file__).parent


def floats(output):
    return np.array([[*row.values()] for row in output]) if isinstance(output, list) else output


@pytest.mark.parametrize("flags", [[], ["--no-verify"]], ids=["checked", "unchecked"])
@each_case("rewrite", FOLDER)
def test_a_rewrite_gives_the_same_outputs(case, flags, cli, tmp_path):
    source, path = onnx.parser.parse_model(case.path.read_text()), tmp_path / "out.onnx"
    opset = ["--opset", case.opset] if hasattr(case, "opset") else []
    result = cli("optimize", case.path, "-o", path, *opset, *flags)
    assert (result.status, result.err) == (0, "")
    feeds = oracle.feeds(source, case.inputs, case.values)
    expected, found = (oracle.session(model).run(None, feeds) for model in (source, str(path)))
    for wanted, given in zip(map(floats, expected), map(floats, found), strict=True):
        precision = 2e-3 if wanted.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(given, wanted, precision, 1e-7, strict=True)


@each_case("shape", FOLDER)
def test_shapes_and_work_are_found(case):
    pins = {"shapes": case.inputs, "values": case.values}
    found = tensorplan.infer(case.path, **pins)
    assert {name: list(found[name].shape) for name in case.shapes} == case.shapes
    totals = tensorplan.analyze(case.path, **pins).totals
    assert not totals.inaccurate
    assert totals.macs == getattr(case, "macs", totals.macs)


def test_adding_strings_does_not_commute():
    model = tensorplan.optimize(FOLDER / "string-add-is-not-commutative.pbtxt", verify=False).model
    outputs = tensorplan.run(model, {"a": np.array(["a", "b"]), "b": np.array(["c", "d"])})
    assert outputs["y"].tolist() == [[b"ac", b"bd"], [b"ca", b"db"]]
