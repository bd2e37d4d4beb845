"""The kernels that ONNX Runtime and OpenVINO run for a model, from their own profilers."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import onnx

from tensorplan.runtime.backends import Options, Tensors, onnxruntime, openvino

_WARM_UPS = 2
_SUFFIX = "_kernel_time"
_CONTROL = ("If", "Loop", "Scan", "SequenceMap")  # their times include their bodies' kernels


class Traced(NamedTuple):
    name: str
    op: str
    ns: float  # in one run of the model; profilers count whole microseconds, and add their own
    shapes: Sequence[list[int]] = ()  # of its inputs
    origins: Sequence[str] = ()  # the nodes that it fuses, or the tensors that it gives


def traced_kernels(path: Path, feeds: Tensors, options: Options, runs: int = 1) -> list[Traced]:
    """ONNX Runtime's innermost kernels, those in branches and loops too."""
    with TemporaryDirectory(prefix="tensorplan-") as folder:
        kernels = _profiled(path, feeds, options, runs, Path(folder))
    return [kernel for kernel in kernels if kernel.op not in _CONTROL]


def onnxruntime_kernels(path: Path, feeds: Tensors, options: Options, runs: int) -> list[Traced]:
    """Profiles the main graph's kernels, in running order. The model's nodes must have names."""
    with TemporaryDirectory(prefix="tensorplan-") as folder:
        fused = Path(folder) / "fused.onnx"
        kernels = _profiled(path, feeds, options, runs, Path(folder), fused)
        nodes = onnx.load(fused, load_external_data=False).graph.node
    outputs = {node.name: [*node.output] for node in nodes}
    return [k._replace(origins=outputs[k.name]) for k in kernels if k.name in outputs]


def openvino_kernels(path: Path, feeds: Tensors, options: Options, runs: int) -> list[Traced]:
    """Profiles OpenVINO's kernels, in running order."""
    compiled = openvino.compile_file(path, options, PERF_COUNT=True)
    request = compiled.create_infer_request()
    given = openvino.feeds_by_position(compiled, feeds)
    for _ in range(_WARM_UPS):
        request.infer(given)
    # Its counters are means over all runs so far, so the warm-up has to be taken off.
    totals = {c.node_name: _WARM_UPS * c.real_time.total_seconds() for c in request.profiling_info}
    for _ in range(runs):
        request.infer(given)
    kernels = []
    fused = {op.get_friendly_name(): op for op in compiled.get_runtime_model().get_ordered_ops()}
    for counter in request.profiling_info:
        name, mean = counter.node_name, counter.real_time.total_seconds()
        if counter.status.name == "EXECUTED" and name in fused:
            origins = fused[name].get_rt_info()["originalLayersNames"].astype(str).split(",")
            ns = max(mean * (_WARM_UPS + runs) - totals[name], 0) / runs * 1e9
            kernels.append(Traced(name, counter.node_type, ns, origins=origins))
    return kernels


def _profiled(
    path: Path, feeds: Tensors, options: Options, runs: int, folder: Path, fused: Path | None = None
) -> list[Traced]:
    session = onnxruntime.start(path, options, folder / "trace", fused)
    for _ in range(_WARM_UPS + runs):
        session.run(None, feeds)
    events = json.loads(Path(session.end_profiling()).read_bytes(), strict=False)
    firsts: dict[tuple[str, str], dict[str, Any]] = {}
    rounds: list[defaultdict[tuple[str, str], int]] = [defaultdict(int)]
    for event in events:  # in the order in which they end
        if event["name"] == "model_run":
            rounds.append(defaultdict(int))
        elif event["name"].endswith(_SUFFIX):
            key = event["name"].removesuffix(_SUFFIX), event["args"]["op_name"]
            firsts.setdefault(key, event["args"])
            rounds[-1][key] += event["dur"] * 1000
    ended = rounds[:-1][-runs:] or rounds
    return [
        Traced(*key, median(spent[key] for spent in ended), _shapes(details))
        for key, details in firsts.items()
    ]


def _shapes(details: dict[str, Any]) -> list[list[int]]:
    return [shape for typed in details.get("input_type_shape", ()) for shape in typed.values()]
