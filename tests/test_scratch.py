"""Temporary files go in the end, and never while they are mapped, which Windows would refuse."""

import errno
import gc
import os
import signal
import subprocess
import sys
import time

import pytest

import tensorplan
from tensorplan.formats.scratch import written
from tensorplan.scratch import scratch_folder
from tests import oracle
from tests.tuning.models import mlp, with_weights

WATCHED = """import contextlib, os, runpy, sys, psutil, tensorplan.files
tensorplan.files._LEAST_MAPPED_BYTES = 1
held = []
def watch(event, arguments):
    if event == "os.remove":
        name, folder = arguments
        parent = "" if folder in (None, -1) else os.readlink(f"/proc/self/fd/{folder}")
        path = os.path.abspath(os.path.join(parent, name))
        for process in (me := psutil.Process(), *me.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                files = (*process.memory_maps(), *process.open_files())
                held.extend(f.path for f in files if f.path == path)
sys.addaudithook(watch)
try:
    runpy.run_module("tensorplan", run_name="__main__")
except SystemExit as stop:
    assert not stop.code
assert not held, held
"""


@pytest.fixture
def work(tmp_path):
    (tmp_path / "tmp").mkdir()
    tensorplan.save(mlp(), tmp_path / "m.onnx")
    return {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(tmp_path / "tmp")}}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "command",
    [
        "optimize m.onnx -o small.onnx",
        "analyze m.onnx --dim batch=1 --dim rows=4 --measure",
        "tune m.onnx --dim batch=1 --dim rows=4 --max-error 5% --seconds 3 -o fast",
    ],
    ids=lambda command: command.split()[0],
)
def test_no_file_is_deleted_while_it_is_held(command, work, tmp_path):
    subprocess.run([sys.executable, "-c", WATCHED, *command.split()], check=True, **work)
    assert not list((tmp_path / "tmp").glob("tensorplan-*"))


def test_a_folder_outlasts_the_models_that_map_it():
    large = with_weights("g (float[1024] x) => (y) { y = MatMul (x, w) }", w=(1024, 1100))
    with scratch_folder() as folder:
        tensorplan.save(large, folder / "m.onnx")
        model = tensorplan.load(folder / "m.onnx")
    assert folder.exists() or sys.platform == "win32"
    del model
    gc.collect()
    with scratch_folder():
        pass
    assert not folder.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process at once")
def test_sigterm_leaves_nothing(work, tmp_path):
    command = "-m tensorplan tune m.onnx --dim batch=1 --dim rows=4 --max-error 5% -o fast"
    with subprocess.Popen([sys.executable, *command.split()], **work) as process:
        while process.poll() is None and not any((tmp_path / "tmp").glob("tensorplan-*/0/*.onnx")):
            time.sleep(0.01)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert not list((tmp_path / "tmp").glob("tensorplan-*"))


def test_a_full_temporary_folder_is_not_blamed_on_the_model(work, tmp_path, cli, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("tensorplan.files._rename_all", full)
    result = cli("optimize", tmp_path / "m.onnx", "-o", tmp_path / "small.onnx")
    assert result.status == 2
    assert "no room in the temporary folder" in result.err
    assert "m.onnx" not in result.err


def test_only_files_that_are_kept_wait_for_the_disk(tmp_path, monkeypatch):
    model, synced = oracle.model("g (float[4] x) => (float[4] y) { y = Relu(x) }"), []
    monkeypatch.setattr("tensorplan.files.fsync", synced.append)
    with written(model) as path:
        assert (path.is_file(), synced) == (True, [])
    tensorplan.save(model, tmp_path / "kept.onnx")
    assert len(synced) == 1
