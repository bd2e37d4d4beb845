"""Small float models and samples for them, and a written file's error on fresh ones."""

import numpy as np
import onnx

from tests import oracle

CNN = """g (float[1, 3, 16, 16] x) => (float[1, 10] y) {
    a = Conv<pads=[1, 1, 1, 1]>(x, First, Bias) b = Relu(a)
    c = Conv<group=8, pads=[1, 1, 1, 1]>(b, Depthwise) d = HardSwish(c) e = Conv(d, Pointwise)
    f = Add(e, b) g = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(f) h = Flatten(g)
    y = MatMul(h, Last) }"""
ENCODER = """g (float[1, 16, 32] x, float[1, 16] mask) => (float[1, 16, 32] y)
    <float one = {1}, float least = {-3e38}, float scale = {0.18}, int64[1] rows = {1}> {
    q = MatMul(x, Query) k = MatMul(x, Key) v = MatMul(x, Value) kt = Transpose<perm=[0, 2, 1]>(k)
    raw = MatMul(q, kt) scores = Mul(raw, scale)
    hidden = Sub(one, mask) low = Mul(hidden, least) wide = Unsqueeze(low, rows)
    masked = Add(scores, wide) shares = Softmax(masked) mixed = MatMul(shares, v)
    sum = Add(mixed, x) normed = LayerNormalization(sum, Gain, Shift)
    up = MatMul(normed, Up) gated = Gelu(up) down = MatMul(gated, Down) y = Add(down, normed) }"""
WEIGHTS = {
    "First": (8, 3, 3, 3),
    "Bias": (8,),
    "Depthwise": (8, 1, 3, 3),
    "Pointwise": (8, 8, 1, 1),
    "Last": (512, 10),
    **dict.fromkeys(("Query", "Key", "Value"), (32, 32)),
    **dict.fromkeys(("Gain", "Shift"), (32,)),
    "Up": (32, 64),
    "Down": (64, 32),
}


def source_of(text, **arrays):
    """The weights that are not given are seeded."""
    source = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {text}')
    random, read = np.random.default_rng(0), {x for node in source.graph.node for x in node.input}
    seeded = {name: random.normal(0, 0.2, shape) for name, shape in WEIGHTS.items()}
    for name, array in (seeded | arrays).items():
        if name in read:
            source.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
    return source


def samples_for(source, count=32, seed=0):
    random, found = np.random.default_rng(seed), []
    shape = [dim.dim_value for dim in source.graph.input[0].type.tensor_type.shape.dim]
    for _ in range(count):
        found.append({"x": np.float32(random.normal(size=shape))})
        if source.graph.input[1:]:
            found[-1]["mask"] = np.float32([np.arange(16) < random.integers(4, 17)])
    return found


def fresh_error(source, run):
    """The mean relative distance from ONNX Runtime's output for the original."""
    fresh, original = samples_for(source, 8, seed=1), oracle.session(source)
    pairs = [(original.run(None, feeds)[0], run(feeds)) for feeds in fresh]
    return np.mean([np.linalg.norm(y - found) / np.linalg.norm(y) for y, found in pairs])


def saved(source, folder):
    onnx.save(source, path := folder / "model.onnx")
    return path
