"""Models that are traced from a config.json. tests/corpus has more architectures."""

import pytest
from huggingface_hub.errors import GatedRepoError

import tensorplan
from tensorplan.formats.folders import entry_of
from tensorplan.formats.pytorch import checkpoint as reading
from tensorplan.formats.scopes import scope_of
from tests.architectures import ARCHITECTURES, checkpoint


def test_every_layer_is_there_under_its_own_name(tmp_path):
    model = tensorplan.load(checkpoint(tmp_path, "llama"))
    scopes = [scope_of(node) for node in model.graph.nodes if node.op == "attention"]
    assert scopes == [("model", f"layers.{layer}", "self_attn") for layer in range(4)]
    assert tensorplan.infer(model)["present.3.1"].shape == ("batch", 2, "past + seq", 16)
    totals = tensorplan.analyze(model, dims={"batch": 1, "seq": 5, "past": 3}).totals
    layer = 5 * 64 * (64 + 32 + 32 + 64 + 3 * 96) + 4 * 5 * 8 * 2 * 16
    assert totals.macs == pytest.approx(4 * layer + 64 * 320, abs=5 * 8)  # and the rotary angles


def test_a_trace_is_made_once(tmp_path, monkeypatch):
    first = tensorplan.load(checkpoint(tmp_path / "a", "llama"))
    monkeypatch.setattr(reading, "in_child", None)
    assert len(tensorplan.load(checkpoint(tmp_path / "b", "llama")).graph.nodes) == len(
        first.graph.nodes
    )


def test_a_repositorys_own_code_is_never_run(tmp_path, cli):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    result = cli("llm", checkpoint(tmp_path, "novel", **own))
    assert (result.status, "does not know the architecture 'novel'" in result.err) == (2, True)
    assert cli("llm", checkpoint(tmp_path, "llama", **own)).status == 0
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "no `model_type`"),
        ('{"model_type": "llama", "num_hidden_layers": 1000000}', "limit of 1,000 layers"),
        ('{"model_type": "llama", "hidden_size": "wide"}', "cannot trace this llama"),
    ],
)
def test_a_bad_configuration_is_refused(text, cause, tmp_path, cli):
    (tmp_path / "config.json").write_text(text)
    result = cli("llm", tmp_path)
    assert (result.status, cause in result.err) == (2, True), result.err


def test_of_a_repository_only_the_configuration_is_fetched(tmp_path, monkeypatch, cli):
    asked, config = [], checkpoint(tmp_path, "llama") / "config.json"
    files = ["config.json", "pytorch_model.bin", "onnx/model.onnx"]
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda *_, **__: files)
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda *a, **_: asked.append(a) or config
    )
    command = cli("llm", "hf://o/r", "--device", "h100-vllm", "--json").json["vllm_command"]
    assert (asked, command.split()[:3]) == ([("o/r", "config.json")], ["vllm", "serve", "o/r"])


def test_a_new_model_type_is_traced_as_the_class_that_it_names(tmp_path):
    settings = ARCHITECTURES["llama"] | {"architectures": ["LlamaForCausalLM"], "auto_map": {}}
    found = tensorplan.llm(checkpoint(tmp_path, "novel", **settings), device="h100-vllm")
    assert (found.parameters, "--trust-remote-code" in found.vllm_command) == (164_416, True)


def test_a_compressed_cache_is_traced(tmp_path):
    settings = {"vocab_size": 256, "hidden_size": 64, "num_hidden_layers": 3, "head_dim": 32}
    settings |= {"num_attention_heads": 4, "qk_rope_head_dim": 8, "q_lora_rank": 16}
    settings |= {"o_lora_rank": 16, "o_groups": 2, "index_n_heads": 2, "index_head_dim": 16}
    settings |= {"index_topk": 8, "n_routed_experts": 4, "num_experts_per_tok": 2}
    settings |= {"moe_intermediate_size": 32, "num_hash_layers": 1, "sliding_window": 16}
    settings |= {"compress_ratios": [0, 4, 128], "dtype": "bfloat16"}
    found = tensorplan.llm(checkpoint(tmp_path, "deepseek_v4", **settings), generate=128)
    assert found.parameters - found.active_parameters == 3 * 2 * 3 * 64 * 32
    assert found.cache_bytes_per_token == round(2 * ((32 + 16) / 4 + 32 / 128))


def test_a_gated_repository_says_so(monkeypatch, cli):
    def refuse(*_, **__):
        raise GatedRepoError.__new__(GatedRepoError)

    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda *_, **__: ["config.json"])
    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    result = cli("llm", "hf://o/r")
    assert (result.status, "is gated" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("names", "entry"),
    [
        ("config.json genai_config.json model.onnx", "genai_config.json"),
        ("config.json decoder_model.onnx decoder_model_merged.onnx", "decoder_model_merged.onnx"),
        ("config.json model.onnx model.safetensors", "config.json"),
        ("config.json other.onnx", None),
        ("config.json model.onnx q4.gguf", "model.onnx"),
        ("a.onnx other.gguf", None),
        ("M-imatrix.gguf ._M-imatrix.gguf imatrix.gguf mmproj.gguf", "M-imatrix.gguf"),
    ],
)
def test_a_folder_stands_for_its_model(names, entry):
    assert entry_of(names.split(), has_exports=True) == entry
