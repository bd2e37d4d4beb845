import errno

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tensorplan
from tensorplan.rewrite import rules
from tests import oracle
from tests.rewrite.checking import assert_same_outputs, ops_of, proto

MODEL = """
g (float[n, 32] x, int64 mode) => (float[n, 32] y)
    <weight[32, 32] w, weight[32] b, int64 one = {1}, float half = {0.5}, float unit = {1},
     float root = {1.4142135}> {
    [copy] i = Identity (x) m = MatMul (i, w) a = Add (m, b)
    d = Div (a, root) e = Erf (d) p = Add (e, unit) q = Mul (a, p) r = Mul (q, half)
    c = Equal (mode, one)
    y = If (c) <then_branch = t () => (float[n, 32] u) { u = Relu (r) },
                else_branch = f () => (float[n, 32] v) { v = Tanh (r) }> }"""
FEEDS = {"x": np.linspace(-1, 1, 96, dtype=np.float32).reshape(3, 32), "mode": np.array(1)}


@pytest.fixture
def model(tmp_path):
    onnx.save(proto(MODEL), path := tmp_path / "model.onnx")
    return path


@pytest.fixture
def external(tmp_path):
    source, path = proto(MODEL), tmp_path / "model.onnx"
    for tensor in source.graph.initializer:  # only raw data is moved out
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    onnx.save(source, path, save_as_external_data=True, location="model.onnx.data")
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_report_says_what_changed(cli, model, tmp_path):
    out = tmp_path / "small.onnx"
    shown = cli("optimize", model, "-o", out).out
    for words in ("onnxruntime gives the same outputs", "Nodes", "Peak memory", "File", "no-ops"):
        assert words in shown
    report = cli("optimize", model, "-o", out, "--json").json
    assert (report["before"]["nodes"], report["after"]["nodes"]) == (12, 10)
    assert report["after"]["file_bytes"] == out.stat().st_size
    assert_same_outputs(proto(MODEL), out, FEEDS)


def test_the_same_model_gives_the_same_bytes(cli, model, tmp_path):
    for name in "ab":
        cli("optimize", model, "-o", tmp_path / f"{name}.onnx", "--no-verify")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_a_later_opset_allows_more_fusions(cli, model):
    assert cli("optimize", model, "-o", model, "--opset", 20).status == 0
    assert ops_of(onnx.load(model).graph)[:2] == ["Gemm", "Gelu"]
    assert_same_outputs(proto(MODEL), model, FEEDS)


def test_pins_specialize_the_model(cli, model):
    report = cli("optimize", model, "-o", model, "--value", "mode=1", "--dim", "n=3", "--json").json
    assert report["fixed_inputs"] == ["mode"]
    assert not {"If", "Tanh"} & report["after"]["op_types"].keys()
    assert tensorplan.infer(model)["y"].shape == (3, 32)
    (expected,) = oracle.session(proto(MODEL)).run(None, FEEDS)
    (found,) = oracle.session(model).run(None, {"x": FEEDS["x"]})
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_rules_are_listed_chosen_skipped_and_traced(cli, model, tmp_path):
    def used(*flags):
        return set(
            cli("optimize", model, "-o", tmp_path / "o.onnx", "--json", *flags).json["rules"]
        )

    listed = {rule["name"] for rule in cli("optimize", "--list-rules", "--json").json["rules"]}
    assert used() == {"no-ops", "fold-scale-and-bias"} < listed
    assert used("--only", "no-ops,dead-code") == used("--skip", "fold-scale-and-bias") == {"no-ops"}
    assert "no-ops at 'copy' (Identity)" in cli("optimize", model, "-o", model, "--trace").err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--skip", "noops"], "Did you mean 'no-ops'?"),
        (["--opset", "9"], "the opset must be from 18"),
        (["--dim", "batch=1"], "no dim of an input is named 'batch'"),
        (["--inputs", "absent.npz"], "absent.npz"),
        (["--no-verify", "--inputs", "x.npz"], "inputs serve only to verify"),
    ],
)
def test_bad_usage_names_its_cause_and_writes_nothing(cli, model, flags, cause):
    result = cli("optimize", model, "-o", model.with_name("out.onnx"), *flags)
    assert result.status == 2
    assert cause in result.err
    assert list(model.parent.iterdir()) == [model]


def test_a_mismatch_exits_1_and_writes_nothing(cli, model, monkeypatch):
    wrong = tensorplan.rule("Erf")(lambda node: node.build("Tanh", *node.inputs))
    monkeypatch.setattr(rules, "RULES", (*rules.RULES, wrong))
    before = contents(model.parent)
    result = cli("optimize", model, "-o", model)
    assert result.status == 1
    assert "at 'e' (Erf)" in result.err
    assert contents(model.parent) == before


@pytest.mark.parametrize("name", ["model.onnx", "other.onnx", "deeper/other.onnx"])
def test_external_weights_go_beside_the_output(cli, external, name):
    out = external.parent / name
    assert cli("optimize", external, "-o", out).status == 0
    assert out.stat().st_size < 32 * 32 * 4 <= out.with_name(f"{out.name}.data").stat().st_size
    for path in (out, external):
        assert_same_outputs(proto(MODEL), path, FEEDS)


@pytest.mark.parametrize(
    ("failure", "status"), [(OSError(errno.ENOSPC, "No space left"), 2), (KeyboardInterrupt(), 130)]
)
def test_a_full_disk_or_an_interrupt_loses_nothing(cli, external, monkeypatch, failure, status):
    synced = []

    def fail_on_second_file(descriptor):
        synced.append(descriptor)
        if len(synced) == 2:
            raise failure

    monkeypatch.setattr("tensorplan.files.fsync", fail_on_second_file)
    (out := external.with_name("out.onnx")).write_bytes(b"an older model")
    before = contents(external.parent)
    assert cli("optimize", external, "-o", out, "--no-verify").status == status
    assert contents(external.parent) == before


def test_missing_weights_are_refused(cli, external):
    external.with_name("model.onnx.data").unlink()
    result = cli("optimize", external, "-o", external.with_name("out.onnx"))
    assert result.status == 2
    assert "model.onnx.data" in result.err


def test_outputs_that_are_all_nan_are_no_check():
    model = oracle.model("g (float[2] x) => (y) { a = Identity (x) y = Neg (a) }")
    assert not tensorplan.optimize(model, inputs={"x": np.full(2, np.nan, "float32")}).is_verified
