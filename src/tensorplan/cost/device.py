"""A device's peaks, and the roofline that they give."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from math import ceil, inf
from numbers import Real
from typing import NamedTuple

from tensorplan.cost.counting import OpCounts
from tensorplan.cost.latency.calibration import Calibration, Serving
from tensorplan.errors import UsageError, no_such
from tensorplan.ir import DType


class Timing(NamedTuple):
    compute_ns: int
    memory_ns: int
    intermediate_memory_ns: int
    total_ns: float

    @property
    def bound(self) -> str:
        return "compute" if self.compute_ns > self.memory_ns else "memory"


@dataclass(frozen=True)
class Device:
    """The peak rates of a device and, if it is calibrated, its kernels'. See docs/devices.md."""

    gigaops: float  # ops a nanosecond
    gb_per_s: float  # bytes a nanosecond
    overlap: bool = False  # compute and memory traffic run at the same time
    _: KW_ONLY
    intermediate_read_gb_per_s: float = inf
    intermediate_write_gb_per_s: float = inf
    matrix_gigaops: Mapping[str, float] = field(default_factory=dict, hash=False)  # by dtype
    memory_gb: float | None = None  # its capacity, in 10^9 bytes; None if that is not known
    name: str = "custom"
    description: str = ""
    source: str = ""
    calibration: Calibration | None = field(default=None, hash=False, repr=False)
    serving: Serving | None = field(default=None, hash=False, repr=False)  # for `llm`
    engine: str | None = None  # that people run language models with on it
    backend: str | None = None  # of llama.cpp
    compute_capability: float | None = None  # of an NVIDIA GPU; of Apple's, its Metal family
    shares_memory: bool = False  # its GPU and its CPU have one memory

    def __post_init__(self) -> None:
        rates = {key: getattr(self, key) for key in RATES} | dict(self.matrix_gigaops)
        if self.memory_gb is not None:
            rates["memory_gb"] = self.memory_gb
        for key, rate in rates.items():
            if not (is_number(rate) and rate >= _SLOWEST):
                raise UsageError(f"a device's '{key}' must be a number above zero, not {rate!r}")
        for dtype in self.matrix_gigaops:
            if dtype not in PEAK_DTYPES:
                raise no_such("dtype of matrix_gigaops", dtype, PEAK_DTYPES)
        for key, known in {"engine": ENGINES, "backend": BACKENDS}.items():
            if (name := getattr(self, key)) is not None and name not in known:
                raise no_such(key, str(name), known)


RATES = ("gigaops", "gb_per_s", "intermediate_read_gb_per_s", "intermediate_write_gb_per_s")
ENGINES = ("vllm", "llama.cpp", "onnxruntime")
BACKENDS = ("cuda", "metal", "rocm", "vulkan", "cpu")
TF32 = "tf32"  # no tensor has this type: tensor cores round float32 to it
PEAK_DTYPES = [*(dtype.value for dtype in DType if dtype.bits and not dtype.startswith("u")), TF32]
_SLOWEST = 1e-12


def engine_spelling(name: str) -> str:
    """An engine's name as `ENGINES` has it, from the ways in which people type it."""
    name = name.strip().lower()
    return "llama.cpp" if name in ("llamacpp", "llama-cpp", "llama_cpp") else name


def is_number(given: object) -> bool:
    return isinstance(given, Real) and not isinstance(given, bool)


def matrix_peak(device: Device, dtype: str) -> float:
    """A type without a peak of its own is taken to run as float32 does."""
    peaks = device.matrix_gigaops
    return peaks.get(dtype.removeprefix("u")) or peaks.get("float32") or device.gigaops


def lacks_peak(device: Device, dtype: DType) -> bool:
    """Whether `matrix_peak` assumes its answer. A device without peaks has one rate for all."""
    peaks = device.matrix_gigaops
    return bool(peaks) and dtype is not DType.UNKNOWN and dtype.removeprefix("u") not in peaks


def roofline(count: OpCounts, device: Device) -> Timing | None:
    """None while the counts are formulas."""
    ops, macs, read, written = count[:4]
    if count.resident:
        return Timing(1, 0, 0, 1)
    if not (
        isinstance(ops, int)
        and isinstance(macs, int)
        and isinstance(read, int)
        and isinstance(written, int)
    ):
        return None
    stages = [stage for stage in count.stages if isinstance(stage, int)]
    ops -= sum(stages)
    if macs and device.matrix_gigaops:
        compute = ceil(
            2 * macs / matrix_peak(device, count.dtype) + (ops - 2 * macs) / device.gigaops
        )
    else:
        compute = ceil(ops / device.gigaops)
    compute += sum(ceil(stage / device.gigaops) for stage in stages)
    memory = ceil((read + written) / device.gb_per_s)
    intermediate = (
        ceil(read / device.intermediate_read_gb_per_s),
        ceil(written / device.intermediate_write_gb_per_s),
    )
    combine = max if device.overlap else sum
    return Timing(compute, memory, combine(intermediate), combine((compute, memory, *intermediate)))
