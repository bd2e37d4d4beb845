"""What the benchmarks share: whole processes measured in turn, generated graphs, and tables."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile
from typing import NamedTuple

import corpus

TENSORPLAN = (sys.executable, "-m", "tensorplan")
ENVIRONMENT = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "PYTHONDONTWRITEBYTECODE": ""}


class Usage(NamedTuple):
    cpu_s: float
    peak_mb: float


def usage(*command) -> Usage:
    """One run. A child's peak starts at its parent's, so callers must not hold models."""
    with TemporaryFile("w+") as log:
        child = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=ENVIRONMENT)
        _, status, used = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()[-2000:]}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Usage(used.ru_utime + used.ru_stime, used.ru_maxrss * unit / 1e6)


def side_by_side(*commands, runs=3) -> list[Usage]:
    """Each command's medians. They take turns, so that a busy spell hurts them alike."""
    rounds = [[usage(*command) for command in commands] for _ in range(runs)]
    return [Usage(*map(median, zip(*turns, strict=True))) for turns in zip(*rounds, strict=True)]


def python(code: str, *arguments) -> tuple:
    """A peer's process. Some import PyTorch wherever it is installed, which is not their work."""
    return sys.executable, "-c", f"import sys; sys.modules['torch'] = None\n{code}", *arguments


def big_graph(nodes: int) -> Path:
    path = corpus.FOLDER / "generated" / f"{nodes}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        usage(sys.executable, Path(__file__).with_name("big_graph.py"), nodes, path)
    return path


def print_table(headings, rows) -> None:
    """Markdown, as docs/figures.md holds it."""
    for cells in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
    print()
