"""The models that compilers are tried on, and what each vendor's tool does with a file by itself.

The vendors' tools are called here as their manuals say, with none of tensorplan's code.
"""

import json
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import corpus
import tensorplan
from corpus import keras_models, qdq_models
from tests.formats.tflite.oracle import unpacked

_DOWNLOADS = [entry for entry in corpus.with_suffix(".onnx") if not entry.export]
_TINY = [corpus.MODELS[name] for name in ("tiny-kws", "tiny-vww")]

# By name: a function that gives the file, and the pins.
ONNX_MODELS = {entry.name: (partial(Path, entry.path), entry.pins) for entry in _DOWNLOADS}
ONNX_MODELS |= {f"{n}-qdq": (partial(qdq_models.quantized, n), {}) for n in qdq_models.NAMES}
INT8_MODELS = {entry.name: (partial(Path, entry.path), {}) for entry in _TINY}
INT8_MODELS |= {n: (partial(keras_models.converted, n, "int8"), {}) for n in keras_models.NAMES}
MODELS = {"qnn-htp": ONNX_MODELS, "ethos-u55": INT8_MODELS, "ethos-u85": INT8_MODELS}
MODULES = {"qnn-htp": "onnxruntime_qnn", "ethos-u55": "ethosu", "ethos-u85": "ethosu"}

_QNN = """import json, sys, onnxruntime as ort, onnxruntime_qnn as qnn
ort.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
devices = [d for d in ort.get_ep_devices() if d.ep_name == qnn.get_ep_name()]
counts = []
for path in sys.argv[2:]:
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_session_config_entry("session.disable_cpu_ep_fallback", sys.argv[1])
    options.add_provider_for_devices(devices, {"backend_type": "htp", "soc_model": "57",
        "htp_arch": "75", "offload_graph_io_quantization": "0"})
    try:
        session = ort.InferenceSession(path, options, enable_fallback=0)
        parts = session.get_provider_graph_assignment_info()
        counts.append(sum(len(p.get_nodes()) for p in parts if p.ep_name == "CPUExecutionProvider"))
    except Exception:
        counts.append(None)
print("\\n" + json.dumps(counts))"""


def is_installed(delegate):
    return find_spec(MODULES[delegate]) is not None


def cpu_ops(delegate, paths, *, falls_back=True):
    """For each file, the ops that the tool leaves on the CPU. None where it fails outright."""
    if delegate == "qnn-htp":
        command = [sys.executable, "-c", _QNN, str(int(not falls_back)), *paths]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return json.loads(next(line for line in printed.splitlines() if line.startswith("[")))
    return [
        _vela(path, {"ethos-u55": "ethos-u55-128", "ethos-u85": "ethos-u85-256"}[delegate])
        for path in paths
    ]


def _vela(path, chip):
    with TemporaryDirectory() as folder:
        flags = "--accelerator-config", chip, "--output-dir", folder
        subprocess.run([sys.executable, "-m", "ethosu.vela", path, *flags], capture_output=True)
        for output in Path(folder).glob("*_vela.tflite"):
            root = unpacked(output)
            codes = (root.operatorCodes[op.opcodeIndex] for op in root.subgraphs[0].operators)
            return sum(code.customCode != b"ethos-u" for code in codes)
    return None


def left_by_vendor(delegate, path, pins, folder):
    """The tool gets the file with its sizes pinned, as its manual asks, or else as it is.

    Where it fails on both, every node is left on the CPU. Also says whether it did fail.
    """
    files = [path]
    if pins.get("shapes") and delegate == "qnn-htp":
        files.insert(0, pinned := folder / "pinned.onnx")
        tensorplan.optimize(path, only=[], verify=False, shapes=pins["shapes"]).save(pinned)
    for file in files:
        if (count := cpu_ops(delegate, [file])[0]) is not None:
            return count, False
    return len(tensorplan.load(path).graph.nodes), True


def left_by_plan(plan):
    """With the nodes inside subgraphs, which the vendors' tools count too."""
    nodes = [node for fallback in plan._plan().fallbacks for node in fallback.nodes]
    return len(nodes) + sum(len(g.nodes) for n in nodes for body in n.bodies for g in body.walk())
