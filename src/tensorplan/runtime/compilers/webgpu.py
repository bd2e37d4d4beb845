"""ONNX Runtime's WebGPU provider. Without a GPU, it answers on a software Vulkan driver."""

from tensorplan.ir import Model
from tensorplan.runtime.compilers import Compilation
from tensorplan.runtime.compilers.plugins import Plugin, compile_with

TITLE, PACKAGE, EXTRA, FORMAT = "WebGPU", "onnxruntime-ep-webgpu", "webgpu", "onnx"
PLUGIN = Plugin(TITLE, "onnxruntime_ep_webgpu", {}, {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"})


def compile(model: Model, chip: str | None) -> Compilation:
    return compile_with(PLUGIN, model)
