"""A GGUF file's metadata, in the words of a config.json, so that transformers can build it.

Only what decides a shape is carried over. The trace is checked against the file's tensors.
"""

from collections.abc import Callable
from typing import Any

from tensorplan.errors import LimitError, ModelError
from tensorplan.formats.gguf import Header
from tensorplan.formats.pytorch.types import Json
from tensorplan.limits import MAX_LAYERS

_COMMON = {
    "context_length": ("max_position_embeddings",),
    "embedding_length": ("hidden_size",),
    "feed_forward_length": ("intermediate_size",),
    "attention.head_count": ("num_attention_heads",),
    "attention.head_count_kv": ("num_key_value_heads",),
    "attention.key_length": ("head_dim",),
    "attention.sliding_window": ("sliding_window",),
    "expert_count": ("num_experts", "num_local_experts", "n_routed_experts"),
    "expert_used_count": ("num_experts_per_tok",),
    "expert_feed_forward_length": ("moe_intermediate_size",),
    "expert_shared_count": ("n_shared_experts",),
    "expert_shared_feed_forward_length": ("shared_expert_intermediate_size",),
}


class _File:
    def __init__(self, header: Header, architecture: str) -> None:
        self._metadata, self._prefix = header.metadata, architecture
        self.shapes = {tensor.name: tensor.shape for tensor in header.tensors}
        self.layers: int = self["block_count"] - self.get("nextn_predict_layers", 0)
        if self.layers > MAX_LAYERS:
            raise LimitError(f"it is past the limit of {MAX_LAYERS:,} layers")

    def __getitem__(self, key: str) -> Any:
        return self._metadata[f"{self._prefix}.{key}"]

    def get(self, key: str, default: Any = None) -> Any:
        return self._metadata.get(f"{self._prefix}.{key}", default)

    def each(self, key: str) -> list[Any]:
        """A setting for each layer. The file may give one for them all."""
        return found if isinstance(found := self[key], list) else [found] * self.layers

    def having(self, tensor: str) -> list[bool]:
        return [f"blk.{layer}.{tensor}" in self.shapes for layer in range(self.layers)]

    def kinds(self, tensor: str, having: str, lacking: str = "full_attention") -> list[str]:
        return [having if has else lacking for has in self.having(tensor)]


def config_of(header: Header) -> tuple[Json, int]:
    """With its number of layers."""
    architecture = str(header.metadata.get("general.architecture"))
    if architecture not in _ARCHITECTURES:
        raise ModelError(
            f"its architecture, {architecture!r:.60}, is not read from GGUF files. Name the "
            "repository that it was converted from, with its type as the weights. Those that are "
            f"read: {', '.join(_ARCHITECTURES)}"
        )
    model_type, *particulars = _ARCHITECTURES[architecture]
    try:
        file = _File(header, architecture)
        config = {"model_type": model_type, **_common(file)}
        for settings in particulars:
            config |= settings(file)
    except KeyError as error:
        raise ModelError(f"it lacks {error}, which a {architecture} model has") from error
    except (TypeError, ValueError, IndexError, ArithmeticError, StopIteration) as error:
        raise ModelError(f"its metadata is not that of a {architecture} model: {error}") from error
    return config, file.layers


def _common(file: _File) -> Json:
    config: Json = {
        name: max(file.each(key))
        for key, names in _COMMON.items()
        for name in names
        if file.get(key) and any(file.each(key))
    }
    if "num_attention_heads" in config:
        config.setdefault("num_key_value_heads", config["num_attention_heads"])
    return config | {
        "num_hidden_layers": file.layers,
        "vocab_size": file.shapes["token_embd.weight"][1],
        "tie_word_embeddings": "output.weight" not in file.shapes,
        "pad_token_id": None,
        "dtype": "bfloat16",
    }


def _llama(file: _File) -> Json:
    return {"model_type": "mixtral", "sliding_window": None} if file.get("expert_count") else {}


def _unwindowed(_: _File) -> Json:
    """llama.cpp ignores the window that these files state."""
    return {"sliding_window": None}


def _windows(file: _File) -> Json:
    pattern = file.get("attention.sliding_window_pattern")
    if not isinstance(pattern, list):
        return {}
    return {"layer_types": ["sliding_attention" if own else "full_attention" for own in pattern]}


def _olmo(file: _File) -> Json:
    """OLMo 3 is stored as OLMo 2, with a window."""
    has_window = file.get("attention.sliding_window")
    return {"model_type": "olmo3", **_windows(file)} if has_window else _unwindowed(file)


def _gemma4(file: _File) -> Json:
    slides, heads = file["attention.sliding_window_pattern"], file.each("attention.head_count_kv")
    full, widths = slides.index(False), file.each("feed_forward_length")
    return {
        "head_dim": file["attention.key_length_swa"],
        "global_head_dim": file["attention.key_length"],
        "num_key_value_heads": heads[slides.index(True)],
        "num_global_key_value_heads": heads[full],
        "attention_k_eq_v": not file.having("attn_v.weight")[full],
        "num_kv_shared_layers": file.get("attention.shared_kv_layers", 0),
        "hidden_size_per_layer_input": file.get("embedding_length_per_layer_input", 0),
        "vocab_size_per_layer_input": file.shapes["token_embd.weight"][1],
        "intermediate_size": min(widths),
        "use_double_wide_mlp": min(widths) < max(widths),
        "enable_moe_block": bool(file.get("expert_count")),
        "top_k_experts": file.get("expert_used_count"),
    }


