"""ONNX Runtime's WebGPU provider. Without a GPU, it answers on a software Vulkan driver."""

from tensorplan.engines.compilers import CompilerReport
from tensorplan.engines.compilers.plugins import compile_with
from tensorplan.engines.providers import WEBGPU
from tensorplan.ir import Model

TITLE, PACKAGE, EXTRA, FORMAT = "WebGPU", "onnxruntime-ep-webgpu", "webgpu", "onnx"


def compile(model: Model, chip: str | None) -> CompilerReport:
    return compile_with(WEBGPU, model)
