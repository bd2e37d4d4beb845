"""Vendors' compilers, which say without the hardware what their accelerator takes.

A compiler is a module here with `TITLE`, `PACKAGE` (its distribution), `EXTRA` (ours, which
installs that), `FORMAT` (the dialect that it reads) and `compile(model, chip)`, which gives a
`CompilerReport`. `compile` may rename the model's nodes and values.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module, metadata
from types import ModuleType
from typing import NamedTuple

from tensorplan.errors import TensorplanError, UsageError, install_hint, no_such
from tensorplan.ir import Model, Node

DYNAMIC_TENSORS = "it refuses a whole model in which any shape is computed at run time"
_MODULES = {"litert-gpu": "litert_gpu", "qnn": "qnn", "vela": "vela", "webgpu": "webgpu"}


class UnavailableError(TensorplanError):
    """A compiler is not installed, or does not start on this machine."""


class CompileError(TensorplanError):
    """A compiler gives up on a whole model, with a message of its own."""


class CompilerEstimate(NamedTuple):
    """What a compiler expects of a piece on its accelerator."""

    cycles: int
    time_ns: float
    sram_bytes: int
    flash_bytes: int  # with all else that is kept outside SRAM
    system: str  # the clock and the memories that it supposed, by the compiler's names for them


@dataclass(frozen=True)
class CompilerReport:
    """What a compiler made of a model. A node that it fused or dropped is in neither collection."""

    taken: Collection[Node] = ()
    refused: Mapping[Node, str] = field(default_factory=dict)  # with the reason
    untraced: str = ""  # why ops that stand for no one node were left on the CPU, if any were
    node_ns: Mapping[Node, float] = field(default_factory=dict)  # if it estimates times
    estimate: CompilerEstimate | None = None

    @property
    def is_whole(self) -> bool:
        return not (self.refused or self.untraced)


class Compiler:
    """One compiler, set for one chip. Raises UnavailableError if it is not installed."""

    def __init__(self, name: str, chip: str | None = None, flags: Sequence[str] = ()) -> None:
        """`flags` are for a compiler whose `compile` takes more arguments."""
        if name not in _MODULES:
            raise no_such("compiler", name, _MODULES)
        self._module, self._chip = import_module(f"{__name__}.{_MODULES[name]}"), chip
        self._flags = flags
        self.title = f"{self._module.TITLE} {installed_version(self._module)}"

    def compile(self, model: Model) -> CompilerReport:
        """A compiler that aborts or hangs is a CrashError."""
        module = self._module
        if model.dialect.name != module.FORMAT:
            raise UsageError(f"{module.TITLE} reads no model in the {model.dialect.name} format")
        try:
            compilation: CompilerReport = module.compile(model, self._chip, *self._flags)
        except CompileError as error:
            return CompilerReport(untraced=str(error))
        return compilation


def installed_version(module: ModuleType) -> str:
    try:
        return metadata.version(module.PACKAGE)
    except metadata.PackageNotFoundError:
        raise UnavailableError(
            f"{module.TITLE} is not installed; {install_hint(module.EXTRA)}"
        ) from None
