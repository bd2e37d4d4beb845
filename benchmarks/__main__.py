"""Reruns the published figures: python -m benchmarks [NAME ...]"""

import subprocess
import sys
from pathlib import Path
from time import monotonic

from benchmarks.harness import ENVIRONMENT

SUPPORT = {"big_graph", "eager_models", "harness", "task_peers"}
NAMES = sorted({path.stem for path in Path(__file__).parent.glob("[a-z]*.py")} - SUPPORT)

if unknown := set(sys.argv[1:]).difference(NAMES):
    sys.exit(f"no benchmark is named {', '.join(unknown)}. Choices: {', '.join(NAMES)}")
failed = []
for name in sys.argv[1:] or NAMES:  # they take hours together, so one failure does not end them
    print(f"## {name}\n", flush=True)
    start = monotonic()
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], env=ENVIRONMENT).returncode:
        failed.append(name)
    print(f"{name} took {monotonic() - start:.0f} s.\n", flush=True)
if failed:
    sys.exit(f"These failed: {', '.join(failed)}")
