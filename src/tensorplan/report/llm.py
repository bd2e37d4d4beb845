"""The records of `llm`, of which its JSON and its pages are views."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from tensorplan.errors import command_line, option
from tensorplan.evaluation.generation import Generated
from tensorplan.generation.engine import Command
from tensorplan.generation.planning import Estimate, longest_context
from tensorplan.generation.serving import Server
from tensorplan.generation.sizing import Deployment
from tensorplan.generation.vllm import serve_command
from tensorplan.report import text
from tensorplan.report.documents import Json, document


@dataclass(frozen=True)
class MeasuredGeneration:
    """A real generation on this machine."""

    runtime: str
    ttft_ms: float
    tpot_ms: float | None  # the median; None if only one token was made
    memory_bytes: int | None  # the process's peak; llama-bench does not give it


@dataclass(frozen=True)
class GenerationCase:
    """The memory and speed of one workload on one device. Bytes are over all its GPUs."""

    device: str
    engine: str | None  # None for a roofline
    gpus: int
    prompt: int
    generate: int
    context: int
    batch: int
    weights: str  # the precision of most of them
    cache: str
    parameters: int
    active_parameters: int  # that a token may use
    max_context: int | None  # of the model
    longest_context: int | None  # that fits wholly on the device, at this batch
    weight_bytes: int
    cache_bytes_per_token: int  # what one more token adds to one sequence, at this context
    state_bytes: int  # of one sequence's recurrent state, which `cache_bytes` includes
    cache_bytes: int
    activation_bytes: int
    runtime_bytes: int
    memory_bytes: int
    capacity_bytes: int | None
    fits: bool | None  # wholly on the device
    host_bytes: int  # the part of `memory_bytes` that the CPU has, beside a GPU
    cpu_layers: int  # that llama.cpp leaves on the CPU
    cpu_expert_layers: int  # whose experts it leaves there
    limited_by: str | None  # after a search: "memory", "model" or "nothing"
    running: int  # the requests that run at once
    ttft_ms: float
    ttft_bound: str
    tpot_ms: float
    tpot_bound: str
    tokens_per_s: float  # of all the requests together
    method: str  # "calibrated", "fitted", "scaled" or "roofline"
    vllm_command: str | None
    llama_server_command: str | None
    notes: list[str]
    # The rest are None without a load. With one, the times are at its percentile.
    rps: float | None
    percentile: float | None
    replicas: int | None
    total_gpus: int | None
    cost_per_hour: float | None
    cost_per_million_tokens: float | None  # that are generated


class _Launch(NamedTuple):
    command: Command
    host_bytes: int = 0
    cpu_layers: int = 0
    cpu_expert_layers: int = 0


def case_of(found: Estimate) -> GenerationCase:
    decoder, work, footprint, speed = (
        found.subject.decoder,
        found.work,
        found.footprint,
        found.speed,
    )
    capacity, states = found.engine.capacity_bytes, decoder.states
    launch, engine = _launch(found), found.engine.name
    quoted = shlex.join if engine == "vllm" else command_line  # vLLM does not run on Windows
    command = quoted(launch.command.words) or None
    return GenerationCase(
        device=found.device.name,
        engine=engine,
        gpus=found.gpus,
        prompt=work.prompt,
        generate=work.generate,
        context=work.context,
        batch=work.batch,
        weights=found.subject.weights,
        cache=decoder.cache.name,
        parameters=decoder.parameters,
        active_parameters=decoder.active_parameters,
        max_context=decoder.limit.tokens if decoder.limit else None,
        longest_context=longest_context(found),
        weight_bytes=footprint.weights,
        cache_bytes_per_token=decoder.cache_growth(work.context, found.gpus),
        state_bytes=sum(s.elements * s.dtype.bits // 8 for s in states if s.is_recurrent),
        cache_bytes=footprint.cache,
        activation_bytes=footprint.activations,
        runtime_bytes=footprint.runtime,
        memory_bytes=footprint.total,
        capacity_bytes=None if capacity is None else int(capacity),
        fits=found.fits,
        host_bytes=launch.host_bytes,
        cpu_layers=launch.cpu_layers,
        cpu_expert_layers=launch.cpu_expert_layers,
        limited_by=found.limited_by,
        running=speed.running,
        ttft_ms=speed.first_token.ns / 1e6,
        ttft_bound=speed.first_token.bound,
        tpot_ms=speed.each_token.ns / 1e6,
        tpot_bound=speed.each_token.bound,
        tokens_per_s=speed.tokens_per_s(work),
        method=found.engine.method,
        vllm_command=command if engine == "vllm" else None,
        llama_server_command=command if engine == "llama.cpp" else None,
        notes=[*speed.notes, *_notes(found), *launch.command.notes],
        rps=None,
        percentile=None,
        replicas=None,
        total_gpus=None,
        cost_per_hour=None,
        cost_per_million_tokens=None,
    )


def deployed_case(found: Deployment) -> GenerationCase:
    """Its bytes are those of one replica, and its tokens a second those of them all."""
    tokens_per_s, cost = found.load.per_s * found.replica.work.generate, found.cost_per_hour
    return replace(
        case_of(found.replica),
        tokens_per_s=tokens_per_s,
        rps=found.load.per_s,
        percentile=found.load.percentile,
        replicas=found.replicas,
        total_gpus=found.total_gpus,
        cost_per_hour=cost,
        cost_per_million_tokens=cost and cost / (tokens_per_s * 3600) * 1e6,
    )


def measured_figures(generated: Generated) -> MeasuredGeneration:
    runtime, first, each, peak = generated
    return MeasuredGeneration(str(runtime), first / 1e6, each and each / 1e6, peak)


def _launch(found: Estimate) -> _Launch:
    if isinstance(found.engine, Server):
        return _Launch(serve_command(found.subject, found.engine, found.work))
    return _llama_cpp_launch(found) if found.engine.name == "llama.cpp" else _Launch(Command([]))


def _llama_cpp_launch(found: Estimate) -> _Launch:
    from tensorplan.generation.llama_cpp.command import server_command  # which need an extra
    from tensorplan.generation.llama_cpp.engine import LlamaCpp

    engine = found.engine
    assert isinstance(engine, LlamaCpp)
    words, notes = server_command(found.subject, engine, found.work)
    command = Command(words, [*engine.notes(found.work), *notes])
    if (offload := engine.offload(found.work)) is None:
        return _Launch(command, found.footprint.on_host)
    return _Launch(command, engine.footprint(found.work, offload).on_host, *offload)


def _notes(found: Estimate) -> Iterator[str]:
    subject, work, decoder = found.subject, found.work, found.subject.decoder
    yield from subject.storage.notes if subject.storage else ()
    if found.speed.running < work.batch:
        yield f"only {found.speed.running:,} requests fit at once, and the others wait"
    elif found.fits is False and found.engine.name != "llama.cpp":
        yield "the times are as they would be with enough memory"
    if decoder.limit and work.context > decoder.limit.tokens:
        yield f"the context is past the {decoder.limit.tokens:,} tokens of {decoder.limit.cause}"
    if subject.checkpoint and subject.checkpoint.is_partial:
        yield "only the model of text is counted, without its encoders of images or sound"
    if (
        subject.interface.shares_buffer
        and subject.interface.positions
        and not isinstance(found.engine, Server)
    ):
        yield f"set GenAI's max_length to {work.context}, or it makes room for a longer cache"
    if decoder.uncounted:
        yield f"ops without a cost rule are left out: {text.first_few(decoder.uncounted, 3)}"
    if isinstance(found.engine, Server):
        yield from _serving_notes(found)
    elif subject.is_onnx and not found.device.calibration and found.device.name == "cpu":
        yield "for a prediction of the times, run `tensorplan calibrate` once"
    elif subject.is_onnx and found.device.calibration and found.engine.method != "calibrated":
        yield "the calibration times a model only as it is stored"
    elif found.engine.name is None:
        yield f"the memory is the model's alone; for a runtime's, add {option('engine')}"


def _serving_notes(found: Estimate) -> Iterator[str]:
    decoder = found.subject.decoder
    if any(found.gpus > layer.cache_heads for layer in decoder.attention):
        yield "the cache has fewer heads than there are GPUs, so several GPUs hold each"
    if untimed := sorted(
        {state.kind for state in decoder.states} & {"latent", "recurrent", "compressed"}
    ):
        yield f"no kernel for a {' or '.join(untimed)} cache was timed, so its time is rougher"


def llm_document(
    origin: str, cases: Sequence[GenerationCase], run: MeasuredGeneration | None
) -> Json:
    """The first case's fields stand at the top too."""
    rows = list(map(asdict, cases))
    return document(model=origin, **rows[0], measured=run and asdict(run), cases=rows)
