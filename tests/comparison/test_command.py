import numpy as np
import onnx
import pytest

import tensorplan
from tests import oracle
from tests.comparison.nets import anonymous, cnn, parsed


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(cnn(), "good.onnx")
    onnx.save(anonymous(cnn()), "renamed.onnx")
    onnx.save(anonymous(cnn(w2=lambda w: w * 8)), "bad.onnx")
    return tmp_path


def test_the_exit_status_says_whether_they_agree(cli, files):
    same = cli("compare", "good.onnx", "renamed.onnx", "--json")
    assert (same.status, same.json["agrees"], same.json["first_divergence"]) == (0, True, None)
    assert same.json["matched"]["matched"] == same.json["matched"]["tensors"] == 9
    other = cli("compare", "good.onnx", "bad.onnx")
    assert other.status == 1
    assert "second (Conv)" in other.out
    assert "is 8 times the reference's" in other.out


@pytest.mark.parametrize("name", ["x", "t99"])
def test_samples_may_have_either_models_names(cli, files, name):
    np.savez("s.npz", **{name: np.random.default_rng(0).random((5, 3, 12, 12), np.float32)})
    found = cli(
        "compare", "good.onnx", "bad.onnx", "--inputs", "s.npz", "--keep", "cosine=0.99", "--json"
    )
    assert (found.status, found.json["samples"]) == (1, 5)
    assert found.json["metrics"][0]["status"] == "missed"


def test_inputs_that_cannot_be_paired_are_both_listed(cli, files):
    onnx.save(parsed("g (float[2] a, int64[3] b) => (float[2] y) { y = Relu (a) }"), "two.onnx")
    refused = cli("compare", "good.onnx", "two.onnx")
    assert refused.status == 2
    assert "good.onnx: 'x' float32[1, 3, 12, 12]" in refused.err
    assert "two.onnx: 'a' float32[2], 'b' int64[3]" in refused.err


def test_inputs_and_outputs_are_paired_in_any_order():
    body = "{ %s = Sub (%s, %s)\n %s = Exp (%s) }"
    first = "g (float[9] a, float[9] b) => (float[9] y, float[9] z) " + body % tuple("yabza")
    second = "g (float[9] B, float[9] A) => (float[9] p, float[9] q) " + body % tuple("qABpA")
    result = tensorplan.compare(parsed(first), parsed(second))
    assert result.agrees
    assert [(output.reference, output.name) for output in result.outputs] == [
        ("y", "q"),
        ("z", "p"),
    ]


@pytest.mark.parametrize(("target", "stem"), [("bug.onnx", "bug"), ("bug", "bug/part")])
def test_the_written_part_shows_the_difference(cli, files, target, stem):
    assert cli("compare", "good.onnx", "bad.onnx", "-o", target).status == 1
    onnx.checker.check_model(f"{stem}.onnx")
    assert [node.name for node in onnx.load(f"{stem}.onnx").graph.node] == ["second"]
    (expected,) = np.load(f"{stem}-expected.npz").values()
    (found,) = tensorplan.run(f"{stem}.onnx", f"{stem}-inputs.npz").values()
    (right,) = tensorplan.run(f"{stem}-reference.onnx", f"{stem}-reference-inputs.npz").values()
    assert np.allclose(right, expected, atol=1e-5)
    assert not np.allclose(found, expected, atol=1)


def test_the_part_replaces_no_model(cli, files):
    before = (files / "bad.onnx").read_bytes()
    assert cli("compare", "good.onnx", "bad.onnx", "-o", "bad.onnx").status == 2
    assert (files / "bad.onnx").read_bytes() == before


def test_a_model_that_lost_an_output_does_not_agree():
    one = oracle.model("g (float[8] x) => (y) { y = Relu (x) }")
    two = oracle.model("g (float[8] x) => (y, z) { y = Relu (x) z = Exp (x) }")
    assert tensorplan.compare(one, two).agrees
    assert not (lost := tensorplan.compare(two, one)).agrees
    assert "it lacks z" in str(lost)


def test_very_negative_values_are_not_taken_for_masks():
    body = "k = Constant <value_float = {}> () p = Sigmoid (x) y = Mul (p, k)"
    models = (oracle.model(f"g (float[256] x) => (y) {{ {body.format(k)} }}") for k in (-2e4, -4e4))
    assert tensorplan.compare(*models).first_divergence.op == "Mul"
