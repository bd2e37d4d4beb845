"""The answer for one model, device and workload, and the search for the largest that fits."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import lru_cache

from tensorplan.cost.device import Device
from tensorplan.errors import UsageError, option
from tensorplan.formats.pytorch.checkpoint import Checkpoint
from tensorplan.generation.converting import exempt_modules, stated_precision, with_weights
from tensorplan.generation.decoder import Decoder
from tensorplan.generation.engine import Engine, Footprint, Speed, Workload
from tensorplan.generation.interface import Interface, interface_of
from tensorplan.generation.local import IdealRuntime, OnnxRuntime
from tensorplan.generation.precision import Precision
from tensorplan.generation.rates import is_gpu
from tensorplan.generation.reading import read_decoder
from tensorplan.generation.serving import Server
from tensorplan.ir import Model
from tensorplan.limits import MAX_SEARCHED_SIZE


@dataclass(frozen=True, eq=False)
class LanguageModel:
    interface: Interface
    stored: Decoder  # as the file has it
    decoder: Decoder  # in the precisions that were asked for
    quantized_to: str | None  # if a checkpoint's weights would have to be

    @property
    def model(self) -> Model:
        return self.interface.model

    @property
    def checkpoint(self) -> Checkpoint | None:
        return source if isinstance(source := self.model.source, Checkpoint) else None

    @property
    def is_onnx(self) -> bool:
        return self.model.dialect.name == "onnx"


@dataclass(frozen=True, eq=False)
class Estimate:
    subject: LanguageModel
    device: Device
    gpus: int
    engine: Engine
    work: Workload
    footprint: Footprint
    speed: Speed
    limited_by: str | None = None  # after a search: "memory", "model" or "nothing"

    @property
    def fits(self) -> bool | None:
        capacity = self.engine.capacity_bytes
        return None if capacity is None else self.footprint.total <= capacity


@lru_cache(maxsize=4)
def _read(model: Model) -> tuple[Interface, Decoder]:
    interface = interface_of(model)
    return interface, read_decoder(interface)


def language_model(model: Model, weights: str | None, cache: str | None) -> LanguageModel:
    asked, cached = (None if name is None else Precision.named(name) for name in (weights, cache))
    interface, stored = _read(model)
    found = LanguageModel(interface, stored, stored, None)
    quantization, decoder = found.checkpoint.quantization if found.checkpoint else {}, stored
    stated = stated_precision(quantization)
    if quantization and not (asked or stated):
        raise UsageError(
            f"{model.origin}: its weights are quantized by a method whose size is not known, "
            f"{quantization.get('quant_method')!r:.40}; "
            f"give their precision with {option('weights')}"
        )
    if precision := asked or stated:
        decoder = with_weights(
            stored, precision, exempt_modules(quantization), is_onnx=found.is_onnx
        )
    is_new = asked and asked.is_quantized and asked != stated
    decoder = replace(decoder, cache=cached or decoder.cache)
    return LanguageModel(interface, stored, decoder, asked.name if asked and is_new else None)


def engine_for(
    subject: LanguageModel, device: Device, gpus: int, most_bytes: float | None
) -> Engine:
    """`most_bytes` is over all the GPUs."""
    decoder = subject.decoder
    if is_gpu(device):
        decoder.check_split(gpus)
        return Server(decoder, device, gpus, most_bytes)
    if gpus > 1:
        raise UsageError(
            f"{device.name} is no GPU; name one, as in {option('device', 'h100-vllm')}"
        )
    own = device.memory_gb and device.memory_gb * 1e9
    capacity = min(filter(None, (own, most_bytes)), default=None)
    if subject.is_onnx:
        return OnnxRuntime(decoder, device, capacity, subject.interface, subject.stored)
    return IdealRuntime(decoder, device, capacity)


def estimate(
    subject: LanguageModel,
    device: Device,
    gpus: int,
    engine: Engine,
    work: Workload,
    largest: str | None = None,
) -> Estimate:
    """With `largest`, the batch or the prompt grows from that of `work` for as long as it fits."""
    if (table := subject.decoder.table) and work.context > table.tokens:
        raise UsageError(
            f"a context of {work.context:,} tokens is past {table.cause}, "
            f"which has {table.tokens:,}"
        )
    limited_by = None
    if largest:
        work, limited_by = _largest(subject.decoder, engine, work, largest)
    footprint, speed = engine.footprint(work), engine.speed(work)
    return Estimate(subject, device, gpus, engine, work, footprint, speed, limited_by)


def _largest(decoder: Decoder, engine: Engine, work: Workload, what: str) -> tuple[Workload, str]:
    if (capacity := engine.capacity_bytes) is None:
        raise UsageError(f"the device's capacity is not known; add {option('max_memory')}")

    def at(size: int) -> Workload:
        return work._replace(batch=size) if what == "batch" else work._replace(prompt=size)

    limit = decoder.limit if what == "context" else None
    most = max(limit.tokens - work.generate, 1) if limit else MAX_SEARCHED_SIZE
    size = bisect_left(
        range(1, most + 1), True, key=lambda n: engine.footprint(at(n)).total > capacity
    )
    return at(max(size, 1)), "memory" if size < most else "model" if limit else "nothing"
