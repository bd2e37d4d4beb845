"""The answer for one model, device and workload, and the search for the largest that fits."""

from dataclasses import dataclass
from typing import NamedTuple

from tensorplan.cost.device import ENGINES, Device, engine_spelling
from tensorplan.cost.largest import largest_that_fits
from tensorplan.errors import UsageError, no_such, option
from tensorplan.formats.pytorch.checkpoint import Checkpoint
from tensorplan.generation.decoder import Decoder
from tensorplan.generation.engine import MemoryUse, PricedEngine, Speed, Workload
from tensorplan.generation.language_model import LanguageModel, for_llama_cpp, language_model
from tensorplan.generation.llama_cpp.types import is_its_own, is_taken
from tensorplan.generation.local import IdealRuntime, OnnxRuntime
from tensorplan.generation.serving import Server
from tensorplan.ir import Model


class Question(NamedTuple):
    """What the user asked for. None leaves it to the model and the device."""

    engine: str | None = None
    weights: str | None = None
    cache: str | None = None
    max_memory_bytes: float | None = None  # over all the GPUs


class Setup(NamedTuple):
    subject: LanguageModel
    device: Device
    gpus: int
    engine: PricedEngine


@dataclass(frozen=True, eq=False)
class Estimate:
    subject: LanguageModel
    device: Device
    gpus: int
    engine: PricedEngine
    work: Workload
    footprint: MemoryUse
    speed: Speed
    limited_by: str | None = None  # after a search: "memory", "model" or "nothing"

    @property
    def setup(self) -> Setup:
        return Setup(self.subject, self.device, self.gpus, self.engine)

    @property
    def fits(self) -> bool | None:
        """Wholly on the device."""
        capacity = self.engine.capacity_bytes
        return None if capacity is None else self.footprint.on_device <= capacity


def engine_name(model: Model, device: Device, question: Question) -> str | None:
    """What was asked for, or what the file or the types imply, or what people use on the device.

    None is a roofline.
    """
    checkpoint = model.source if isinstance(model.source, Checkpoint) else None
    types = [name for name in (question.weights, question.cache) if name]
    if question.engine:
        if (name := engine_spelling(str(question.engine))) not in ENGINES:
            raise no_such("engine", name, ENGINES)
        return name
    if checkpoint and (checkpoint.gguf or any(map(is_its_own, types))):
        return "llama.cpp"
    usual = device.engine or ("vllm" if device.serving else None)
    if usual == "llama.cpp":
        method = checkpoint.quantization.get("quant_method", "") if checkpoint else None
        is_plain = checkpoint and (not checkpoint.quantization or method == "mxfp4")
        if is_plain and all(map(is_taken, types)):
            return usual
        usual = "vllm" if device.backend == "cuda" else None
    return usual or ("onnxruntime" if model.dialect.name == "onnx" else None)


def setup_for(model: Model, device: Device, gpus: int, question: Question) -> Setup:
    name, most_bytes = engine_name(model, device, question), question.max_memory_bytes
    if gpus > 1 and name != "vllm" and (name != "llama.cpp" or device.backend in (None, "cpu")):
        raise UsageError(
            f"{device.name} is no GPU that is known; name one, as in "
            f"{option('device', 'h100-vllm')}, or add {option('engine', 'vllm')}"
        )
    if name == "llama.cpp":
        if gpus > 1 and device.shares_memory:
            raise UsageError(f"a machine has only one {device.name}")
        subject = for_llama_cpp(model, question.weights, question.cache)
        from tensorplan.generation.llama_cpp.engine import LlamaCpp  # which needs an extra

        engine = LlamaCpp(subject.decoder, subject.tensors, device, gpus, most_bytes)
        return Setup(subject, device, gpus, engine)
    subject = language_model(model, question.weights, question.cache)
    decoder = subject.decoder
    if name == "vllm":
        decoder.check_split(gpus)
        return Setup(subject, device, gpus, Server(decoder, device, gpus, most_bytes))
    own = device.memory_gb and device.memory_gb * 1e9
    capacity = min(filter(None, (own, most_bytes)), default=None)
    if name is None:
        return Setup(subject, device, gpus, IdealRuntime(decoder, device, capacity))
    if not subject.is_onnx:
        raise UsageError("ONNX Runtime needs an ONNX decoder; name an export of this model")
    runtime = OnnxRuntime(decoder, device, capacity, subject.interface, subject.stored)
    return Setup(subject, device, gpus, runtime)


def estimate(setup: Setup, work: Workload, largest: str | None = None) -> Estimate:
    """With `largest`, the batch or the prompt grows from that of `work` for as long as it fits."""
    decoder, engine = setup.subject.decoder, setup.engine
    if (table := decoder.table) and work.context > table.tokens:
        raise UsageError(
            f"a context of {work.context:,} tokens is past {table.cause}, "
            f"which has {table.tokens:,}"
        )
    limited_by = None
    if largest:
        work, limited_by = _largest(decoder, engine, work, largest)
    return Estimate(*setup, work, engine.footprint(work), engine.speed(work), limited_by)


def longest_context(found: Estimate) -> int | None:
    """That fits wholly on the device, for the same batch. 0 if none does."""
    if (capacity := found.engine.capacity_bytes) is None:
        return None
    shortest = found.work._replace(generate=1)
    work, _ = _largest(found.subject.decoder, found.engine, shortest, "context")
    return work.context if found.engine.footprint(work).on_device <= capacity else 0


def _largest(
    decoder: Decoder, engine: PricedEngine, work: Workload, what: str
) -> tuple[Workload, str]:
    if (capacity := engine.capacity_bytes) is None:
        raise UsageError(f"the device's capacity is not known; add {option('max_memory')}")

    def at(size: int) -> Workload:
        return work._replace(batch=size) if what == "batch" else work._replace(prompt=size)

    limit = decoder.limit if what == "context" else None
    most = max(limit.tokens - work.generate, 1) if limit else None
    found = largest_that_fits(
        lambda size: engine.footprint(at(size)), lambda use: use.on_device <= capacity, most=most
    )
    return at(found.size or 1), "memory" if not found.is_at_end else "model" if limit else "nothing"
