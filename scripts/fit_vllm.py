"""Fits the built-in -vllm profiles: python -m scripts.fit_vllm FOLDER [GPU ...]

FOLDER has NVIDIA's timings of vLLM's kernels (github.com/ai-dynamo/aiconfigurator, commit 095f58a,
Apache-2.0) as kernels/GPU/TABLE.parquet. Timings of whole models play no part in the fit.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from random import Random

import pandas as pd

from tensorplan import Device
from tensorplan.cost.catalog import BUILT_IN, write_profile
from tensorplan.cost.latency.calibration import Curve, Rates, Runtime, Serving
from tensorplan.cost.latency.features import KernelFeatures
from tensorplan.cost.latency.fitting import TimedKernels, fit_curves
from tensorplan.generation import kernels
from tensorplan.generation.decoder import AttentionLayer
from tensorplan.generation.kernels import Launch
from tensorplan.generation.precision import NumberFormat

CREDIT = (
    "fitted to kernel timings by NVIDIA (github.com/ai-dynamo/aiconfigurator, Apache-2.0), "
    "which also lists the peaks of 16 and 8 bits, and the bandwidth"
)
# The folder, the name, float32's peak and the others' in teraops, GB/s, the GB that CUDA reports,
# and vLLM's default --max-num-batched-tokens. The B200's float4 peak is twice its float8 peak.
GPUS = {
    "h100": ("h100_sxm", "H100 SXM, 80 GB", 66.9, (989, 1979), 3350, 85.0, 8192),
    "h200": ("h200_sxm", "H200 SXM, 141 GB", 66.9, (989, 1979), 4800, 150.1, 8192),
    "b200": ("b200_sxm", "B200 SXM, 180 GB", 75, (2250, 4500, 9000), 8000, 191.5, 8192),
    "a100": ("a100_sxm", "A100 SXM, 80 GB", 19.5, (312,), 2039, 85.0, 2048),
    "l40s": ("l40s", "L40S, 48 GB", 91.6, (362, 733), 864, 47.6, 2048),
}
CAPABILITIES = {"h100": 9.0, "h200": 9.0, "b200": 10.0, "a100": 8.0, "l40s": 8.9}
# The products' fp8_block rows have a floor of 55 to 150 us, the host's time to launch them.
PRECISIONS = {"bfloat16": "bfloat16", "fp8": "fp8", "nvfp4": "nvfp4"}
# vLLM's own fp8 experts are the fp8_block rows. The fp8 rows are of ModelOpt's checkpoints.
EXPERTS = {"bfloat16": "bfloat16", "nvfp4": "nvfp4", "fp8_block": "fp8"}
EXPERTS |= {"int4_wo": "int4", "w4a16_mxfp4": "mxfp4"}
MOST_SAMPLES = 6000  # of a class
LEAST_SIDE = 128  # of a matrix


def timings(folder: Path) -> Iterator[tuple[Launch, float]]:
    """Each kernel that was timed, with its nanoseconds."""

    def rows(table: str, query: str = "latency > 0"):
        return pd.read_parquet(folder / f"{table}.parquet").query(query).itertuples()

    def layer(row) -> AttentionLayer:
        heads, width, window = row.num_key_value_heads, row.head_dim, getattr(row, "window_size", 0)
        return AttentionLayer(row.num_heads, width, width, heads, 2 * heads * width, window or None)

    for row in rows("gemm", f"gemm_dtype in {[*PRECISIONS]} and n >= {LEAST_SIDE} <= k"):
        yield kernels.matmul(row.m, row.k, row.n, NumberFormat.named(row.gemm_dtype)), row.latency
    for row in rows("context_attention", "isl > 1 and head_dim <= 256"):
        cache = NumberFormat.named(row.kv_cache_dtype)
        yield kernels.prefill_attention(row.batch_size, row.isl, 0, layer(row), cache), row.latency
    for row in rows("generation_attention", "step > 30 and head_dim <= 256"):
        cache = NumberFormat.named(row.kv_cache_dtype)
        yield kernels.decode_attention(row.batch_size, row.step + 1, layer(row), cache), row.latency
    # Real routers are uneven. The situ kernel is one model's own.
    routed = "moe_ep_size == 1 and moe_tp_size <= 8 and distribution != 'balanced'"
    for row in rows("moe", f"{routed} and moe_dtype in {[*EXPERTS]}"):
        if "w4a4mxfp4" not in row.kernel_source:
            weights = 3 * row.hidden_size * row.inter_size / row.moe_tp_size
            sizes = row.num_tokens, row.num_experts, row.topk, row.hidden_size, weights
            yield kernels.experts(*sizes, NumberFormat.named(EXPERTS[row.moe_dtype])), row.latency
    for row in rows("custom_allreduce", "backend == 'vllm_graph'"):
        size = row.message_size * kernels.ACTIVATION_BYTES
        yield kernels.all_reduce(size, row.num_gpus), row.latency


def fitted_kernels(folder: Path) -> dict[str, Rates]:
    classes = defaultdict(list)
    for launch, ms in timings(folder):
        classes[launch.key].append((launch, ms * 1e6))
    rates = {"elementwise": elementwise_rates(classes["matmul_bfloat16"])}
    for key, timed in sorted(classes.items()):
        drawn = Random(0).sample(timed, min(len(timed), MOST_SAMPLES))
        rates |= fit_curves(
            [TimedKernels([KernelFeatures(key, (), 1, key, terms=k.terms)], ns) for k, ns in drawn]
        )
    return rates


def elementwise_rates(products: list[tuple[Launch, float]]) -> Rates:
    """None was timed. A call takes what the quickest products do, and a byte what it does in the
    products that stream fastest."""
    call = pd.Series(ns for _, ns in products).quantile(0.01)
    byte = pd.Series(ns / k.bytes for k, ns in products if k.bytes > 2**28).quantile(0.05)
    curves = {"calls": call, "bytes": byte}
    return Rates(0.5, {term: Curve((), (float(f"{ns:.3g}"),)) for term, ns in curves.items()})


def profile(folder: Path, gpu: str) -> Device:
    tables, hardware, float32, teraops, gb_per_s, memory_gb, step_tokens = GPUS[gpu]
    peaks = dict(zip(("bfloat16", "float8_e4m3fn", "float4_e2m1fn"), teraops, strict=False))
    peaks = {"float32": float32, "float16": teraops[0], **peaks}
    version = pd.read_parquet(folder / "kernels" / tables / "gemm.parquet").version.max()
    runtime = Runtime("vLLM", version, f"NVIDIA {hardware}")
    return Device(
        round(float32 * 1000),
        gb_per_s,
        overlap=True,
        matrix_gigaops={dtype: round(peak * 1000) for dtype, peak in peaks.items()},
        memory_gb=memory_gb,
        engine="vllm",
        backend="cuda",
        compute_capability=CAPABILITIES[gpu],
        name=f"{gpu}-vllm",
        description=f"{runtime.hardware}, in vLLM",
        source=CREDIT,
        serving=Serving(runtime, step_tokens, fitted_kernels(folder / "kernels" / tables)),
    )


if __name__ == "__main__":
    for gpu in sys.argv[2:] or GPUS:
        device = profile(Path(sys.argv[1]), gpu)
        write_profile(device, BUILT_IN / f"{device.name}.toml")
        print(device.name, {key: rates.error for key, rates in device.serving.kernels.items()})
