"""What tensorplan asks of an engine."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeAlias

from tensorplan.cost.host import usable_cores
from tensorplan.engines.config import EngineConfig
from tensorplan.errors import TensorplanError, UsageError, install_hint
from tensorplan.ir import Model, Node

Tensors: TypeAlias = Mapping[str, Any]  # arrays, or lists of them for sequences
Executable: TypeAlias = Callable[[Tensors], Tensors]
"""Runs a model. Keys are its graph's names, and the results are the caller's to keep."""


class RunError(TensorplanError):
    """An engine refuses a model, or its inputs."""


class InexactInputError(RunError):
    """An engine would give a wrong answer for these inputs, though not for others."""


class Traced(NamedTuple):
    """A kernel, as an engine's profiler saw it."""

    name: str
    op: str
    ns: float  # in one run of the model; profilers count whole microseconds, and add their own
    shapes: Sequence[list[int]] = ()  # of its inputs
    origins: Sequence[str] = ()  # the nodes that it fuses, or the tensors that it gives


class Handover(NamedTuple):
    """A piece of a model that an engine leaves to another."""

    backend: str
    nodes: Mapping[Node, str]  # with the reason for each
    ns: float | None  # of the last run, with the call; None before the first


class Engine:
    """Something that runs model files. A subclass needs `formats` and `open`; see docs/plugins.md.

    Most engines need an extra, so they import their package inside their methods.
    """

    formats: ClassVar[tuple[str, ...]] = ()
    """The formats that it reads: "onnx", "tflite" or "tensorflow"."""

    package: ClassVar[str | None] = None
    """The distribution that it needs, if that may be missing."""

    extra: ClassVar[str | None] = None
    """The extra of tensorplan that installs that."""

    is_reentrant: ClassVar[bool] = False
    """Whether threads may share what `open` returns. If not, it is opened again for each."""

    is_isolated: ClassVar[bool] = False
    """Whether it always runs in a child process, as it may abort or print."""

    survives_fork: ClassVar[bool] = True
    """Whether a forked process can open models in it, once the parent has."""

    is_searched: ClassVar[bool] = True
    """Whether `tune` tries it without being asked to."""

    hands_over: ClassVar[bool] = False
    """Whether it leaves the nodes that it refuses to the format's own runtime."""

    float_step: ClassVar[float] = 0
    """How far it may be off, as a share of an output's peak, if it computes in a narrow float."""

    fast_precisions: ClassVar[tuple[str, ...]] = ()
    """The keys of the layer precisions that it has fast kernels for, on a CPU."""

    def open(self, model: Model, path: Path, config: EngineConfig) -> Executable:
        """Loads the file at `path`, which holds `model`."""
        raise NotImplementedError

    def is_installed(self) -> bool:
        return self.package is None or any(metadata.distributions(name=self.package))

    def require(self) -> None:
        """Raises an error that says how to install it, if it is missing."""
        if not self.is_installed():
            hint = install_hint(self.extra) if self.extra else f"run: pip install {self.package}"
            raise TensorplanError(f"{self.package} is not installed; {hint}")

    def version(self) -> str:
        return metadata.version(self.package) if self.package else ""

    def default_threads(self) -> int:
        """As many as it uses when it is not told."""
        return usable_cores()

    def has_device(self, device: str) -> bool:
        """Whether it can run on a device other than the CPU, by the name that a user gave."""
        return False

    def variants(self, model: Model, config: EngineConfig) -> list[EngineConfig]:
        """Other settings that may be faster. Those that lose bits have a `precision`."""
        return []

    def rewrites(self) -> Mapping[str, Callable[[Model], Model | None]]:
        """Rewrites into ops of its own, by name. Each gives None where it changes nothing."""
        return {}

    def inexact(self, model: Model) -> Mapping[Node, str]:
        """The main graph's nodes that it may compute otherwise than the format says, and why."""
        return {}

    def guard(self, model: Model) -> Callable[[Tensors], bool] | None:
        """A test that is true of the inputs on which this engine may give wrong results, or None.

        A plan runs those inputs in the format's own runtime.
        """
        return None

    def refusals(self, model: Model, path: Path, config: EngineConfig) -> Mapping[Node, str]:
        """The main graph's nodes that it does not take, and why."""
        raise UsageError(f"the {config.backend} backend cannot be asked which nodes it takes")

    def profile(
        self, model: Model, path: Path, config: EngineConfig, feeds: Tensors, runs: int
    ) -> list[Traced] | None:
        """The main graph's kernels in running order, or None if it has no profiler."""
        return None

    def snippet(self, model: Model, path: str, config: EngineConfig) -> list[str]:
        """Python that runs the file without tensorplan: it takes `inputs`, and leaves `outputs`."""
        return []


@contextmanager
def engine_errors(backend: str | None, action: str) -> Iterator[None]:
    """Turns whatever an engine raises into a RunError."""
    try:
        yield
    except (TensorplanError, MemoryError):
        raise
    except Exception as error:  # each engine has errors of its own, with no common base
        cause = " ".join(str(error).split())
        raise RunError(f"{backend} cannot {action} the model: {cause:.600}") from error
