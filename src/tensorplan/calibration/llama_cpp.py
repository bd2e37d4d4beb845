"""Calibrates llama.cpp on this machine's CPU, by timing made-up models in `llama-bench`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
from gguf.constants import GGMLQuantizationType
from gguf.gguf_writer import GGUFWriter
from gguf.quants import quantize

from tensorplan.cost.device import Device
from tensorplan.cost.host import host_cpu, processor_name, usable_cores
from tensorplan.cost.latency.calibration import Curve, Rates, Runtime, Serving
from tensorplan.evaluation.llama_bench import bench
from tensorplan.formats.gguf import GgufTensor, block_of
from tensorplan.generation.decoder import AttentionLayer
from tensorplan.generation.llama_cpp.memory import MICRO_BATCH
from tensorplan.generation.llama_cpp.rates import PHASES, RUNTIME, Timing, fit, priced
from tensorplan.generation.llama_cpp.terms import Batch, Share
from tensorplan.generation.llama_cpp.types import FLOATS
from tensorplan.scratch import scratch_folder

_TYPES = [*FLOATS, "q8_0", "q6_k", "q5_k", "q5_0", "q5_1", "q4_k", "q4_0", "q4_1", "q3_k", "q2_k"]
_TYPES += ["iq4_xs", "iq4_nl", "iq3_s", "mxfp4"]
_VOCABULARY, _CHOSEN = 256, 2
_LEAST_BYTES = 80e6  # of a probe's weights, so that they come from memory and not from a cache
# The times that a recurrent state is moved for each token, at the speed of memory. It is assumed.
_STATE_PASSES = {"generate": 6.0, "prompt": 1.0}
_PATTERN = 1 << 16  # the weights that repeat


class LlamaProbe(NamedTuple):
    """A Llama with all its matrices in one type, and what is timed of it."""

    type: str
    width: int = 1024
    inner: int = 3072
    layers: int = 0  # by default as many as `_LEAST_BYTES` takes
    heads: int = 8
    cache_heads: int = 2
    experts: int = 0
    prompts: tuple[int, ...] = ()
    generate: int = 0
    depth: int = 0

    def tensors(self) -> list[GgufTensor]:
        width, cached = self.width, self.width // self.heads * self.cache_heads
        stack, suffix = ((self.experts,), "_exps") if self.experts else ((), "")
        matrices = {"attn_q": (width, width), "attn_output": (width, width)}
        matrices |= {"attn_k": (width, cached), "attn_v": (width, cached)}
        shapes: dict[str, tuple[int, ...]] = {
            **matrices,
            **{f"ffn_{part}{suffix}": (width, self.inner, *stack) for part in ("gate", "up")},
            f"ffn_down{suffix}": (self.inner, width, *stack),
        }
        layer = [GgufTensor(name, shape, self.type) for name, shape in shapes.items()]
        layer += [GgufTensor(f"{part}_norm", (width,), "f32") for part in ("attn", "ffn")]
        if self.experts:
            layer.append(GgufTensor("ffn_gate_inp", (width, self.experts), "f32"))
        layers = self.layers or max(round(_LEAST_BYTES / sum(t.bytes for t in layer)), 1)
        return [
            GgufTensor("token_embd.weight", (width, _VOCABULARY), self.type),
            GgufTensor("output_norm.weight", (width,), "f32"),
            *(t._replace(name=f"blk.{n}.{t.name}.weight") for n in range(layers) for t in layer),
        ]


_EXPERT_TYPES = ("f16", "bf16", "q8_0", "q6_k", "q5_k", "q5_0", "q4_k", "q4_0", "q3_k", "mxfp4")
_ATTENDING = LlamaProbe("q8_0", 512, 256, layers=2, prompts=(128,), generate=16, depth=1024)
PROBES = (
    *(LlamaProbe(kind, generate=6) for kind in _TYPES),
    # Two lengths tell the cost of unpacking a weight from that of multiplying by it.
    *(LlamaProbe(kind, 768, 2048, 2, heads=12, prompts=(48, 512)) for kind in _TYPES),
    *(LlamaProbe(kind, 512, 512, 2, experts=16, prompts=(128,)) for kind in _EXPERT_TYPES),
    LlamaProbe("q8_0", 512, 512, experts=16, generate=16),
    LlamaProbe("q8_0", 512, 1536, layers=4, prompts=(48, 512)),
    LlamaProbe("q8_0", 64, 64, layers=24, heads=2, prompts=(48, 256), generate=16),
    _ATTENDING,
    _ATTENDING._replace(heads=4, cache_heads=4),
)


def write_model(path: Path, probe: LlamaProbe) -> None:
    tensors, writer = probe.tensors(), GGUFWriter(path, "llama")
    writer.add_block_count(_layers(tensors))
    writer.add_context_length(1 << 16)
    writer.add_embedding_length(probe.width)
    writer.add_feed_forward_length(probe.inner)
    writer.add_head_count(probe.heads)
    writer.add_head_count_kv(probe.cache_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(_VOCABULARY)
    writer.add_tokenizer_model("none")
    if probe.experts:
        writer.add_expert_count(probe.experts)
        writer.add_expert_used_count(_CHOSEN)
    add_random_tensors(writer, tensors)


def add_random_tensors(writer: GGUFWriter, tensors: Sequence[GgufTensor]) -> None:
    """Then writes the file, and closes it."""
    patterns = {kind: _pattern(kind) for kind in {tensor.type for tensor in tensors}}
    for tensor in tensors:
        data = np.resize(patterns[tensor.type], tensor.bytes).reshape(*tensor.shape[:0:-1], -1)
        writer.add_tensor(tensor.name, data, raw_dtype=GGMLQuantizationType[tensor.type.upper()])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _pattern(kind: str) -> "np.typing.NDArray[np.uint8]":
    random, (block, size) = np.random.default_rng(0), block_of(kind)
    if block > 32 or kind == "iq4_nl":  # the package cannot make these; any small bytes are valid
        return random.integers(4, 16, _PATTERN // block * size, dtype=np.uint8)
    weights = random.normal(0, 0.02, _PATTERN).astype(np.float32)
    return quantize(weights, GGMLQuantizationType[kind.upper()]).view(np.uint8).ravel()


def _layers(tensors: Sequence[GgufTensor]) -> int:
    return 1 + max(tensor.layer or 0 for tensor in tensors)


def _share(probe: LlamaProbe) -> Share:
    tensors, head = probe.tensors(), probe.width // probe.heads
    cached = 2 * probe.cache_heads * head
    layer = AttentionLayer(probe.heads, head, head, probe.cache_heads, cached, None)
    return Share(tensors, [layer] * _layers(tensors), [], _CHOSEN / (probe.experts or _CHOSEN), 16)


def _names(phase: str) -> Iterator[str]:
    """The terms that get a rate. No probe has a recurrent state."""
    if phase == "generate":
        yield from (f"bytes_in_{kind}" for kind in _TYPES)
        yield from ("expert_bytes", "cache_bytes")
    else:
        yield from (f"{term}_in_{kind}" for term in ("macs", "bytes") for kind in _TYPES)
        yield from (f"expert_macs_in_{kind}" for kind in _EXPERT_TYPES)
        yield "attention_scores"
    yield from ("activations", "attention_macs", "tensors")


def _completed(rates: dict[str, float], phase: str) -> dict[str, float]:
    """With rates for what no probe has, from the nearest that one does."""
    slowest = [name for name in rates if name.endswith(("_in_iq3_s", "expert_macs_in_q3_k"))]
    return rates | {
        **{name.partition("_in_")[0]: rates[name] for name in slowest},
        "latent_macs": rates["attention_macs"],
        "state_bytes": _STATE_PASSES[phase],
    }


def calibrated_llama_cpp(
    threads: int | None, progress: Callable[[str, float], None]
) -> tuple[Device, int]:
    """With the number of timings."""
    threads = threads or usable_cores()
    device, timings = host_cpu(threads), {phase: list[Timing]() for phase in PHASES}
    flags = {"threads": threads, "n-gpu-layers": 0, "device": "none"}
    with scratch_folder() as folder:
        for at, probe in enumerate(PROBES):
            progress(f"Timing {probe.type}", at / len(PROBES))
            write_model(path := folder / "probe.gguf", probe)
            runs = bench(path, flags, probe.prompts, probe.generate, probe.depth)
            terms = _share(probe).terms
            for tokens, run in zip(probe.prompts, runs, strict=False):
                timings["prompt"].append(
                    Timing(terms(Batch(1, tokens, probe.depth), device), run.ns)
                )
            if probe.generate:
                token = terms(Batch(1, 1, probe.depth + probe.generate / 2), device)
                timings["generate"].append(Timing(token, runs[-1].ns / probe.generate))
    kernels = {}
    for phase, timed in timings.items():
        rates = fit(timed, [*_names(phase)], pull=1e-3)
        error = mean(abs(sum(priced(terms, rates).values()) / ns - 1) for terms, ns in timed)
        curves = {name: Curve((), (rate,)) for name, rate in _completed(rates, phase).items()}
        kernels[phase] = Rates(round(error, 3), curves)
    runtime = Runtime(RUNTIME, runs[0].build, processor_name(), threads)
    serving = Serving(runtime, MICRO_BATCH, kernels)
    return replace(device, engine=RUNTIME, backend="cpu", serving=serving), sum(
        map(len, timings.values())
    )
