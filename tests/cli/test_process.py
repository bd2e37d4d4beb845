"""What only a real process shows: terminals, pipes and signals."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import onnx
import pytest

from tests import oracle

ENVIRONMENT = os.environ | {"TERM": "xterm"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    nodes = " ".join(f"t{i + 1} = Relu (t{i})" for i in range(5000))
    path = tmp_path_factory.mktemp("process") / "chain.onnx"
    onnx.save(oracle.proto(f"g (float[2] t0) => (float[2] t5000) {{ {nodes} }}"), path)
    return path


def start(*arguments, output=subprocess.PIPE):
    command = [sys.executable, "-m", "tensorplan", *map(str, arguments)]
    return subprocess.Popen(command, stdout=output, stderr=output, env=ENVIRONMENT)


def on_a_terminal(*arguments, interrupt_at=None):
    screen, line = pty.openpty()
    process, shown = start(*arguments, output=line), ""
    os.close(line)
    with os.fdopen(screen, "rb", buffering=0) as terminal, suppress(OSError):  # as it ends on Linux
        while chunk := terminal.read(4096):
            shown += chunk.decode(errors="replace")
            if interrupt_at and interrupt_at in shown:
                process.send_signal(signal.SIGINT)
                interrupt_at = None
    return process.wait(), shown


def test_progress_shows_on_a_terminal_and_not_in_a_pipe(model):
    status, shown = on_a_terminal("analyze", model)
    assert status == 0
    assert "analyzing" in shown
    out, err = start("analyze", model).communicate()
    assert (b"MACs" in out, b"analyzing" in out, b"\x1b" in out, err) == (True, False, False, b"")


def test_an_interrupt_ends_quietly(model):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a child would inherit "ignore"
    status, shown = on_a_terminal("run", model, "--repeat", 10_000, interrupt_at="running")
    # Once an interrupt has passed through `exec`, as in a dataclass's making, Python ends by the
    # signal. A shell reports that as 130 too.
    assert status in (130, -signal.SIGINT)
    assert "Traceback" not in shown


def test_a_closed_pipe_ends_quietly(model):
    with start("shapes", model, "--json") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
