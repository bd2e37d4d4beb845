import platform
import re
import shutil
import subprocess

import numpy as np
import pytest

import tensorplan
from tensorplan.codegen.emitter import reachable
from tensorplan.codegen.entry import code_of
from tensorplan.codegen.formulas import FORMULAS
from tensorplan.codegen.frontend import program_of
from tensorplan.codegen.isa import processor
from tensorplan.codegen.machine import compiled, module_of, target_machine
from tests import oracle
from tests.codegen.models import error, feeds, layered

_CROSS = ["aarch64-linux-gnu-gcc", "qemu-aarch64"]
_STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]


def run_example(folder, inputs, *dims, cross=False):
    compiler, *emulator = _CROSS if cross else ["cc"]
    if not all(map(shutil.which, [compiler, *emulator])) or (
        cross and platform.system() != "Linux"
    ):
        pytest.skip(f"it needs {compiler}")
    command = [
        compiler,
        *_STRICT,
        *["-static"][:cross],
        "example.c",
        "model.o",
        "-lm",
        "-o",
        "example",
    ]
    subprocess.run(command, cwd=folder, check=True)
    for number, array in enumerate(inputs):
        array.tofile(folder / f"input{number}.bin")
    return subprocess.run(
        [*emulator, folder / "example", *map(str, dims)], cwd=folder, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("cpu", "precision"), [(None, None), ("cortex-a76", "int8"), ("cortex-a53", "bfloat16")]
)
def test_the_example_links_and_gives_the_models_outputs(cpu, precision, tmp_path):
    tensorplan.compile(model := layered(precision), cpu=cpu).save(tmp_path)
    assert run_example(tmp_path, feeds().values(), 2, 7, cross=bool(cpu)).returncode == 0
    (expected,) = oracle.session(model).run(None, feeds())
    found = np.fromfile(tmp_path / "output0.bin", np.float32)
    assert error(found, expected.ravel()) < (0.002 if precision else 1e-5)


def test_c_gets_a_status_for_bad_sizes_and_indices_whatever_the_names(tmp_path):
    model = oracle.proto("g (float[4] x, int64[n] at) => (y) { y = Gather (x, at) }")
    model.graph.node[0].name = "*/ oops ??/\n#error \\"
    tensorplan.compile(model).save(tmp_path)
    assert "failed with 1" in run_example(tmp_path, [np.ones(4, "f"), np.array([4])], 1).stderr
    assert "cannot run at these sizes" in run_example(tmp_path, [], 0).stderr


def test_pinned_dims_give_the_arena_a_size(tmp_path):
    made = tensorplan.compile(layered(), dims={"batch": 2, "height": 7})
    made.save(tmp_path)
    assert f"#define MODEL_ARENA_BYTES {made.arena_bytes}\n" in (tmp_path / "model.h").read_text()
    assert made.to_dict()["files"] == ["model.o", "model.h", "example.c"]
    assert "Arena" in str(made)
    assert run_example(tmp_path, feeds().values()).returncode == 0


@pytest.mark.parametrize("cpu", [None, "x86-64", "cortex-a76"])
def test_the_code_is_checked_at_several_sizes_as_far_as_it_runs_here(cpu, tmp_path):
    (made := tensorplan.compile(layered("int8"), cpu=cpu)).save(tmp_path)
    assert made.check.status == made.to_dict()["check"]["status"] == "passed"
    assert len(made.check.shapes) > 2
    is_foreign = processor(cpu).isa.arch != processor().isa.arch
    assert any("stood in" in part for part in made.check.unchecked) == is_foreign


def test_wrong_code_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setitem(FORMULAS, "relu", lambda x: x)
    made = tensorplan.compile(layered())
    with pytest.raises(tensorplan.TensorplanError, match="the code failed its check"):
        made.save(tmp_path / "out")
    assert not (tmp_path / "out").exists()
    made.save(tmp_path / "out", verify=False)
    assert made.check.status == "skipped"


def test_an_unknown_processor_is_refused():
    with pytest.raises(tensorplan.TensorplanError, match="znver4"):
        tensorplan.compile(layered(), cpu="zen4")


@pytest.mark.parametrize(
    ("triple", "cpu"),
    [("x86_64-pc-windows-msvc", "x86-64"), ("arm64-apple-darwin", "apple-m1")],
)
def test_code_for_other_systems_calls_nothing_that_they_lack(triple, cpu):
    target = processor(cpu)._replace(triple=triple)
    code = code_of(program_of(tensorplan.load(layered("int8")), target.isa), target.isa)
    real, roots = target_machine(target, is_jit=False), [code.prepare, code.run]
    real.emit_object = lambda module: real.emit_assembly(module).encode()
    assembly = compiled(module_of(roots, reachable(roots)), real).decode()
    called = set(re.findall(r"^\s(?:callq|bl)\s+([\w.$-]+)", assembly, re.MULTILINE))
    outside = {name.lstrip("_") for name in called if f"\n{name}:" not in assembly}
    assert called
    assert outside <= {"chkstk", "memset", "memcpy", "bzero"}


def test_an_example_that_was_edited_is_kept(tmp_path):
    for size in (4, 8):  # one that nobody edited is replaced
        model = oracle.model(f"g (float[{size}] x) => (y) {{ y = Relu (x) }}")
        (compiled_model := tensorplan.compile(model)).save(tmp_path, verify=False)
    (example := tmp_path / "example.c").write_text(edited := example.read_text() + "/* mine */")
    with pytest.warns(tensorplan.errors.TensorplanWarning, match="was edited"):
        compiled_model.save(tmp_path, verify=False)
    assert example.read_text() == edited
