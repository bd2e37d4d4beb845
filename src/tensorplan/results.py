"""The records that results are made of. JSON, tables and pages are views of these.

Each field has the name that it has in the JSON. None means that a figure is unknown.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Self, TypeAlias

from tensorplan.errors import UsageError
from tensorplan.ir import UNKNOWN, Dim, Expr
from tensorplan.ir.dims import identifier, substitute
from tensorplan.ir.dims.expr import least_sizes


class Formula(str):
    """A count or a dim that depends on sizes which are still open, as a Python expression."""

    _dim: Expr

    def __new__(cls, dim: Expr) -> Self:
        formula = super().__new__(cls, dim)
        formula._dim = dim
        return formula

    def __getnewargs__(self) -> tuple[Expr]:  # type: ignore[override]
        return (self._dim,)

    @property
    def symbols(self) -> list[str]:
        """The names of the dims that it depends on."""
        return sorted(self._dim.symbols)

    def evaluate(self, dims: Mapping[str, int] | None = None, /, **sizes: int) -> int:
        """The formula's value at some sizes. Dims that it does not depend on are ignored."""
        given = {identifier(name): size for name, size in {**(dims or {}), **sizes}.items()}
        least = least_sizes(self._dim)
        if missing := sorted(least.keys() - given.keys()):
            raise UsageError(f"the formula needs a size for {', '.join(missing)}")
        for name, smallest in least.items():
            if not isinstance(size := given[name], Integral) or size < smallest:
                raise UsageError(
                    f"the formula holds where '{name}' is a whole number, {smallest} or more, "
                    f"not {size!r:.40}"
                )
        value = substitute(self._dim, {name: int(given[name]) for name in least})
        if not isinstance(value, int):
            raise UsageError("the formula divides by zero at these sizes")
        return value


Amount: TypeAlias = int | Formula | None


def amount(dim: Dim) -> Amount:
    if isinstance(dim, int):
        return int(dim)
    return None if dim is UNKNOWN else Formula(dim)


@dataclass(frozen=True)
class Totals:
    """A whole model's work, memory and time on one device."""

    macs: Amount
    ops: Amount
    bytes: Amount  # read and written
    latency_ms: float | None
    bound: str | None  # "compute" or "memory": what most of the time is spent on
    latency_low_ms: float | None  # a calibrated device gives a range
    latency_high_ms: float | None
    parameters: int
    parameter_bytes: int
    peak_activation_bytes: Amount
    memory_bytes: Amount  # the weights and the peak together
    inaccurate: bool  # the figures are only lower bounds
    fits: bool | None  # in the device's memory


@dataclass(frozen=True)
class Coverage:
    """What the totals leave out, or rest on an assumption for."""

    nodes: int
    unknown_shapes: int
    without_cost_rule: int
    open_branches: int
    first_blocked: str | None  # the first node that is not counted whole
    uncalibrated_kernels: list[str]
    missing_peaks: list[str]  # dtypes that the device has no peak for, and were timed as float32
    deciding_inputs: list[str]  # whose values would settle open branches


@dataclass(frozen=True)
class NodeFigures:
    """One node at one call site, over all its runs."""

    name: str
    op: str
    macs: Amount
    ops: Amount
    bytes: Amount
    latency_ms: float | None
    bound: str | None
    runs: Amount
    inaccurate: bool
    uncalibrated: bool
    measured_ms: float | None  # None unless the model was run and its nodes were timed


@dataclass(frozen=True)
class Measured:
    """The model's time on this machine."""

    runtime: str
    threads: int
    runs: int
    latency_ms: float  # the median
    latency_low_ms: float
    latency_high_ms: float
    error: float | None  # the estimate over the measurement, less 1
    op_types: dict[str, dict[str, float | None]]  # `estimated_ms` and `measured_ms`, by op


@dataclass(frozen=True)
class Case:
    """One set of sizes on one device."""

    dims: dict[str, int | None]  # None: no size fits
    device: str
    totals: Totals
    coverage: Coverage
    limited_by: str | None  # of a search: "latency", "memory" or "model"


@dataclass(frozen=True)
class Change:
    """Each total of a second model, less that of a first."""

    nodes: Amount
    macs: Amount
    ops: Amount
    bytes: Amount
    parameters: Amount
    parameter_bytes: Amount
    peak_activation_bytes: Amount
    latency_ms: float | None


@dataclass(frozen=True)
class Piece:
    """A part of a plan that runs on one side."""

    delegated: bool
    nodes: list[str]
    inputs: list[str]
    outputs: list[str]
    file: str
    latency_ms: float | None


@dataclass(frozen=True)
class Fallback:
    """Nodes that stay on the host for one reason."""

    reason: str
    refused: bool  # if not, the delegate would take them
    ops: dict[str, int]
    nodes: list[str]
    host_ms: float | None
    cost_ms: float | None  # what they add to the time of a model that is otherwise all delegated


@dataclass(frozen=True)
class PlanLatency:
    """The time of a plan, and of the two simplest ones."""

    host_only: float | None
    all_supported: float | None
    planned: float | None
