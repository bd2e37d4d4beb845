"""The report of `llm`."""

import shlex
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from rich.console import Group, RenderableType

from tensorplan.errors import option, printable
from tensorplan.generation.decoder import AttentionLayer, Decoder
from tensorplan.generation.engine import Time
from tensorplan.generation.planning import Estimate
from tensorplan.generation.serving import MEMORY_SHARE
from tensorplan.limits import MAX_SEARCHED_SIZE
from tensorplan.report import text
from tensorplan.report.llm import GenerationCase, MeasuredGeneration
from tensorplan.report.terminal import Verbatim, facts, line, page, table

_CAUSES = {"weights": "reading weights", "cache": "reading the cache", "activations": "small ops"}
_CAUSES["server"] = "the server's own time"
_FITS = {True: "yes", False: "no", None: "unknown"}
_LEAST_SHARE = 0.05
_CASES_NAMED = 3
# What a sweep may vary, and how a label says each.
_VARIED = {"device": "{}", "gpus": "GPUs {}", "weights": "{}", "prompt": "prompt {}"}
_VARIED |= {"generate": "generate {}", "batch": "batch {}"}


def llm_page(
    estimates: Sequence[Estimate],
    cases: Sequence[GenerationCase],
    run: MeasuredGeneration | None,
    is_choice: bool,
) -> Group:
    """With `is_choice`, the first case was chosen from among them."""
    found, first = estimates[0], cases[0]
    checkpoint, model = found.subject.checkpoint, found.subject.model
    title = f"{model.origin}  ({checkpoint.architecture if checkpoint else model.dialect.name})"
    heading: list[RenderableType] = [line(title, "bold"), facts(model_facts(found.subject.decoder))]
    if len(cases) > 1 and not is_choice:
        notes = [*_labelled_notes(cases)]
        notes += (f"{each.device.name}: {each.engine.description}" for each in estimates)
        return page(heading, [_sweep(cases)], [_contexts(estimates, cases)], _note_lines(notes))
    command = first.vllm_command or first.llama_server_command
    return page(
        heading,
        [_deployments(cases) if first.rps else _types(cases)] if is_choice else [],
        [facts(load_facts(first))] if first.rps else [],
        [facts(memory_facts(found, first))],
        [facts(speed_facts(found, first, run))],
        _note_lines(first.notes),
        [Verbatim(_continued(command))] if command else [],
    )


def case_labels(cases: Sequence[GenerationCase]) -> list[str]:
    """Names each case by what tells it from the others, as in "t4, batch 8"."""
    varied = [key for key, values in _values_of(cases).items() if len(values) > 1] or ["device"]
    return [_label({key: [getattr(case, key)] for key in varied}) for case in cases]


def _values_of(cases: Sequence[GenerationCase]) -> dict[str, Collection[object]]:
    return {key: dict.fromkeys(getattr(case, key) for case in cases) for key in _VARIED}


def _label(values: Mapping[str, Collection[object]]) -> str:
    return ", ".join(_VARIED[k].format(" or ".join(map(str, each))) for k, each in values.items())


def _labelled_notes(cases: Sequence[GenerationCase]) -> Iterator[str]:
    """A note that holds for only some of the cases says which."""
    holders: defaultdict[str, list[int]] = defaultdict(list)
    for at, case in enumerate(cases):
        for note in dict.fromkeys(case.notes):
            holders[note].append(at)
    every, labels = _values_of(cases), case_labels(cases)
    for note, places in holders.items():
        own = _values_of([cases[at] for at in places])
        own = {key: values for key, values in own.items() if len(values) < len(every[key])}
        alike = sum(all(getattr(case, key) in own[key] for key in own) for case in cases)
        listed = text.first_few([labels[at] for at in places], _CASES_NAMED, "; ")
        which = _label(own) if alike == len(places) else listed
        yield f"for {which}: {note}" if which else note


def _note_lines(notes: Sequence[str]) -> list[RenderableType]:
    return [line(f"Note: {note}.", "yellow") for note in dict.fromkeys(notes)]


def _continued(command: str) -> list[str]:
    """A flag on each line, as a POSIX shell takes it. Those of Windows get one line."""
    if sys.platform == "win32":
        return [printable(command)]
    words = map(shlex.quote, shlex.split(printable(command)))
    return " ".join(f"\\\n    {w}" if w.startswith("--") else w for w in words).splitlines()


