"""Raising a model's opset, by onnx's version converter. The weights stay where they are."""

from dataclasses import replace

from onnx import ModelProto, checker, defs, helper, inliner, version_converter
from onnx.shape_inference import InferenceError

from tensorplan.errors import UsageError
from tensorplan.formats.onnx.dialect import Onnx
from tensorplan.formats.onnx.mending import graphs_in, mend_converted, specialize_calls
from tensorplan.formats.onnx.reader import ModelReader
from tensorplan.formats.onnx.tensors import Tensors
from tensorplan.formats.onnx.weights import WeightsWriter
from tensorplan.formats.onnx.writer import skeleton_of
from tensorplan.ir import Model

_FAILURES = (version_converter.ConvertError, checker.ValidationError, InferenceError, RuntimeError)


def upgraded(model: Model, version: int, *, inlines: bool = False) -> Model:
    """Raising the opset inlines all functions. `inlines` does that even if the opset stays."""
    assert isinstance(model.dialect, Onnx)
    current = model.dialect.opsets.get("", 0)
    if not current <= version <= defs.onnx_opset_version():
        raise UsageError(
            f"the opset must be from {current}, the model's, to {defs.onnx_opset_version()}"
        )
    if version == current and not (inlines and model.functions):
        return model
    weights = WeightsWriter()
    source = skeleton_of(model, weights)
    try:
        # The converter leaves functions behind.
        if source.functions:
            specialize_calls(source)
        flat = inliner.inline_local_functions(source, True) if source.functions else source
        proto = version_converter.convert_version(flat, version)
    except _FAILURES as error:
        cause = " ".join(str(error).rpartition("failed: ")[2].split())
        raise UsageError(
            f"onnx cannot raise this model to opset {version}: {cause:.300}"
        ) from error
    mend_converted(proto, current, version)
    _restore(proto, flat, version)
    result = ModelReader(proto, Tensors(None, weights.spans)).model()
    originals = {value.name: value.data for value in model.graph.initializers}
    for value in result.graph.initializers:  # so that external weights stay external
        value.data = originals.get(value.name, value.data)
    return replace(result, origin=model.origin, files=model.files)


def _restore(proto: ModelProto, source: ModelProto, version: int) -> None:
    """Takes back the shapes that the converter stored, and gives the IR version its due."""
    graph = proto.graph
    for inner in graphs_in(graph):
        inner.ClearField("value_info")
        for output in inner.output:
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")
    for field in ("input", "output", "value_info"):
        graph.ClearField(field)
        getattr(graph, field).extend(getattr(source.graph, field))
    least = helper.find_min_ir_version_for([helper.make_opsetid("", version)], ignore_unknown=True)
    proto.ir_version = max(source.ir_version, least)
    if source.ir_version < 4 <= proto.ir_version:  # from which on a listed one is only a default
        constants = {tensor.name for tensor in graph.initializer}
        graph.ClearField("input")
        graph.input.extend(info for info in source.graph.input if info.name not in constants)
