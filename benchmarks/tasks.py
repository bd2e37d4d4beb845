"""From raw inputs to answers, beside the strongest peers, on one thread: [TASK ...]

Each way is fitted to the same samples, and then takes turns on fresh ones. A peer counts only if
it keeps the target there. Plans and the peers' files are kept beside the corpus; `--again` tunes
anew. NNCF's accuracy-aware search takes many minutes, and `--no-search` leaves it out.

sentence-transformers' ONNX and OpenVINO backends need an older transformers, so the peers
run in an environment of their own, which `make bench` sets up. `--peers` names another's Python.
"""

import json
import subprocess
import sys
import time
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import ENVIRONMENT, TENSORPLAN, usage
from benchmarks.task_peers import TASKS, folder_of, items_of


def samples_file(name):
    """As a user would have them."""
    task, folder = TASKS[name], folder_of(name)
    if task.kind != "image":
        lines = (json.dumps(item) + "\n" for item in items_of(name))
        (path := folder / "samples.jsonl").write_text("".join(lines), encoding="utf-8")
        return path
    return items_of(name)[0].parent


def tune(name, seconds):
    """As a first command: the export and the kernels are not in the cache yet."""
    task, samples = TASKS[name], samples_file(name)
    start = time.monotonic()
    terms = "--keep", f"{task.metric}={task.target}", "--threads", 1, "--seconds", seconds
    source, plan = f"hf://{task.repository}", folder_of(name) / "plan"
    command = *TENSORPLAN, "tune", source, "--inputs", samples, *terms, "-o", plan
    with TemporaryDirectory() as cache:
        environment = ENVIRONMENT | {"TENSORPLAN_CACHE": cache}
        subprocess.run(list(map(str, command)), env=environment, check=True)
    print(f"{name}: `tune` took {time.monotonic() - start:.0f} s\n", flush=True)


if __name__ == "__main__":
    parser = ArgumentParser()
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--peers", default=Path(sys.prefix, "peers", "bin", "python"))
    parser.add_argument("--seconds", default=240)
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--no-search", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.tasks:
        if arguments.again or not (folder_of(name) / "plan").exists():
            tune(name, arguments.seconds)
        if not (exported := folder_of(name) / "model.onnx").exists():
            save = "import sys, tensorplan; tensorplan.save(*sys.argv[1:])"
            usage(sys.executable, "-c", save, f"hf://{TASKS[name].repository}", exported)
        flags = ["--no-search"] if arguments.no_search else []
        race = arguments.peers, "-m", "benchmarks.task_peers", name, *flags
        subprocess.run(race, env=ENVIRONMENT, check=True)
