"""Reruns the published figures: python -m benchmarks [NAME ...]"""

import subprocess
import sys
from pathlib import Path

from benchmarks.harness import ENVIRONMENT

SUPPORT = {"big_graph", "eager_models", "harness", "task_peers"}
NAMES = sorted({path.stem for path in Path(__file__).parent.glob("[a-z]*.py")} - SUPPORT)

if unknown := set(sys.argv[1:]).difference(NAMES):
    sys.exit(f"no benchmark is named {', '.join(unknown)}. Choices: {', '.join(NAMES)}")
for name in sys.argv[1:] or NAMES:
    print(f"## {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], env=ENVIRONMENT, check=True)
