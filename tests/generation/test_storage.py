"""The size of a quantized checkpoint, against arithmetic and against real safetensors files."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorplan
from tensorplan.formats.location import HubFile
from tests.architectures import ARCHITECTURES, WIDE, checkpoint

ATTENTION, MLP, TABLE = 4 * 4 * 1024 * 1024, 4 * 3 * 1024 * 2048, 512 * 1024
MLPS = [f"model.layers.{at}.mlp" for at in range(4)]
MLP_MATRICES = [f"{name}.{part}_proj" for name in MLPS for part in ("gate", "up", "down")]
INT4 = {"bits": 4, "group_size": 128}
FP8, FP4 = {"num_bits": 8, "type": "float"}, {"num_bits": 4, "type": "float", "group_size": 16}


def size(attention, mlp, head=16, table=16):
    """From the bits of each part."""
    return pytest.approx((ATTENTION * attention + MLP * mlp + TABLE * (head + table)) / 8, rel=2e-3)


def priced(folder, **changes):
    return tensorplan.llm(checkpoint(folder, "llama", **WIDE, **changes), device="b200-vllm")


def groups(*pairs):
    listed = {f"group_{at}": {"targets": t, "weights": w} for at, (t, w) in enumerate(pairs)}
    return {"config_groups": listed, "ignore": ["lm_head"]}


@pytest.mark.parametrize(
    ("method", "settings", "bits"),
    [
        ("gptq", INT4 | {"dynamic": {"-:.*mlp.*": {}}}, (4.16, 16)),
        ("gptq", INT4 | {"dynamic": {"+:.*mlp": {"bits": 8}}, "lm_head": True}, (4.16, 8.19, 4.16)),
        ("awq", INT4 | {"modules_to_not_convert": [f"{name}." for name in MLPS]}, (4.16, 16)),
        ("awq", {"bits": 4, "group_size": 32}, (4.625, 4.625)),
        (
            "auto-round",
            INT4 | {"extra_config": {m: {"bits": 16} for m in MLP_MATRICES}},
            (4.16, 16),
        ),
        ("bitsandbytes", {"load_in_4bit": True, "llm_int8_skip_modules": MLPS}, (4.5, 16)),
        ("bitsandbytes", {"load_in_4bit": True, "bnb_4bit_use_double_quant": True}, (4.127, 4.127)),
        ("fp8", {"modules_to_not_convert": ["gate", "self_attn"]}, (16, 8)),
        ("fp8", {"ignored_layers": [r".*\.mlp\..*"]}, (8, 16)),
        ("modelopt", {"quant_algo": "NVFP4", "ignore": ["*.self_attn*"]}, (16, 4.5)),
        (
            "modelopt",
            {"quant_algo": "MIXED_PRECISION"}
            | {"quantized_layers": {m: {"quant_algo": "FP8"} for m in [*MLP_MATRICES, "lm_head"]}},
            (16, 8, 8),
        ),
        ("compressed-tensors", groups((["Linear"], FP8), (["re:.*mlp.*"], FP4)), (8, 4.5)),
        ("compressed-tensors", groups((["Linear"], {"num_bits": 4, "group_size": 32})), (4.5, 4.5)),
    ],
)
def test_each_quantizers_settings_are_read(method, settings, bits, tmp_path):
    found = priced(tmp_path, quantization_config=settings | {"quant_method": method})
    assert found.weight_bytes == size(*bits)


def test_mlx_quantizes_the_tables_too(tmp_path):
    stated = {"bits": 4, "group_size": 64, "lm_head": {"bits": 8, "group_size": 32}}
    found = priced(tmp_path, quantization=stated | dict.fromkeys(MLP_MATRICES, False))
    assert (found.weight_bytes, found.vllm_command) == (size(4.5, 16, 9, 4.5), None)


def test_settings_in_a_file_of_their_own_are_read(tmp_path):
    stated = {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8", "exclude_modules": ["lm_head"]}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": stated}))
    found = priced(tmp_path)
    assert (found.weight_bytes, found.cache) == (size(4.5, 4.5), "fp8")


def test_a_stated_cache_is_the_default(tmp_path):
    stated = groups((["Linear"], FP8)) | {"kv_cache_scheme": FP8}
    assert priced(tmp_path, quantization_config=stated).cache_bytes_per_token == 4 * 2 * 8 * 128
    found = tensorplan.llm(tmp_path, device="b200-vllm", cache="bf16")
    assert "--kv-cache-dtype bfloat16" in found.vllm_command


@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize("root", ["model.language_model", "language_model.model"])
def test_a_multimodal_checkpoint_names_its_decoder_in_its_own_way(root, is_inside, tmp_path):
    exempt = [f"{root}.layers.{at}.self_attn*" for at in range(4)]
    stated = {"quantization_config": {"quant_algo": "NVFP4", "ignore": exempt}}
    text = ARCHITECTURES["llama"] | WIDE | {"model_type": "gemma3_text"}
    text |= {"tie_word_embeddings": False} | (stated if is_inside else {})
    folder = checkpoint(tmp_path, "gemma3", text_config=text, dtype="bfloat16", **stated)
    if is_inside:
        checkpoint(tmp_path, "gemma3", text_config=text, dtype="bfloat16")
    found = tensorplan.llm(folder, device="b200-vllm")
    assert found.weight_bytes == size(16, 4.5)
    assert "--language-model-only" in found.vllm_command


def test_experts_are_not_taken_for_the_dense_layers_that_are_exempt(tmp_path):
    stated = groups((["Linear"], FP8))
    stated["ignore"] += ["re:.*self_attn.*", "re:.*shared_experts.*", r"re:.*mlp\.(gate|up|down)_"]
    found = tensorplan.llm(checkpoint(tmp_path, "deepseek_v3", quantization_config=stated))
    plain = tensorplan.llm(checkpoint(tmp_path, "deepseek_v3"))
    assert plain.weight_bytes - found.weight_bytes == 3 * 8 * 3 * 64 * 32


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"quant_method": "aqlm", "bits": 2}, "aqlm"),
        ({"quant_method": "modelopt", "quant_algo": "FP3"}, "FP3"),
        ({"quant_method": "gptq"}, "'bits' is missing"),
        ({"quant_method": "fp8", "ignored_layers": ["re:("]}, "unterminated"),
        ({"quant_method": "fp8", "ignored_layers": ["re:(.*)*x"]}, "repeats too much"),
        ({"quant_method": "fp8", "kv_cache_scheme": {"num_bits": 3}}, "kv_cache_scheme"),
    ],
)
def test_a_setting_that_is_not_understood_is_an_error(settings, cause, tmp_path):
    with pytest.raises(tensorplan.TensorplanError, match=cause):
        priced(tmp_path, quantization_config=settings)
    assert tensorplan.llm(tmp_path, weights="fp8").weight_bytes == size(8, 8)


def write_shards(folder, mlp="mlp"):
    """The small Llama with packed MLPs, and a tower that a server of text does not load."""
    tensors = {name: np.zeros((320, 64), "f2") for name in ("model.embed_tokens", "lm_head")}
    tensors["model.norm"] = np.zeros(64, "f2")
    for layer in (f"model.layers.{at}" for at in range(4)):
        for part, rows in {"q": 64, "k": 32, "v": 32, "o": 64}.items():
            tensors[f"{layer}.self_attn.{part}_proj"] = np.zeros((rows, 64), "f2")
        for part in ("input", "post_attention"):
            tensors[f"{layer}.{part}_layernorm"] = np.zeros(64, "f2")
    tensors = {f"{name}.weight": array for name, array in tensors.items()}
    for name in MLP_MATRICES:
        tensors[f"{name.replace('mlp', mlp)}.qweight"] = np.zeros((96, 6), "i4")
        tensors[f"{name.replace('mlp', mlp)}.scales"] = np.zeros((96, 2), "f2")
    save_file(tensors, folder / "model-1.safetensors")
    save_file({"vision_tower.weight": np.zeros(999, "f2")}, folder / "model-2.safetensors")
    index = {"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    checkpoint(folder, "llama", quantization_config={"quant_method": "novel"})
    return sum(array.nbytes for array in tensors.values())


@pytest.mark.parametrize("mlp", ["mlp", "feed_forward"])
def test_the_files_headers_give_the_size_whatever_the_settings_say(mlp, tmp_path):
    right = write_shards(tmp_path, mlp)
    found = tensorplan.llm(tmp_path)
    assert (found.weight_bytes, found.weights, found.cache) == (right, "int3", "float16")


def test_headers_on_the_hub_are_read_by_ranges(tmp_path, monkeypatch):
    def fetch_range(file, start, length):
        data = (tmp_path / file.file).read_bytes()
        return data[start : start + length], len(data)

    right, downloads = write_shards(tmp_path), []
    monkeypatch.setattr(HubFile, "repository_files", lambda _: [p.name for p in tmp_path.iterdir()])
    monkeypatch.setattr(
        HubFile, "download", lambda f: downloads.append(f.file) or tmp_path / f.file
    )
    monkeypatch.setattr(HubFile, "fetch_range", fetch_range)
    assert tensorplan.llm("hf://o/r").weight_bytes == right
    assert downloads == ["config.json", "model.safetensors.index.json"]


def test_a_file_that_is_no_checkpoint_is_named(tmp_path):
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    found = tensorplan.llm(checkpoint(tmp_path, "llama"))
    assert (found.weight_bytes, "Git LFS" in found.notes[0]) == (2 * found.parameters, True)
