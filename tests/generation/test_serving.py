"""Traced models, on GPUs and in other precisions."""

import pickle
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorplan
from tensorplan.cost.catalog import find_device, read_profile, serving_devices, write_profile
from tensorplan.generation import kernels
from tensorplan.generation.decoder import AttentionLayer
from tensorplan.generation.precision import NumberFormat
from tensorplan.generation.rates import FittedTimes, PeakTimes
from tests.architectures import checkpoint

BF16 = NumberFormat.named("bfloat16")
MATRICES = 4 * 64 * (64 + 32 + 32 + 64 + 3 * 96)  # of the small Llama's layers


@pytest.mark.parametrize(
    ("architecture", "parameters", "cache", "each_token"),
    [  # as tests/corpus finds them in transformers
        ("llama", 164_416, 20 * 512, 512),
        ("gpt_oss", 691_568, (20 + 7) * 256, 256),
        ("deepseek_v3", 290_112, 20 * 256, 256),
        ("lfm2", 279_712, 20 * 128 + 1152, 128),
    ],
)
def test_each_kind_of_cache_is_found(architecture, parameters, cache, each_token, tmp_path):
    found = tensorplan.llm(checkpoint(tmp_path, architecture), prompt=15, generate=5)
    assert (found.parameters, found.cache_bytes) == (parameters, cache)
    assert found.cache_bytes_per_token == each_token


def test_only_the_chosen_experts_are_active(tmp_path):
    found = tensorplan.llm(checkpoint(tmp_path, "deepseek_v3"))
    assert found.parameters - found.active_parameters == 3 * (8 - 2) * 3 * 64 * 32


def test_a_checkpoints_quantization_spares_the_modules_that_it_names(tmp_path):
    stated = {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]}
    found = tensorplan.llm(checkpoint(tmp_path, "gpt_oss", quantization_config=stated))
    experts = 4 * 8 * 3 * 64 * 96
    assert found.weight_bytes == 2 * (found.parameters - experts) + experts * 4.25 / 8


def test_other_precisions_change_what_they_apply_to(llama):
    usual, small = tensorplan.llm(llama), tensorplan.llm(llama, weights="fp8", cache="fp8")
    assert (usual.weight_bytes - small.weight_bytes, usual.cache_bytes / small.cache_bytes) == (
        MATRICES,
        2,
    )
    assert tensorplan.llm(llama, weights="float32").weight_bytes == 4 * usual.parameters


def test_gpus_past_the_caches_heads_hold_copies(llama):
    cases = tensorplan.llm(llama, device="h100-vllm", gpus=[1, 2, 4]).cases
    assert [case.cache_bytes_per_token for case in cases] == [512, 512, 1024]
    assert cases[0].tpot_ms < cases[1].tpot_ms  # so small a model gains only all-reduces


@pytest.mark.parametrize(("largest", "grown"), [("batch", "batch"), ("context", "prompt")])
@pytest.mark.parametrize("device", ["cpu", "h100-vllm"])
def test_the_largest_fits_and_one_more_does_not(largest, grown, device, llama):
    least = tensorplan.llm(llama, device=device, prompt=1, generate=8).memory_bytes
    room = 2e7 if largest == "batch" else 2e5
    options = {"device": device, "generate": 8, "max_memory": least + room}
    found = tensorplan.llm(llama, largest=largest, **options)
    assert (found.fits, found.limited_by) == (True, "memory")
    assert not tensorplan.llm(llama, **options, **{grown: getattr(found, grown) + 1}).fits


def test_requests_that_do_not_fit_wait(llama):
    device = replace(find_device("h100-vllm"), memory_gb=0.68)
    crowded, roomy = tensorplan.llm(
        llama, device=[device, "h100-vllm"], batch=200, prompt=8, generate=400
    ).cases
    assert crowded.running < roomy.running == 200
    assert (crowded.ttft_bound, crowded.tokens_per_s < roomy.tokens_per_s) == ("queueing", True)


def test_a_sweep_trades_latency_for_throughput(llama, cli, tmp_path):
    flags = "--device", "l40s-vllm", "--batch", "1,4,16,64", "--csv", tmp_path / "cases.csv"
    cases = cli("llm", llama.origin, *flags, "--json").json["cases"]
    for key in ("tpot_ms", "ttft_ms", "tokens_per_s"):
        assert [case[key] for case in cases] == sorted(case[key] for case in cases)
    assert len((tmp_path / "cases.csv").read_text().splitlines()) == 5


def test_a_gpu_without_timings_is_labelled(llama):
    cases = tensorplan.llm(llama, device=["l4", "a100-vllm", "raspberry-pi-5"]).cases
    assert [case.method for case in cases] == ["scaled", "fitted", "roofline"]


