"""Small random GGUF files that llama.cpp runs: dense, sliding, with experts, and hybrid."""

from gguf import GGUFWriter

from tensorplan.calibration.llama_cpp import add_random_tensors
from tensorplan.formats.gguf import GgufTensor

KINDS = ("llama", "gemma3", "qwen3moe", "lfm2")
VOCABULARY, HEADS, CACHE_HEADS, EXPERTS, WINDOW = 1024, 4, 1, 16, 128


def _layer(kind, at, width):
    head, inner = width // HEADS, 3 * width
    shapes = {"attn_norm": (width,), "ffn_norm": (width,)}
    if kind == "lfm2" and at % 3 != 2:
        shapes |= {"shortconv.conv": (3, width), "shortconv.in_proj": (width, 3 * width)}
        shapes["shortconv.out_proj"] = (width, width)
    else:
        shapes |= dict.fromkeys(("attn_q", "attn_output"), (width, width))
        shapes |= dict.fromkeys(("attn_k", "attn_v"), (width, CACHE_HEADS * head))
        if kind == "olmo2":
            shapes |= {"attn_q_norm": (width,), "attn_k_norm": (CACHE_HEADS * head,)}
        elif kind != "llama":
            shapes |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), (head,))
    if kind == "olmo2":  # whose norms come after
        shapes = {k: shape for k, shape in shapes.items() if k not in ("attn_norm", "ffn_norm")}
    if kind in ("gemma3", "olmo2"):
        shapes |= dict.fromkeys(("post_attention_norm", "post_ffw_norm"), (width,))
    if kind == "qwen3moe":
        shapes["ffn_gate_inp"] = (width, EXPERTS)
        return shapes | {f"ffn_{p}_exps": (width, width, EXPERTS) for p in ("gate", "up", "down")}
    shapes |= dict.fromkeys(("ffn_gate", "ffn_up"), (width, inner))
    return shapes | {"ffn_down": (inner, width)}


def write_gguf(path, kind="llama", weights="f16", width=256, layers=6, **splitting):
    """Gives its tensors. `splitting` goes to the writer, as in split_max_tensors=10."""
    shapes = {"token_embd": (width, VOCABULARY)}
    shapes["token_embd_norm" if kind == "lfm2" else "output_norm"] = (width,)
    if kind in ("llama", "qwen3moe"):
        shapes["output"] = (width, VOCABULARY)
    for at in range(layers):
        shapes |= {f"blk.{at}.{name}": shape for name, shape in _layer(kind, at, width).items()}
    writer = GGUFWriter(path, kind, **splitting)
    writer.add_block_count(layers)
    writer.add_context_length(32768)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(3 * width)
    writer.add_head_count(HEADS)
    by_layer = [CACHE_HEADS if at % 3 == 2 else 0 for at in range(layers)]
    writer.add_head_count_kv(by_layer if kind == "lfm2" else CACHE_HEADS)
    writer.add_key_length(width // HEADS)
    writer.add_value_length(width // HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    if kind in ("gemma3", "olmo2"):
        writer.add_sliding_window(WINDOW)
    if kind == "lfm2":
        writer.add_shortconv_l_cache(3)
    if kind == "qwen3moe":
        writer.add_expert_count(EXPERTS)
        writer.add_expert_used_count(2)
        writer.add_expert_feed_forward_length(width)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list([*tokens, *(f"t{n}" for n in range(len(tokens), VOCABULARY))])

    def type_of(name, shape):
        return "f32" if len(shape) == 1 or name.endswith((".conv", "gate_inp")) else weights

    tensors = [GgufTensor(f"{n}.weight", shape, type_of(n, shape)) for n, shape in shapes.items()]
    add_random_tensors(writer, tensors)
    return tensors
