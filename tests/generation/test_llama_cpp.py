"""`llm` for llama.cpp. tests/corpus/test_llama_cpp.py compares it with the program itself."""

from dataclasses import replace

import pytest

import tensorplan
from tensorplan.cost import detection
from tensorplan.cost.catalog import find_device
from tensorplan.generation.llama_cpp.rates import Timing, fit
from tests.ggufs import write_gguf

GIB = 2**30


@pytest.fixture(scope="module")
def experts(tmp_path_factory):
    write_gguf(path := tmp_path_factory.mktemp("gguf") / "experts.gguf", "qwen3moe", "q8_0")
    return tensorplan.load(path)


def test_a_type_is_llama_cpps_mixture(wide):
    attention, mlp, table = 1024 * 1024, 1024 * 2048, 512 * 1024
    finer = 2 * (attention + mlp) + table  # the values and the down projections of two layers
    rest = 4 * (4 * attention + 3 * mlp) + 2 * table - finer
    found = tensorplan.llm(wide, weights="Q4_K_M")
    assert (found.engine, found.weights) == ("llama.cpp", "q4_k_m")
    assert found.weight_bytes == (finer * 6.5625 + rest * 4.5) / 8 + 9 * 1024 * 4


@pytest.mark.parametrize(
    ("device", "options", "engine"),
    [
        ("rtx4090", {}, "llama.cpp"),
        ("RTX 4070 Ti", {"weights": "fp8"}, "vllm"),
        ("rtx-a6000", {"engine": "vllm"}, "vllm"),
        ("h100", {}, "vllm"),
        ("h100", {"weights": "q8_0"}, "llama.cpp"),
        ("m1-max-32", {"weights": "int4"}, None),
        ("strix-halo", {"weights": "bfloat16"}, "llama.cpp"),
    ],
)
def test_the_engine_is_what_people_use_on_the_device(device, options, engine, wide):
    assert tensorplan.llm(wide, device=device, **options).engine == engine


def test_with_no_type_the_usual_ones_are_compared(wide):
    sizes = {c.weights: c.memory_bytes for c in tensorplan.llm(wide, device="m4-pro-20").cases}
    found = tensorplan.llm(wide, device="m4-pro-20", max_memory=sizes["q6_k"] * 1.5 + 2)
    assert (found.weights, found.over_budget, len(found.cases)) == ("q6_k", [], 8)
    assert [case.fits for case in found.cases] == [True, False, False, *[True] * 5]
    assert "q6_k (chosen)" in repr(found)
    assert repr(found).rstrip().endswith("--n-gpu-layers 5")


@pytest.mark.parametrize(("gib", "share"), [(32, 2 / 3), (48, 3 / 4)])
def test_macos_gives_the_gpu_a_share(gib, share, wide):
    found = tensorplan.llm(wide, device="m4-pro-20", max_memory=gib * GIB)
    assert found.capacity_bytes == pytest.approx(gib * GIB * share)


def test_the_fewest_experts_and_then_layers_are_left_on_the_cpu(experts):
    whole = tensorplan.llm(experts, device="rtx4090")
    on_gpu, layer = whole.memory_bytes - whole.host_bytes, 3 * 16 * 256 * 256 * 8.5 / 8
    cases = [
        tensorplan.llm(experts, device="rtx4090", max_memory=GIB + on_gpu - short * layer)
        for short in (0, 2.2, 5.8)
    ]
    assert [(c.cpu_expert_layers, c.cpu_layers > 0) for c in cases] == [(0, 0), (3, 0), (6, 1)]
    assert all(case.memory_bytes >= whole.memory_bytes for case in cases)
    assert cases[1].host_bytes - whole.host_bytes == 3 * layer
    assert "--n-cpu-moe 3" in cases[1].llama_server_command
    assert "unchecked" in " ".join(cases[1].notes)
    assert tensorplan.llm(experts, device="rtx4090", max_memory=GIB).llama_server_command is None


def test_a_cache_is_in_llama_cpps_types_and_cells(experts):
    found = tensorplan.llm(experts, cache="Q8_0", prompt=250, generate=10, batch=2)
    assert found.cache_bytes == 2 * 512 * 6 * 2 * 64 * 8.5 / 8
    assert "--ctx-size 1024 --parallel 2" in found.llama_server_command


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": "q4_k_x"}, "Did you mean 'q4_k_"),
        ({"cache": "q4_k"}, "llama.cpp's cache"),
        ({"engine": "vllm"}, "only llama.cpp runs a GGUF"),
        ({"engine": "ollama"}, "no engine is named"),
        ({"device": "m4-pro-20", "gpus": 2}, "only one"),
    ],
)
def test_errors_give_their_cause(options, cause, experts):
    with pytest.raises(tensorplan.TensorplanError, match=cause):
        tensorplan.llm(experts, **options)


@pytest.mark.parametrize("name", ["m1-8", "rtx3060", "strix-halo"])
@pytest.mark.parametrize("peak", ["gigaops", "gb_per_s"])
def test_no_desk_gets_slower_when_a_peak_rises(name, peak, experts):
    slow = find_device(name)
    fast = replace(slow, **{peak: 2 * getattr(slow, peak)})
    before, after = tensorplan.llm(experts, device=[slow, fast]).cases
    assert (after.tpot_ms < before.tpot_ms, after.ttft_ms < before.ttft_ms) == (True, True)


@pytest.mark.parametrize(
    ("system", "outputs", "name"),
    [
        ("Darwin", {"sysctl": "Apple M4 Pro", "ioreg": '"gpu-core-count" = 20'}, "m4-pro-20"),
        ("Linux", {"nvidia-smi": "NVIDIA GeForce RTX 4060 Ti, 16380"}, "rtx4060ti-16gb"),
        ("Linux", {"nvidia-smi": "NVIDIA H100 80GB HBM3, 81559"}, "h100-vllm"),
        ("Linux", {"nvidia-smi": "NVIDIA A100-SXM4-40GB, 40960"}, "a100"),
        ("Linux", {"nvidia-smi": "NVIDIA A100-SXM4-80GB, 81920"}, "a100-vllm"),
        ("Linux", {"nvidia-smi": "NVIDIA GB10, [N/A]"}, "dgx-spark"),
        ("Windows", {"powershell": "AMD Radeon RX 7900 XTX"}, "rx7900xtx"),
        ("Linux", {"vulkaninfo": "deviceName = Radeon 8060S Graphics (RADV)"}, "strix-halo"),
        ("Linux", {}, None),
    ],
)
def test_this_machines_gpu_is_detected(system, outputs, name, monkeypatch):
    monkeypatch.setattr(detection.platform, "system", lambda: system)
    monkeypatch.setattr(detection, "processor_name", lambda: outputs.get("sysctl", "a processor"))
    monkeypatch.setattr(detection, "_output", lambda program, *_: outputs.get(program, ""))
    found = detection.local_gpu.__wrapped__()
    assert (found and found.name) == name


def test_a_fit_finds_the_rates_and_keeps_a_prior_for_the_rest():
    timings = [Timing({"a_in_x": a, "b": b}, 2 * a + 5 * b) for a, b in [(1, 9), (7, 2), (3, 3)]]
    rates = fit(timings, ["a", "b", "c"], {"a": 1, "b": 1, "c": 4}, pull=1e-4)
    assert rates == pytest.approx({"a": 2, "b": 5, "c": 4}, rel=1e-3)
