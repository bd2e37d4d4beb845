"""ONNX decoders of one layer in each form that people ship. No name tells what a tensor is."""

import json

import numpy as np
import onnx

WEIGHTS = {
    "E": (128, 32),
    "P": (48, 32),
    "Q": (32, 32),
    "K": (32, 32),
    "V": (32, 32),
    "O": (32, 32),
}
WEIGHTS |= {"H": (32, 128), "QKV": (32, 64), "C": (48, 8)}
_HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
_HEADS = """
    heads = Constant <value_ints = [0, 0, 2, 16]> ()  flat = Constant <value_ints = [0, 0, 32]> ()
    e = Gather (E, t)  p = Gather (P, at)  x = Add (e, p)
""" + "".join(
    f"{w}0 = MatMul (x, {w.upper()})  {w}1 = Reshape ({w}0, heads)"
    f"  {w} = Transpose <perm = [0, 2, 1, 3]> ({w}1)\n"
    for w in "qkv"
)
_ATTEND = """
    kt = Transpose <perm = [0, 1, 3, 2]> (c)  s = MatMul (q, kt)  w = Softmax (s)  m = MatMul (w, d)
    mt = Transpose <perm = [0, 2, 1, 3]> (m)  f = Reshape (mt, flat)  o = MatMul (f, O)
    r = Add (x, o)  y = MatMul (r, H)
"""
_INPUTS = "int64[n, l] t, int64[n, l] at, float[n, 2, old, 16] a, float[n, 2, old, 16] b"
_OUTPUTS = "(float[n, l, 128] y, float[n, 2, all, 16] d, float[n, 2, all, 16] c)"
_FUSED = """g (int64[n, l] t, int64[n, all] seen,
    float[n, 1, {room}, {width}] a, float[n, 1, {room}, {width}] b)
    => (float[n, l, 128] y, float[n, 1, ?, {width}] c, float[n, 1, ?, {width}] d) {{
    one = Constant <value_int = 1> ()  last = Constant <value_ints = [1]> ()
    sum = ReduceSum <keepdims = 0> (seen, last)  less = Sub (sum, one)  ks = Cast <to = 6> (less)
    dims = Shape (seen)  length = Gather (dims, one)  total = Cast <to = 6> (length)
    x = Gather (E, t)  qkv = MatMul (x, QKV)
    f, c, d = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1, do_rotary = 1>
        (qkv, "", "", a, b, ks, total, C, C)
    o = MatMul (f, O)  r = Add (x, o)  y = MatMul (r, H) }}"""
FORMS = {
    "with-past": f"""g ({_INPUTS}) => {_OUTPUTS} {{ {_HEADS}
        c = Concat <axis = 2> (a, k)  d = Concat <axis = 2> (b, v)  {_ATTEND} }}""",
    "merged": f"""g ({_INPUTS}, bool[1] later) => {_OUTPUTS} {{ {_HEADS}
        c, d = If (later) <
            then_branch = t () => (c1, d1) {{
                c1 = Concat <axis = 2> (a, k)  d1 = Concat <axis = 2> (b, v) }},
            else_branch = e () => (c2, d2) {{ c2 = Identity (k)  d2 = Identity (v) }}>
        {_ATTEND} }}""",
    "genai": _FUSED.format(room="old", width="wide"),
    "fixed": _FUSED.format(room=40, width=16),
    "no-cache": """g (int64[n, l] t) => (float[n, l, 128] y) {
        x = Gather (E, t)  y = MatMul (x, H) }""",
}


def decoder(folder, form):
    """The path that a user would give."""
    model, random = onnx.parser.parse_model(_HEADER + FORMS[form]), np.random.default_rng(0)
    for name in sorted(WEIGHTS.keys() & {name for node in model.graph.node for name in node.input}):
        weights = random.normal(0, 0.1, WEIGHTS[name]).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, folder / "decoder.onnx")
    if form != "genai":
        return folder / "decoder.onnx"
    config = {"context_length": 64, "decoder": {"filename": "decoder.onnx"}}
    search = {"past_present_share_buffer": True}
    (folder / "genai_config.json").write_text(json.dumps({"model": config, "search": search}))
    return folder
