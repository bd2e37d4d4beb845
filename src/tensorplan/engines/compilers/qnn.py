"""Qualcomm's compiler for the Hexagon NPU (HTP), through ONNX Runtime's QNN provider."""

from tensorplan.engines.compilers import CompilerReport
from tensorplan.engines.compilers.plugins import compile_with
from tensorplan.engines.providers import qnn_plugin
from tensorplan.ir import Model

TITLE, PACKAGE, EXTRA, FORMAT = "QNN", "onnxruntime-qnn", "qnn", "onnx"


def compile(model: Model, chip: str | None) -> CompilerReport:
    return compile_with(qnn_plugin(chip), model)
