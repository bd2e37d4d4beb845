"""OpenVINO's runtime, on any of its devices. It reads the model's own file."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tensorplan.engines.base import Engine, Executable, InexactInputError, Tensors, Traced
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.openvino_limits import inexact_nodes, size_guard
from tensorplan.errors import needing, no_such
from tensorplan.inference.result import infer_quietly
from tensorplan.ir import Model, Node, Value

_PRECISIONS = {"bfloat16": "bf16", "float16": "f16"}
_CONVERTER = "openvino.tools.ovc"
_UNCONVERTED = re.compile("FrameworkNode|NotSupported")
_WARM_UPS = 2
_INT32 = np.iinfo(np.int32)


class OpenVino(Engine):
    formats = ("onnx", "tflite", "tensorflow")
    package = extra = "openvino"
    survives_fork = False
    fast_precisions = ("int8 rotated", "int8 by row", "int8 static")

    def open(self, model: Model, path: Path, config: EngineConfig) -> Executable:
        compiled = compile_file(path, config)
        request = compiled.create_infer_request()
        inputs = _ports(compiled.inputs, [value for value in model.graph.inputs if not value.data])
        outputs = _ports(compiled.outputs, model.graph.outputs)
        defaults = [value.name for value in model.graph.inputs if value.data]

        def run(given: Tensors) -> Tensors:
            for name in defaults:
                if name in given:
                    raise InexactInputError(
                        f"OpenVINO takes input '{name}' as a constant, so it cannot be set"
                    )
            feeds = {index: _fed(name, given[name]) for name, index in inputs.items()}
            results = request.infer(feeds, share_inputs=True).to_tuple()
            return {name: results[index] for name, index in outputs.items()}

        return run

    def has_device(self, device: str) -> bool:
        return _device_names().issuperset(_devices_in(device.upper()))

    def variants(self, model: Model, config: EngineConfig) -> list[EngineConfig]:
        """In each 16-bit float that the device has instructions for."""
        offered = _core().get_property(_device(config), "OPTIMIZATION_CAPABILITIES")
        words = {"bfloat16": "BF16", "float16": "FP16"}
        return [replace(config, precision=name) for name, word in words.items() if word in offered]

    def inexact(self, model: Model) -> Mapping[Node, str]:
        return inexact_nodes(infer_quietly(model))

    def guard(self, model: Model) -> Callable[[Tensors], bool] | None:
        is_open = any(not (x.open_type and x.open_type.is_static) for x in model.graph.inputs)
        return size_guard(infer_quietly(model)) if is_open else None

    def refusals(self, model: Model, path: Path, config: EngineConfig) -> Mapping[Node, str]:
        return dict(_first_failures(model, path, config))

    def profile(
        self, model: Model, path: Path, config: EngineConfig, feeds: Tensors, runs: int
    ) -> list[Traced]:
        compiled = compile_file(path, config, PERF_COUNT=True)
        request = compiled.create_infer_request()
        ports = _ports(compiled.inputs, model.graph.inputs)
        given = {index: _fed(name, feeds[name]) for name, index in ports.items() if name in feeds}
        for _ in range(_WARM_UPS):
            request.infer(given)
        # Its counters are means over all runs so far, so the warm-up has to be taken off.
        warm_up = {c.node_name: c.real_time.total_seconds() for c in request.profiling_info}
        for _ in range(runs):
            request.infer(given)
        kernels = []
        fused = {
            op.get_friendly_name(): op for op in compiled.get_runtime_model().get_ordered_ops()
        }
        for counter in request.profiling_info:
            name, mean = counter.node_name, counter.real_time.total_seconds()
            if counter.status.name == "EXECUTED" and name in fused:
                origins = fused[name].get_rt_info()["originalLayersNames"].astype(str).split(",")
                ns = max(mean * (_WARM_UPS + runs) - _WARM_UPS * warm_up[name], 0) / runs * 1e9
                kernels.append(Traced(name, counter.node_type, ns, origins=origins))
        return kernels

    def snippet(self, model: Model, path: str, config: EngineConfig) -> list[str]:
        return [
            "import sys",
            f"sys.modules[{_CONVERTER!r}] = None  # the converter sends telemetry",
            "import openvino",
            f"settings = {_settings(config)}",
            f"session = openvino.Core().compile_model({path!r}, {_device(config)!r}, settings)",
            "read = {name for port in session.inputs for name in port.names}",
            "outputs = session({name: x for name, x in inputs.items() if name in read}).to_tuple()",
        ]


def compile_file(path: Path, config: EngineConfig, **more: object) -> Any:
    return _core().compile_model(
        _core().read_model(path), _device(config), _settings(config) | more
    )


def _settings(config: EngineConfig) -> dict[str, object]:
    """By default OpenVINO would use 16-bit floats wherever the processor has them. It would also
    pin each session's threads to the first cores, where those of two sessions would collide."""
    settings: dict[str, object] = {"EXECUTION_MODE_HINT": "ACCURACY"}
    if config.precision in _PRECISIONS:
        settings = {"INFERENCE_PRECISION_HINT": _PRECISIONS[config.precision]}
    if _device(config) == "CPU":
        settings |= {"INFERENCE_NUM_THREADS": config.threads or 0, "ENABLE_CPU_PINNING": False}
    return settings


