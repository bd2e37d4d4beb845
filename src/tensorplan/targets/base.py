"""What `quantize` asks of a target."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, Protocol

from tensorplan.engines.base import Executable, Tensors
from tensorplan.engines.config import EngineConfig
from tensorplan.inference import Pins
from tensorplan.ir import Model
from tensorplan.quantization.schemes import Scheme


@dataclass(frozen=True)
class Confirmation:
    """What a real compiler or runtime made of the file. If one fails, nothing is written."""

    by: str  # its name and version
    status: Literal["passed", "differs", "failed", "skipped"]  # one that differs is a warning
    finding: str  # a phrase, such as "it puts all 54 ops on the NPU"
    figures: Mapping[str, float] = field(default_factory=dict)  # with units in their names


@dataclass(frozen=True)
class Port:
    """An input or output of the file that its caller must treat otherwise than the original's."""

    name: str
    dtype: str
    shape: list[int]
    scale: float | None = None  # real = scale * (stored - zero_point)
    zero_point: int | None = None
    axes: list[int] | None = None  # the original's, in the file's order, if that is another


class Finished(NamedTuple):
    model: Model
    confirmations: Sequence[Confirmation] = ()
    ports: Sequence[Port] = ()
    notes: Sequence[str] = ()  # sentences for the report


class Replay(Protocol):
    def __call__(self, by: str, run: Executable) -> Confirmation:
        """Runs held-out samples on another runtime, as many as there is time for, and holds it to
        the error that the search measured. `run` takes and gives what the original does."""


class TargetOptions(NamedTuple):
    chip: str | None = None
    max_ram_bytes: int | None = None
    max_flash_bytes: int | None = None


class Target(ABC):
    """One is made for each call of `quantize`, so it may keep what its earlier steps found."""

    options_taken: ClassVar[tuple[str, ...]] = ()  # the fields of `TargetOptions` that it reads
    is_timed: ClassVar[bool] = False  # it runs here, so candidates are timed in place of costed
    needs_samples: ClassVar[bool] = True  # as real inputs would overrun ranges fitted to noise
    needs_static_shapes: ClassVar[bool] = True  # open dims are then pinned to the samples' sizes
    tries_silence: ClassVar[bool] = False  # a type without fixed ranges should be right there too
    usual_error: float  # allowed where the user gives neither an error nor a metric
    config: EngineConfig  # on which candidates are run here

    def __init__(self, name: str, options: TargetOptions) -> None:
        self.name, self.options = name, options

    @abstractmethod
    def prepared(self, model: Model, pins: Pins) -> Model:
        """The float model, in the target's format and rewritten to fit it.

        It still takes and gives what the original does. Raises UsageError for one that cannot fit.
        """

    @abstractmethod
    def schemes(self, model: Model, samples: Sequence[Tensors]) -> Sequence[Scheme]:
        """The ways to quantize the prepared model, fitted to these samples. Each is searched."""

    def as_run(self, model: Model) -> Model:
        """A model that computes on `config` as the target would compute a candidate."""
        return model

    @abstractmethod
    def finished(self, model: Model, replay: Replay) -> Finished:
        """The file for the chosen candidate. Raises CheckError for one that is past a budget."""