def _dense_first(file: _File) -> Json:
    dense = file.get("leading_dense_block_count", 0)
    return {"first_k_dense_replace": dense, "n_group": 1, "topk_group": 1}


def _latent(file: _File) -> Json:
    rotated = file["rope.dimension_count"]
    key, value = (
        file.get(f"attention.{part}_length_mla") or file[f"attention.{part}_length"]
        for part in ("key", "value")
    )
    return {
        "num_key_value_heads": file["attention.head_count"],
        "q_lora_rank": file.get("attention.q_lora_rank") or None,
        "kv_lora_rank": file["attention.kv_lora_rank"],
        "head_dim": rotated,
        "qk_rope_head_dim": rotated,
        "qk_nope_head_dim": key - rotated,
        "v_head_dim": value,
    }


def _delta_net(file: _File) -> Json:
    return {
        "layer_types": file.kinds("ssm_conv1d.weight", "linear_attention"),
        "linear_conv_kernel_dim": file["ssm.conv_kernel"],
        "linear_key_head_dim": file["ssm.state_size"],
        "linear_num_key_heads": file["ssm.group_count"],
        "linear_num_value_heads": file["ssm.time_step_rank"],
        "linear_value_head_dim": file["ssm.inner_size"] // file["ssm.time_step_rank"],
    }


def _short_convolutions(file: _File) -> Json:
    return {
        "layer_types": file.kinds("shortconv.conv.weight", "conv"),
        "conv_L_cache": file["shortconv.l_cache"],
        "block_auto_adjust_ff_dim": False,
        "num_dense_layers": file.get("leading_dense_block_count", 0),
    }


def _mamba(file: _File) -> Json:
    names = "conv_kernel", "state_size", "time_step_rank"
    expand = file["ssm.inner_size"] // file["embedding_length"]
    return {name: file[f"ssm.{name}"] for name in names} | {"expand": expand}


def _mamba2(file: _File) -> Json:
    inner, heads = file["ssm.inner_size"], file["ssm.time_step_rank"]
    return {
        "mamba_d_conv": file["ssm.conv_kernel"],
        "mamba_d_state": file["ssm.state_size"],
        "mamba_n_groups": file["ssm.group_count"],
        "mamba_n_heads": heads,
        "mamba_d_head": inner // heads,
        "mamba_d_ssm": inner,
    }


def _granite_hybrid(file: _File) -> Json:
    shared = file.get("expert_shared_feed_forward_length") or max(file.each("feed_forward_length"))
    return {
        "layer_types": file.kinds("ssm_conv1d.weight", "mamba", "attention"),
        "shared_intermediate_size": shared,
        "num_local_experts": file.get("expert_count", 0),
    }


def _nemotron_h(file: _File) -> Json:
    marks = {"M": "ssm_in", "*": "attn_output", "E": "ffn_gate_inp", "-": "ffn_up"}
    has = {mark: file.having(f"{tensor}.weight") for mark, tensor in marks.items()}
    pattern = [next(mark for mark in marks if has[mark][at]) for at in range(file.layers)]
    return {
        "hybrid_override_pattern": "".join(pattern),
        "conv_kernel": file["ssm.conv_kernel"],
        "ssm_state_size": file["ssm.state_size"],
        "n_groups": file["ssm.group_count"],
        "mamba_num_heads": file["ssm.time_step_rank"],
        "mamba_head_dim": file["ssm.inner_size"] // file["ssm.time_step_rank"],
        "moe_shared_expert_intermediate_size": file.get("expert_shared_feed_forward_length", 0),
        "moe_latent_size": file.get("moe_latent_size"),
    }


# llama.cpp's name for each, and transformers', with the settings that are particular to it.
_ARCHITECTURES: dict[str, tuple[str, *tuple[Callable[[_File], Json], ...]]] = {
    "llama": ("llama", _llama),
    "mistral3": ("mistral", _unwindowed),
    "qwen2": ("qwen2",),
    "qwen2vl": ("qwen2",),
    "qwen2moe": ("qwen2_moe",),
    "qwen3": ("qwen3",),
    "qwen3vl": ("qwen3",),
    "qwen3moe": ("qwen3_moe",),
    "qwen3vlmoe": ("qwen3_moe",),
    "qwen3next": ("qwen3_next", _delta_net),
    "qwen35": ("qwen3_5_text", _delta_net),
    "qwen35moe": ("qwen3_5_moe_text", _delta_net),
    "gemma": ("gemma",),
    "gemma2": ("gemma2",),
    "gemma3": ("gemma3_text", _windows),
    "gemma4": ("gemma4_text", _windows, _gemma4),
    "gpt-oss": ("gpt_oss", _windows),
    "gpt2": ("gpt2",),
    "phi3": ("phi3", _unwindowed),
    "olmo2": ("olmo2", _olmo),
    "smollm3": ("smollm3",),
    "granite": ("granite",),
    "granitemoe": ("granitemoe",),
    "granitehybrid": ("granitemoehybrid", _mamba2, _granite_hybrid),
    "deepseek2": ("deepseek_v3", _dense_first, _latent),
    "glm4": ("glm4",),
    "glm4moe": ("glm4_moe", _dense_first),
    "minimax-m2": ("minimax_m2",),
    "lfm2": ("lfm2", _short_convolutions),
    "lfm2moe": ("lfm2_moe", _short_convolutions),
    "mamba": ("mamba", _mamba),
    "falcon-h1": ("falcon_h1", _mamba2),
    "nemotron_h": ("nemotron_h", _nemotron_h),
    "nemotron_h_moe": ("nemotron_h", _nemotron_h),
}
