"""Qualcomm's NPU, or its simulator on other machines. The provider is a chip, such as sm8650."""

from pathlib import Path

from tensorplan.ir import Model
from tensorplan.runtime.backends import Options, Session

FORMATS = ("onnx",)


def open(model: Model, path: Path, options: Options) -> Session:
    from tensorplan.runtime.compilers import installed_version, plugins, qnn

    installed_version(qnn)
    return plugins.open_with(qnn.plugin(options.provider), path)
