"""OpenVINO's runtime, on any of its devices. It reads the model's own file."""

import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tensorplan.errors import needing, no_such
from tensorplan.ir import Model, Node, Value
from tensorplan.runtime.backends import Options, RunError, Session, Tensors

FORMATS = ("onnx", "tflite", "tensorflow")
_PRECISIONS = {"bfloat16": "bf16", "float16": "f16"}
_CONVERTER = "openvino.tools.ovc"
_UNCONVERTED = re.compile("FrameworkNode|NotSupported")


def open(model: Model, path: Path, options: Options) -> Session:
    compiled = compile_file(path, options)
    request = compiled.create_infer_request()
    inputs = _ports(compiled.inputs, [value for value in model.graph.inputs if not value.data])
    outputs = _ports(compiled.outputs, model.graph.outputs)
    defaults = [value.name for value in model.graph.inputs if value.data]

    def run(given: Tensors) -> Tensors:
        for name in defaults:
            if name in given:
                raise RunError(f"OpenVINO takes input '{name}' as a constant, so it cannot be set")
        feeds = {index: _plain(given[name]) for name, index in inputs.items()}
        results = request.infer(feeds, share_inputs=True).to_tuple()
        return {name: results[index] for name, index in outputs.items()}

    return run


def compile_file(path: Path, options: Options, **settings: object) -> Any:
    device = _device(options)
    settings |= precision_settings(options.precision)
    if device == "CPU":
        settings["INFERENCE_NUM_THREADS"] = options.threads or 0
        if options.takes_turns:
            settings["ENABLE_CPU_PINNING"] = False
    return _core().compile_model(_core().read_model(path), device, settings)


def precision_settings(precision: str | None) -> dict[str, str]:
    """By default OpenVINO would use 16-bit floats wherever the processor has them."""
    if precision:
        return {"INFERENCE_PRECISION_HINT": _PRECISIONS[precision]}
    return {"EXECUTION_MODE_HINT": "ACCURACY"}


def narrow_floats() -> list[str]:
    """The 16-bit floats that this CPU has instructions for."""
    offered = _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return [name for name, word in (("bfloat16", "BF16"), ("float16", "FP16")) if word in offered]


def feeds_by_position(compiled: Any, given: Tensors) -> dict[int, Any]:
    ports = enumerate(compiled.inputs)
    return {at: _plain(given[name]) for at, port in ports for name in _names(port) & set(given)}


def _plain(tensor: Any) -> Any:
    """ONNX Runtime gives int64 as NumPy's `longlong`, which OpenVINO takes for another type."""
    array = np.asarray(tensor)
    return array.view(array.dtype.name) if array.dtype.kind in "iu" else array


def refusals(model: Model, path: Path, options: Options) -> Iterator[tuple[Node, str]]:
    """The nodes at which OpenVINO first fails. What follows them has no types to be judged by."""
    device = _device(options)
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


def _device(options: Options) -> str:
    device, present = (options.provider or "CPU").upper(), _core().available_devices
    known = {*present, *(name.partition(".")[0] for name in present)}
    # AUTO and HETERO choose among the devices that are listed after a colon, AUTO also among all.
    mode, _, listed = device.partition(":")
    named = listed.split(",") if mode in ("AUTO", "HETERO") else [device]
    for name in [] if device == "AUTO" else named:
        if name not in known:
            raise no_such("OpenVINO device", name, [*present, "AUTO", "HETERO:..."])
    return device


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
