"""ONNX Runtime's WebGPU provider, on a GPU or on a software Vulkan driver."""

from pathlib import Path

from tensorplan.ir import Model
from tensorplan.runtime.backends import Options, Session

FORMATS = ("onnx",)


def open(model: Model, path: Path, options: Options) -> Session:
    from tensorplan.runtime.compilers import installed_version, plugins, webgpu

    installed_version(webgpu)
    return plugins.open_with(webgpu.PLUGIN, path)
