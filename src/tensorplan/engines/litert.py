"""LiteRT's interpreter, with or without its default delegate, XNNPACK."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tensorplan.engines.base import Engine, Executable, Tensors
from tensorplan.engines.config import EngineConfig
from tensorplan.errors import UsageError, needing, warn
from tensorplan.ir import Model, Node
from tensorplan.ops.state import ReadVariable


class LiteRt(Engine):
    """Its device is the path of an external delegate's library."""

    formats = ("tflite",)
    package, extra = "ai-edge-litert", "tflite"
    fast_precisions = ("int8", "int8-dynamic")

    def open(self, model: Model, path: Path, config: EngineConfig) -> Executable:
        from tensorplan.formats.tflite import signature_of

        if config.optimize and (
            node := next(filter(_reads_only_variables, model.graph.nodes), None)
        ):
            warn(f"running without XNNPACK, which can crash on {node}, as it reads only variables")
            config = replace(config, optimize=False)
        interpreter = interpreter_for(path, config)
        if key := signature_of(model):
            return _signature_session(interpreter.get_signature_runner(key))
        return _positional_session(interpreter, model)

    def default_threads(self) -> int:
        return 1

    def variants(self, model: Model, config: EngineConfig) -> list[EngineConfig]:
        return [replace(config, optimize=False)]

    def snippet(self, model: Model, path: str, config: EngineConfig) -> list[str]:
        names = [value.name for value in model.graph.inputs]
        return [
            "from ai_edge_litert.interpreter import Interpreter, OpResolverType",
            f"settings = {{'experimental_op_resolver_type': OpResolverType.{_kernels(config)}}}",
            f"session = Interpreter({path!r}, num_threads={config.threads}, **settings)",
            f"ports = list(zip(session.get_input_details(), [inputs[name] for name in {names}]))",
            "for port, array in ports: session.resize_tensor_input(port['index'], array.shape)",
            "session.allocate_tensors()",
            "for port, array in ports: session.set_tensor(port['index'], array)",
            "session.invoke()",
            "outputs = [session.get_tensor(y['index']) for y in session.get_output_details()]",
        ]


def without_default_delegate(backend: str | None, device: str | None) -> EngineConfig | None:
    """How a host must run its pieces beside a delegate, where that is not as by default.

    LiteRT applies XNNPACK by itself. So where XNNPACK is the delegate, the host turns it off.
    """
    is_xnnpack = backend == "litert" and not device
    return EngineConfig("litert", threads=1, optimize=False) if is_xnnpack else None


def interpreter_for(path: Path, config: EngineConfig) -> Any:
    with needing("tflite", "running a .tflite file"):
        from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate

    return Interpreter(
        str(path),
        experimental_delegates=[load_delegate(config.device)] if config.device else None,
        num_threads=config.threads,
        experimental_op_resolver_type=OpResolverType[_kernels(config)],
    )


def _kernels(config: EngineConfig) -> str:
    if config.reference_kernels:
        return "BUILTIN_REF"
    return "AUTO" if config.optimize else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"


def _positional_session(interpreter: Any, model: Model) -> Executable:
    """Names in a file may repeat, so tensors are matched by position."""
    given, taken = interpreter.get_input_details(), interpreter.get_output_details()
    inputs = {v.name: d["index"] for v, d in zip(model.graph.inputs, given, strict=True)}
    outputs = {v.name: d["index"] for v, d in zip(model.graph.outputs, taken, strict=True)}
    shapes: list[tuple[int, ...]] = []
    if not any(value.unsized_axes for value in model.graph.inputs):  # or it may not fit the ops
        interpreter.allocate_tensors()
        shapes += (tuple(details["shape"]) for details in given)

    def run(feeds: Tensors) -> Tensors:
        arrays = [_fed(feeds, name) for name in inputs]
        if [array.shape for array in arrays] != shapes:
            shapes.clear()  # in case the new ones do not fit
            for index, array in zip(inputs.values(), arrays, strict=True):
                interpreter.resize_tensor_input(index, array.shape)
            interpreter.allocate_tensors()
            shapes.extend(array.shape for array in arrays)
        for index, array in zip(inputs.values(), arrays, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in outputs.items()}

    return run


def _reads_only_variables(node: Node) -> bool:
    """LiteRT 2.4 ends in a segmentation fault if XNNPACK takes a piece that has no other input."""
    sources = [value.producer for value in node.inputs if value and not value.data]
    are_reads = all(source and isinstance(source.spec, ReadVariable) for source in sources)
    return bool(sources) and are_reads


def _signature_session(runner: Any) -> Executable:
    inputs = {alias: details["name"] for alias, details in runner.get_input_details().items()}
    outputs = {alias: details["name"] for alias, details in runner.get_output_details().items()}

    def run(feeds: Tensors) -> Tensors:
        results = runner(**{alias: _fed(feeds, name) for alias, name in inputs.items()})
        return {name: results[alias] for alias, name in outputs.items()}

    return run


def _fed(feeds: Tensors, name: str) -> Any:
    if name not in feeds:
        raise UsageError(f"input '{name}' is not given")
    array = np.asarray(feeds[name])
    if array.dtype.kind not in "OU":
        return array
    # The interpreter reads the pointer, not the text, of an array of objects without axes.
    texts = [text.encode() if isinstance(text, str) else text for text in array.ravel().tolist()]
    return np.array(texts, object if array.ndim else bytes).reshape(array.shape)
