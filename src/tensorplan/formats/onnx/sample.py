"""The demo's model: a small image classifier, written as untidily as exporters write them."""

import numpy as np
from onnx import numpy_helper, parser

from tensorplan.formats.onnx.parsing import from_proto
from tensorplan.ir import Model

_GRAPH = """
<ir_version: 9, opset_import: ["" : 18]>
demo (float[batch, 3, 224, 224] image) => (float[batch, 10] scores)
<int64[1] first = {0}, int64[2] flat = {96, -1}, int64[1] tokens_axis = {1}, float width = {96.0}>
{
    [stem] a = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (image, stem_w)
    [stem_norm] b = BatchNormalization (a, norm_scale, norm_bias, norm_mean, norm_var)
    [stem_relu] c = Relu (b)
    [down] d = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (c, down_w)
    [gate] e = HardSigmoid (d)
    [gated] f = Mul (d, e)
    [patches] g = Conv <strides = [4, 4]> (f, patches_w)
    [shape] dims = Shape (g)
    [batch] batch = Gather (dims, first)
    [target] target = Concat <axis = 0> (batch, flat)
    [flatten] keys = Reshape (g, target)
    [tokens] tokens = Transpose <perm = [0, 2, 1]> (keys)
    [query] query = MatMul (tokens, query_w)
    [match] logits = MatMul (query, keys)
    [scale] scale = Sqrt (width)
    [scaled] scaled = Div (logits, scale)
    [attend] weights = Softmax (scaled)
    [mix] mixed = MatMul (weights, tokens)
    [copy] copy = Identity (mixed)
    [pool] pooled = ReduceMean <keepdims = 0> (copy, tokens_axis)
    [head] head = MatMul (pooled, head_w)
    [head_bias] scores = Add (head, head_b)
}
"""
_WEIGHTS = {
    "stem_w": (32, 3, 3, 3),
    **{f"norm_{part}": (32,) for part in ("scale", "bias", "mean", "var")},
    "down_w": (64, 32, 3, 3),
    "patches_w": (96, 64, 4, 4),
    "query_w": (96, 96),
    "head_w": (96, 10),
    "head_b": (10,),
}


def sample_model() -> Model:
    return _model(_GRAPH, "demo.onnx")


def miswritten_model() -> Model:
    """The same model with an exporter's slip, for `compare` to find: softmax on the wrong axis."""
    return _model(_GRAPH.replace("Softmax (", "Softmax <axis = 1> ("), "miswritten.onnx")


def _model(text: str, origin: str) -> Model:
    proto, random = parser.parse_model(text), np.random.default_rng(0)
    for name, shape in _WEIGHTS.items():
        weights = random.normal(name in ("norm_scale", "norm_var"), 0.05, shape).astype(np.float32)
        proto.graph.initializer.append(numpy_helper.from_array(weights, name))
    model = from_proto(proto)
    model.origin = origin
    return model