def _fed(name: str, tensor: Any) -> Any:
    array = np.asarray(tensor)
    if array.dtype.kind not in "iu":
        return array
    is_wide = array.size and not np.can_cast(array.dtype, np.int32)
    if is_wide and not _INT32.min <= array.min() <= array.max() <= _INT32.max:
        raise InexactInputError(f"OpenVINO has no 64-bit integers, and input '{name}' needs them")
    return array.view(array.dtype.name)  # it takes NumPy's `longlong` for another type than int64


def _first_failures(model: Model, path: Path, config: EngineConfig) -> Iterator[tuple[Node, str]]:
    """The nodes at which OpenVINO first fails. What follows them has no types to be judged by."""
    device = _device(config)
    frontend = _engine().frontend.FrontEndManager().load_by_model(path)
    converted = frontend.convert_partially(frontend.load(path))
    ops = [op for op in converted.get_ordered_ops() if op.get_type_name() != "Constant"]
    failed = {op.get_name() for op in ops if _UNCONVERTED.search(op.get_type_name())}
    reason = "OpenVINO cannot convert {}"
    if not failed:  # a device cannot be asked about a model that is only partly converted
        taken = _core().query_model(converted, device)
        failed = {op.get_name() for op in ops if op.get_friendly_name() not in taken}
        reason = f"OpenVINO's {device} does not take {{}}"
    producers = {v.name: node for node in model.graph.nodes for v in node.outputs if v}
    unnamed: set[str] = set()  # first failures inside a node, whose outputs are further on
    tainted: set[str] = set()
    for op in ops:
        sources = {source.get_node().get_name() for source in op.input_values()}
        is_first = op.get_name() in failed and not sources & tainted
        if is_first or sources & tainted:
            tainted.add(op.get_name())
        if is_first or sources & unnamed:
            names = (name for port in op.outputs() for name in _names(port))
            if not (nodes := {producers[name] for name in names if name in producers}):
                unnamed.add(op.get_name())
            yield from ((node, reason.format(node.op)) for node in nodes)


def _ports(ports: list[Any], values: list[Value]) -> dict[str, int]:
    """Each value's position among the ports. OpenVINO drops inputs that nothing reads."""
    positions = {name: index for index, port in enumerate(ports) for name in _names(port)}
    return {value.name: positions[value.name] for value in values if value.name in positions}


def _names(port: Any) -> set[str]:
    names: set[str] = port.get_names()
    return names | {name.removesuffix(":0") for name in names}


def _device(config: EngineConfig) -> str:
    device, present = (config.device or "CPU").upper(), _core().available_devices
    for name in _devices_in(device):
        if name not in _device_names():
            raise no_such("OpenVINO device", name, [*present, "AUTO", "HETERO:..."])
    return device


def _devices_in(device: str) -> list[str]:
    """AUTO and HETERO choose among the devices listed after a colon. AUTO alone needs none."""
    mode, _, listed = device.partition(":")
    if device == "AUTO":
        return []
    return listed.split(",") if mode in ("AUTO", "HETERO") else [device]


def _device_names() -> set[str]:
    present = _core().available_devices
    return {*present, *(name.partition(".")[0] for name in present)}


@cache
def _core() -> Any:
    return _engine().Core()


@cache
def _engine() -> Any:
    """The package, without its converter, which sends telemetry as soon as it is imported."""
    is_hidden = sys.modules.setdefault(_CONVERTER, None) is None  # type: ignore[arg-type]
    try:
        with needing("openvino", "running with OpenVINO"):
            import openvino
            import openvino.frontend
    finally:
        if is_hidden:
            del sys.modules[_CONVERTER]
    return openvino
