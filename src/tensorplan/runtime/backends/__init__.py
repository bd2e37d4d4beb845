"""The engines that run graphs, behind one small interface.

A backend is a module here with `FORMATS`, the dialects that it reads, and `open(model, path,
options)`, which returns a `Session`. `path` holds the model as a file. A backend imports its engine
inside `open`, as most need an extra. One that a delegate may ask also has `refusals(model, path,
options)`, which gives the reason for each node that the engine does not take.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, Protocol, TypeAlias

from tensorplan.cost.host import usable_cores
from tensorplan.cpus import usable_cpus
from tensorplan.errors import TensorplanError, UsageError, no_such
from tensorplan.ir import Model, Node
from tensorplan.placement.engine import Engine

Tensors: TypeAlias = Mapping[str, Any]  # arrays, or lists of them for sequences

# Each format's own runtime.
_OWN = {"onnx": "onnxruntime", "tflite": "litert", "tensorflow": "tensorflow"}


class RunError(TensorplanError):
    """An engine refuses a model, or its inputs."""


@dataclass(frozen=True)
class Options:
    threads: int | None = None  # None leaves it to the engine
    optimize: bool = True  # False asks the engine to run the graph as it is written
    provider: str | None = None  # what the engine runs on, in its own terms
    takes_turns: bool = False  # other sessions run between its calls, so it must leave them room
    take: int | None = None  # of a pipeline's elements; None is all
    is_compared: bool = False  # its outputs will be checked, so float32 must not run as TF32
    precision: str | None = None  # "bfloat16" or "float16", in which OpenVINO is to run float32
    disabled_optimizers: tuple[str, ...] = ()  # of ONNX Runtime

    def tuned(self, engine: Engine) -> "Options":
        """These options with an engine's settings. Threads that were asked for stand."""
        return replace(
            self,
            threads=self.threads or min(engine.threads, usable_cpus()),
            optimize=engine.optimize,
            precision=engine.precision,
            disabled_optimizers=engine.disabled_optimizers,
        )


class Session(Protocol):
    def __call__(self, inputs: Tensors, /) -> Tensors:
        """Runs the model. Keys are its graph's names, and the results are the caller's to keep."""


def backend_names() -> list[str]:
    return sorted(module.name for module in iter_modules(__path__))


def own_backend(model: Model) -> str:
    return _OWN[model.dialect.name]


def open_file(
    model: Model, path: Path, backend: str | None = None, options: Options | None = None
) -> Session:
    """A session for the model that is saved at `path`, by default in its format's own runtime."""
    name, options = backend or own_backend(model), options or Options()
    if name != "litert" and not options.threads and usable_cpus() < (os.cpu_count() or 1):
        options = replace(options, threads=usable_cores())  # engines count the machine's cores
    with _engine(name, "load"):
        session: Session = _module(name, model).open(model, path, options)

    def guarded(inputs: Tensors) -> Tensors:
        try:
            return session(inputs)
        except Exception:  # entering `_engine` on every call would cost a microsecond
            with _engine(name, "run"):
                raise

    return guarded


@contextmanager
def opened(
    model: Model, backend: str | None = None, options: Options | None = None
) -> Iterator[Session]:
    """A session for a model in memory, through a file that lasts as long as the block."""
    with written(model) as path:
        yield open_file(model, path, backend, options)


@contextmanager
def written(model: Model) -> Iterator[Path]:
    with TemporaryDirectory(prefix="tensorplan-") as folder:
        path = Path(folder) / f"model{model.dialect.suffix}"
        model.dialect.write(model, path)
        yield path


def refusals(model: Model, backend: str, options: Options) -> dict[Node, str]:
    """Asks an engine which of the main graph's nodes it does not take, and why."""
    module = _module(backend, model)
    if not hasattr(module, "refusals"):
        raise UsageError(f"the {backend} backend cannot be asked which nodes it takes")
    with written(model) as path, _engine(backend, "read"):
        return dict(module.refusals(model, path, options))


def _module(name: str, model: Model) -> ModuleType:
    if name not in backend_names():
        raise no_such("backend", name, backend_names())
    module = import_module(f"{__name__}.{name}")
    if model.dialect.name not in module.FORMATS:
        raise UsageError(f"{name} cannot run a model in the {model.dialect.name} format")
    return module


@contextmanager
def _engine(name: str, action: str) -> Iterator[None]:
    try:
        yield
    except TensorplanError:
        raise
    except Exception as error:  # each engine has errors of its own, with no common base
        cause = " ".join(str(error).split())
        raise RunError(f"{name} cannot {action} the model: {cause:.600}") from error
