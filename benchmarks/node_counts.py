"""The nodes that `optimize` and three peers leave, with dims open: [MODEL ...]

Nodes in subgraphs count, and Constants do not. Each tool runs with its defaults.
"""

import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import onnx

import corpus
from benchmarks.harness import ENVIRONMENT, print_table, python

TOOLS = {
    "tensorplan": "import tensorplan; tensorplan.optimize(source, verify=False).save(target)",
    "onnxsim": "import onnxsim; onnx.save(onnxsim.simplify(onnx.load(source))[0], target)",
    "onnxslim": "import onnxslim; onnxslim.slim(source, target)",
    "onnxscript": "from onnxscript.optimizer import optimize; "
    "onnx.save(optimize(onnx.load(source)), target)",
}
PREAMBLE = "import sys, onnx; _, source, target = sys.argv; "


def nodes_in(graph: onnx.GraphProto) -> int:
    return sum(
        (node.op_type != "Constant") + sum(nodes_in(attribute.g) for attribute in node.attribute)
        for node in graph.node
    )


def nodes_of(path: Path) -> int:
    return nodes_in(onnx.load(path, load_external_data=False).graph)


def nodes_after(tool: str, source: Path) -> int | None:
    """None if the tool fails."""
    with TemporaryDirectory() as folder:
        target = Path(folder) / "model.onnx"
        command = python(PREAMBLE + TOOLS[tool], source, target)
        subprocess.run(command, env=ENVIRONMENT, capture_output=True)
        return nodes_of(target) if target.exists() else None


if __name__ == "__main__":
    rows, ratios = [], []
    for entry in corpus.with_suffix(".onnx"):
        if entry.path.exists() and entry.name in (sys.argv[1:] or [entry.name]):
            ours, *peers = counts = [nodes_after(tool, entry.path) for tool in TOOLS]
            ratios.append(ours / min(filter(None, peers)))
            rows.append([entry.name, nodes_of(entry.path), *(n or "fails" for n in counts)])
    print_table(["Model", "Nodes", *TOOLS], rows)
    print(f"The geometric mean of ours over the best peer's is {geometric_mean(ratios):.3f}.\n")