def _attention_kind(layer: AttentionLayer) -> str:
    if layer.is_latent or layer.stride > 1:
        return "latent" if layer.is_latent else "compressed"
    return "grouped" if layer.cache_heads < layer.heads else "multi-head"


def model_facts(decoder: Decoder) -> Iterator[tuple[str, str]]:
    active = f", {text.count(decoder.active_parameters)} active" if decoder.experts else ""
    yield "Parameters", text.count(decoder.parameters) + active
    kinds = Counter(
        f"{_attention_kind(a)} attention{f' in a window of {a.window:,}' if a.window else ''}"
        for a in decoder.attention
    )
    layers = [f"{count} of {kind}" for kind, count in kinds.items()]
    if recurrent := sum(state.is_recurrent for state in decoder.states):
        layers.append(text.plural(recurrent, "recurrent state"))
    yield "Layers", ", ".join(layers)


def memory_facts(found: Estimate, case: GenerationCase) -> Iterator[tuple[str, str]]:
    device = f"{case.gpus} x {case.device}" if case.gpus > 1 else case.device
    tokens = f"{case.prompt:,} tokens in and {case.generate:,} out"
    yield "Workload", f"{text.plural(case.batch, 'request')} of {tokens}, on {device}"
    if case.limited_by:
        yield "Largest", _largest(found, case)
    yield "Weights", f"{text.size(case.weight_bytes)} in {case.weights}"
    each = f"{text.size(case.cache_bytes_per_token)} a token"
    each += f", and {text.size(case.state_bytes)} a sequence" if case.state_bytes else ""
    yield "Cache", f"{text.size(case.cache_bytes)} in {case.cache}: {each}"
    yield "Activations", text.size(case.activation_bytes)
    if case.runtime_bytes:
        yield "Runtime", text.size(case.runtime_bytes)
    yield "Memory", f"{text.size(case.memory_bytes)}{_verdict(found, case)}"
    if case.cpu_layers or case.cpu_expert_layers:
        yield "On the CPU", f"{text.size(case.host_bytes)}, with {_offloaded(case)}"
    if case.longest_context and (limit := context_limit(found, case)) != "nothing":
        yield "Context", f"up to {case.longest_context:,} tokens at this batch, limited by {limit}"


def context_limit(found: Estimate, case: GenerationCase) -> str | None:
    """What keeps `longest_context` from being longer. None if the capacity is not known."""
    if case.longest_context is None:
        return None
    if (limit := found.subject.decoder.limit) and case.longest_context >= limit.tokens:
        return limit.cause
    return "nothing" if case.longest_context > MAX_SEARCHED_SIZE else "memory"


def _offloaded(case: GenerationCase) -> str:
    layers = text.plural(case.cpu_layers, "layer")
    experts = f"the experts of {text.plural(case.cpu_expert_layers, 'layer')}"
    if case.cpu_layers and case.cpu_expert_layers:
        return f"{layers} and all the experts"
    return layers if case.cpu_layers else experts


def load_facts(case: GenerationCase) -> Iterator[tuple[str, str]]:
    assert case.replicas
    yield "Load", f"{case.rps:,g} requests a second, which arrive at random"
    each = f"{case.gpus} x {case.device} in {case.weights}"
    yield "Cheapest", f"{text.plural(case.replicas, 'replica')} of {each}: {case.total_gpus:,} GPUs"
    if case.cost_per_hour:
        million = f"{case.cost_per_million_tokens:.3g} for a million generated tokens"
        yield "Cost", f"{case.cost_per_hour:,.2f} an hour; {million}"


def _largest(found: Estimate, case: GenerationCase) -> str:
    if not case.fits:
        return "none fits"
    limit = found.subject.decoder.limit
    cause = limit.cause if limit and case.limited_by == "model" else case.limited_by
    return f"a batch of {case.batch:,} at a context of {case.context:,}, limited by {cause}"


def _verdict(found: Estimate, case: GenerationCase) -> str:
    if case.capacity_bytes is None:
        return f"; the device's capacity is not known, so give {option('max_memory')}"
    verdict = f": {'fits' if case.fits else 'does not fit'} in {text.size(case.capacity_bytes)}"
    own = (found.device.memory_gb or 0) * 1e9 * case.gpus * MEMORY_SHARE
    if case.engine == "vllm" and abs(case.capacity_bytes - own) < 2:
        return f"{verdict}, the {MEMORY_SHARE:.0%} that vLLM takes"
    if case.engine != "llama.cpp" or found.device.backend in (None, "cpu"):
        return verdict
    if found.device.shares_memory:
        return f"{verdict}, the share that the system lets the GPU have"
    on_gpu = text.size(found.footprint.on_device)
    return f", of which {on_gpu} is for the GPU{verdict}, with 1 GiB a card left free"


