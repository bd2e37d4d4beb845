"""LiteRT's interpreter, with or without its default delegate, XNNPACK."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tensorplan.errors import UsageError, needing, warn
from tensorplan.ir import Model, Node
from tensorplan.ops.state import ReadVariable
from tensorplan.runtime.backends import Options, Session, Tensors

FORMATS = ("tflite",)


def open(model: Model, path: Path, options: Options) -> Session:
    """`options.provider` is the path of an external delegate's library."""
    from tensorplan.formats.tflite import signature_of

    if options.optimize and (node := next(filter(_reads_only_variables, model.graph.nodes), None)):
        warn(f"running without XNNPACK, which can crash on {node}, as it reads only variables")
        options = replace(options, optimize=False)
    interpreter = interpreter_for(path, options)
    if key := signature_of(model):
        return _signature_session(interpreter.get_signature_runner(key))
    # Names in a file may repeat, so tensors are matched by position.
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


def interpreter_for(path: Path, options: Options) -> Any:
    with needing("tflite", "running a .tflite file"):
        from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate

    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(
        str(path),
        experimental_delegates=[load_delegate(options.provider)] if options.provider else None,
        num_threads=options.threads,
        experimental_op_resolver_type=OpResolverType.AUTO if options.optimize else plain,
    )


def _reads_only_variables(node: Node) -> bool:
    """LiteRT 2.4 ends in a segmentation fault if XNNPACK takes a piece that has no other input."""
    sources = [value.producer for value in node.inputs if value and not value.data]
    are_reads = all(source and isinstance(source.spec, ReadVariable) for source in sources)
    return bool(sources) and are_reads


def _signature_session(runner: Any) -> Session:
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
