"""Asking compilers. tests/corpus has the real ones on real models."""

import os
import sys
import time
from importlib import metadata
from importlib.util import find_spec

import onnx
import pytest

from tensorplan import TensorplanError, partition
from tensorplan.engines.compilers import Compiler, CompilerReport, calling, qnn
from tests import oracle

CHAIN = """g (float[64, 64] x) => (y) {
    [a] a = Relu (x) [b] b = Exp (a) [c] c = Erf (b) [d] y = Neg (c) }"""


def abort():
    os.write(2, b"fatal: tensor 7 has no home\n")
    os.abort()


def hang():
    print("scheduling...", flush=True)
    time.sleep(60)


@pytest.fixture
def compiler(monkeypatch):
    """Puts a function of the model in place of Qualcomm's compiler."""

    def install(function):
        monkeypatch.setattr(qnn, "PACKAGE", "numpy")
        monkeypatch.setattr(qnn, "compile", lambda model, chip: function(model))

    return install


def sides(plan):
    return {name: piece.delegated for piece in plan.pieces for name in piece.nodes}


def test_the_compilers_word_replaces_the_tables(compiler):
    compiler(
        lambda m: CompilerReport(
            refused={n: "no Exp today" for n in m.graph.nodes if n.op == "Exp"}
        )
    )
    plan = partition(oracle.model(CHAIN), "qnn-htp", strategy="all")
    assert sides(plan) == {"a": True, "b": False, "c": True, "d": True}
    assert [fallback.reason for fallback in plan.fallbacks] == ["no Exp today"]
    assert plan.confirmed_by.startswith("QNN")
    assert partition(oracle.model(CHAIN), "qnn-htp", confirm=False).confirmed_by is None


def test_a_failure_that_names_no_node_is_traced_to_one(compiler):
    compiler(
        lambda m: CompilerReport(untraced="error 1002" * any(n.op == "Exp" for n in m.graph.nodes))
    )
    plan = partition(oracle.model(CHAIN), "qnn-htp", strategy="all")
    assert {f.reason: f.nodes for f in plan.fallbacks}["error 1002"] == ["b"]
    assert sides(plan)["a"]


def test_a_piece_that_fails_alone_is_given_back(compiler):
    def compile(model):
        nodes = model.graph.nodes
        is_alone = [node.op for node in nodes] == ["Relu"]
        return CompilerReport(refused={n: "no" for n in nodes if n.op == "Exp" or is_alone})

    compiler(compile)
    plan = partition(oracle.model(CHAIN), "qnn-htp", strategy="all")
    assert sides(plan) == {"a": False, "b": False, "c": True, "d": True}


@pytest.mark.parametrize(
    ("function", "words"),
    [(abort, ["it crashed", "tensor 7 has no home"]), (hang, ["over 2 s", "scheduling..."])],
)
def test_an_abort_or_a_hang_ends_with_the_compilers_own_words(
    function, words, compiler, cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(sys, "path", [*sys.path, os.getcwd()])  # noqa: PTH109
    calling.logged_call(
        "QNN", exec, f"import {__name__}"
    )  # so that the limit is for the call alone
    monkeypatch.setenv("TENSORPLAN_COMPILER_SECONDS", "2")
    compiler(lambda model: calling.logged_call("QNN", function))
    onnx.save(oracle.proto(CHAIN), path := tmp_path / "m.onnx")
    result = cli("partition", path, "--delegate", "qnn-htp")
    assert result.status == 2
    assert all(word in result.err for word in words)


@pytest.mark.parametrize(
    ("name", "extra"), [("qnn", "qnn"), ("webgpu", "webgpu"), ("vela", "ethos-u")]
)
def test_a_missing_compiler_gives_its_install_command(name, extra, monkeypatch):
    def absent(package):
        raise metadata.PackageNotFoundError(package)

    monkeypatch.setattr(metadata, "version", absent)
    with pytest.raises(TensorplanError, match=rf"pip install 'tensorplan\[{extra}\]'"):
        Compiler(name)


def test_without_the_compiler_the_table_serves_and_says_so(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(qnn, "PACKAGE", "a-package-that-is-absent")
    onnx.save(oracle.proto(CHAIN), path := tmp_path / "m.onnx")
    command = "partition", path, "--delegate", "qnn-htp"
    assert "not confirmed" in cli(*command).out
    assert "tensorplan[qnn]" in cli(*command, "--json").json["unconfirmed"]
    insisting = cli(*command, "--confirm")
    assert insisting.status == 2
    assert "pip install 'tensorplan[qnn]'" in insisting.err


@pytest.mark.parametrize(
    ("delegate", "options", "message"),
    [
        ("qnn-htp", {"chip": "sm865"}, "Did you mean 'sm8650'"),
        ("coreml", {"chip": "m4"}, "has no chips"),
        ("coreml", {"confirm": True}, "has no compiler"),
        ("qnn-htp", {"measure": True}, "cannot be measured here"),
    ],
)
def test_options_that_a_delegate_lacks_are_refused(delegate, options, message):
    with pytest.raises(TensorplanError, match=message):
        partition(oracle.model(CHAIN), delegate, **options)


@pytest.mark.skipif(not find_spec("ethosu"), reason="needs the ethos-u extra")
def test_vela_gives_cycles_and_memory(tmp_path):
    from tests.formats.tflite.oracle import File, Operator, Tensor, options

    x, total, y = (Tensor((1, 8, 8, 16), "int8", scale=0.1) for _ in range(3))
    operators = [Operator("ADD", [x, x], [total], options("Add")), Operator("SQRT", [total], [y])]
    path = File().subgraph(operators).save(tmp_path / "m.tflite")
    document = partition(path, "ethos-u55", strategy="all", chip="ethos-u55-32").to_dict()
    assert [piece["delegated"] for piece in document["pieces"]] == [True, False]
    (estimate,) = document["estimates"]
    assert estimate["cycles"] >= 1024 / 32
    assert estimate["sram_bytes"] >= 1024
    assert document["device"]["method"] == "compiler"