def speed_facts(
    found: Estimate, case: GenerationCase, run: MeasuredGeneration | None
) -> Iterator[tuple[str, str]]:
    tail = f", for {case.percentile:g}% of requests" if case.percentile else ""
    yield "First token", _time(found.speed.first_token, tail)
    yield "Each token", _time(found.speed.each_token, tail)
    each = f"{1000 / case.tpot_ms:,.1f} for each request once it has begun"
    yield "Throughput", f"{case.tokens_per_s:,.1f} tokens/s in all; {each}"
    yield "Times are", found.engine.description
    if run:
        times = f"first token {text.duration(run.ttft_ms * 1e6)}"
        times += f", each token {text.duration(run.tpot_ms * 1e6)}" if run.tpot_ms else ""
        times += f", peak {text.size(run.memory_bytes)}" if run.memory_bytes else ""
        yield "Measured", f"{times}, in {run.runtime} here"


def _time(time: Time, tail: str) -> str:
    shares = ((_CAUSES.get(cause, cause), ns / time.ns) for cause, ns in time.by_cause.items())
    parts = (f"{share:.0%} {cause}" for cause, share in shares if share >= _LEAST_SHARE)
    return f"{text.duration(time.ns)}{tail}: {', '.join(parts)}"


def _times(case: GenerationCase) -> list[str]:
    return [text.duration(ms * 1e6) for ms in (case.ttft_ms, case.tpot_ms)]


def _sweep(cases: Sequence[GenerationCase]) -> RenderableType:
    def cells(case: GenerationCase) -> list[str]:
        sizes = (f"{size:,}" for size in (case.gpus, case.batch, case.prompt, case.generate))
        memory = text.size(case.memory_bytes), _FITS[case.fits]
        speed = *_times(case), f"{case.tokens_per_s:,.1f}", case.tpot_bound
        return [case.device, case.weights, *sizes, *memory, *speed]

    headings = ["Device", "Weights", "GPUs", "Batch", "Prompt", "Generate", "Memory", "Fits"]
    headings += ["First token", "Each token", "Tokens/s", "Bound"]
    return table(headings, map(cells, cases), names=2)


def _contexts(estimates: Sequence[Estimate], cases: Sequence[GenerationCase]) -> RenderableType:
    """Cases that differ only in the lengths of their prompt and answer share a row."""

    def cells(found: Estimate, case: GenerationCase) -> tuple[str, ...]:
        longest = {None: "unknown", 0: "none fits"}.get(case.longest_context)
        limit = context_limit(found, case) or ""
        sizes = f"{case.gpus:,}", f"{case.batch:,}", longest or f"{case.longest_context:,}"
        return case.device, case.weights, *sizes, limit

    headings = ["Device", "Weights", "GPUs", "Batch", "Longest context", "Limited by"]
    return table(headings, dict.fromkeys(map(cells, estimates, cases)), names=2)


def _types(cases: Sequence[GenerationCase]) -> RenderableType:
    def cells(case: GenerationCase) -> list[str]:
        is_split = case.cpu_layers or case.cpu_expert_layers
        fits = "with the CPU" if is_split else _FITS[case.fits]
        longest = f"{case.longest_context:,}" if case.longest_context else "-"
        speed = text.duration(case.ttft_ms * 1e6), f"{1000 / case.tpot_ms:,.1f}"
        name = f"{case.weights} (chosen)" if case is cases[0] else case.weights
        return [name, text.size(case.weight_bytes), fits, longest, *speed]

    by_size = sorted(cases, key=lambda case: -case.weight_bytes)
    headings = ["Type", "Size", "Fits", "Longest context", "First token", "Tokens/s"]
    return table(headings, map(cells, by_size))


def _deployments(cases: Sequence[GenerationCase]) -> RenderableType:
    def cells(case: GenerationCase) -> list[str]:
        sizes = (f"{n:,}" for n in (case.gpus, case.batch, case.replicas, case.total_gpus))
        cost = f"{case.cost_per_million_tokens:.3g}" if case.cost_per_hour else "-"
        return [case.device, case.weights, *sizes, *_times(case), cost]

    headings = ["Device", "Weights", "GPUs each", "Batch", "Replicas", "GPUs", "First token"]
    return table([*headings, "Each token", "Cost a million"], map(cells, cases), names=2)
