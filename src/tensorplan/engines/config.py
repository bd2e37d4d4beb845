"""Which engine runs a model, on what device, and with what settings."""

from dataclasses import dataclass
from typing import Any

from tensorplan.limits import MAX_ENGINE_THREADS
from tensorplan.records import Record

PRECISIONS = ("bfloat16", "float16", "tf32")
_STORED = ("backend", "threads", "device", "precision", "disabled_optimizers", "optimize")


@dataclass(frozen=True)
class EngineConfig:
    """An engine's settings. Plans store the first six; the others belong to one opening."""

    backend: str | None = None  # None is the format's own runtime
    threads: int | None = None  # None leaves it to the engine
    device: str | None = None  # in the engine's own terms; None is the CPU
    precision: str | None = None  # one of `PRECISIONS`, in which float32 may be computed
    disabled_optimizers: tuple[str, ...] = ()  # by the engine's own names
    optimize: bool = True  # False runs the graph as it is written, and LiteRT without XNNPACK
    reference_kernels: bool = False  # the plainest that the engine has
    takes_turns: bool = False  # other sessions run between its calls, so it must leave them room
    take: int | None = None  # of a pipeline's elements; None is all

    def __str__(self) -> str:
        """The engine and its settings, without the threads."""
        name = f"{self.backend} ({self.device})" if self.device else self.backend
        everything = "XNNPACK" if self.backend == "litert" else "optimizations"
        disabled = self.disabled_optimizers if self.optimize else (everything,)
        return ", ".join(filter(None, [name, self.precision, *(f"no {n}" for n in disabled)]))


def config_fields(config: EngineConfig) -> dict[str, Any]:
    fields = {key: getattr(config, key) for key in _STORED}
    return fields | {"disabled_optimizers": [*config.disabled_optimizers]}


def read_config(record: Record) -> EngineConfig:
    record.allow(_STORED)
    threads, precision = record.get("threads", int), record.get("precision", str, "") or None
    if not 1 <= threads <= MAX_ENGINE_THREADS:
        raise record.error("threads", f"from 1 to {MAX_ENGINE_THREADS}")
    if precision not in (None, *PRECISIONS):
        raise record.error("precision", " or ".join(PRECISIONS))
    return EngineConfig(
        record.get("backend", str),
        threads,
        record.get("device", str, "") or None,
        precision,
        tuple(record.items("disabled_optimizers", str)),
        record.get("optimize", bool, True),
    )