def test_the_report_gives_vllms_flags_and_survives_a_pickle(llama):
    found = tensorplan.llm(llama, device="h100-vllm", gpus=2, weights="fp8", cache="fp8", batch=3)
    for flag in (
        "tensor-parallel-size 2",
        "kv-cache-dtype fp8",
        "max-num-seqs 3",
        "quantization fp8",
    ):
        assert f"--{flag}" in repr(found)
    assert pickle.loads(pickle.dumps(found)).to_dict() == found.to_dict()


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (("--device", "h100-vllm", "--gpus", 3), 2, "do not divide among 3 GPUs"),
        (("--weights", "fp7"), 2, "no precision is named"),
        (("--batch", 0), 2, "1 or more"),
        (("--largest", "batch", "--batch", 2), 2, "both given and searched"),
        (("--measure",), 2, "onnxruntime_genai"),
        (("--max-memory", "1kB"), 1, "over the budget"),
    ],
)
def test_errors_give_their_cause(flags, status, cause, llama, cli):
    result = cli("llm", llama.origin, *flags)
    assert (result.status, cause in result.err) == (status, True), result.err


@pytest.mark.parametrize("device", serving_devices(), ids=lambda device: device.name)
def test_large_kernels_run_a_little_slower_than_the_peaks(device):
    layer = AttentionLayer(32, 128, 128, 8, 2048, None)
    for launch in (
        kernels.matmul(1, 8192, 28672, BF16),
        kernels.matmul(8192, 8192, 8192, BF16),
        kernels.decode_attention(64, 8192, layer, BF16),
        kernels.prefill_attention(1, 8192, 0, layer, BF16),
    ):
        assert 1 <= FittedTimes(device).ns(launch) / PeakTimes(device).ns(launch) < 3


def test_a_prompt_in_chunks_meets_the_keys_that_it_would_whole():
    layer = AttentionLayer(1, 1, 0, 1, 1, 5)
    chunks = [kernels.prefill_attention(1, 4, past, layer, BF16).macs for past in (0, 4, 8)]
    assert sum(chunks) == sum(min(position, 5) for position in range(1, 13))


@settings(max_examples=60)
@given(
    name=st.sampled_from(["t4", "l4", "a100", "h200", "b200-vllm", "rtx4090", "raspberry-pi-5"]),
    peak=st.sampled_from(["gigaops", "gb_per_s", "float16", "bfloat16", "float8_e4m3fn"]),
    factor=st.floats(1, 8),
    weights=st.sampled_from(["bfloat16", "fp8", "int4"]),
    batch=st.sampled_from([1, 8, 200]),
)
def test_no_device_gets_slower_when_a_peak_rises(wide, name, peak, factor, weights, batch):
    slow = find_device(name)
    if peak in ("gigaops", "gb_per_s"):
        fast = replace(slow, **{peak: getattr(slow, peak) * factor})
    else:
        peaks = {k: rate * factor if k == peak else rate for k, rate in slow.matrix_gigaops.items()}
        fast = replace(slow, matrix_gigaops=peaks)
    before, after = tensorplan.llm(wide, device=[slow, fast], weights=weights, batch=batch).cases
    assert after.tpot_ms <= before.tpot_ms * (1 + 1e-9)
    assert after.ttft_ms <= before.ttft_ms * 1.01


def test_a_laptop_is_not_taken_for_a_server(wide):
    peaks = 9_999, 14_200
    laptops = [tensorplan.Device(p, 400, True, matrix_gigaops={"float16": p}) for p in peaks]
    slow, fast = tensorplan.llm(wide, device=laptops, weights="int4").cases
    assert (fast.method, fast.vllm_command, fast.tpot_ms) == ("roofline", None, slow.tpot_ms)


def test_more_bandwidth_makes_faster_tokens_on_one_architecture(wide):
    geforce = replace(find_device("rtx4090"), engine="vllm")
    fast, slow = tensorplan.llm(wide, device=[geforce, "l40s-vllm"]).cases
    assert fast.tpot_ms < slow.tpot_ms


def test_a_profile_of_version_4_opens_whole(tmp_path):
    device = read_profile(Path(__file__).parents[1] / "samples" / "device-v4.toml")
    write_profile(device, tmp_path / "copy.toml")
    assert read_profile(tmp_path / "copy.toml") == device
    assert (device.engine, device.backend, device.compute_capability, device.shares_memory) == (
        ("llama.cpp", "cuda", 8.7, True)
    )


def test_a_profile_of_version_3_opens_whole(tmp_path):
    device = read_profile(Path(__file__).parents[1] / "samples" / "device-v3.toml")
    write_profile(device, tmp_path / "copy.toml")
    assert (read_profile(tmp_path / "copy.toml"), device.serving.step_tokens) == (device, 2048)
