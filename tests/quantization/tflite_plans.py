"""Small float TFLite models, and integer plans for them made by the plainest rule."""

import numpy as np

import tensorplan
from tensorplan.ir import DType, Quantization
from tensorplan.quantization.integers.plan import Grid, IntegerNode, Stored
from tensorplan.quantization.integers.tflite import PRODUCTS
from tensorplan.quantization.rounding import by_channel
from tests.arena.single_ops import IMAGE, single_ops
from tests.formats.tflite import oracle
from tests.formats.tflite.oracle import File, Operator, Tensor, options, weights


def _more_ops():
    def x():
        return Tensor(IMAGE)

    halves = options("ResizeBilinear", halfPixelCenters=True)
    return {
        **{op: Operator(op, [x()], [x()]) for op in ("RELU_0_TO_1", "RELU_N1_TO_1")},
        "CAST": Operator("CAST", [Tensor(IMAGE, "int32")], [x()], options("Cast")),
        "GELU": Operator("GELU", [x()], [x()], options("Gelu")),
        "PRELU": Operator("PRELU", [x(), weights(1, 1, 5)], [x()]),
        "RESIZE_BILINEAR twice": Operator(
            "RESIZE_BILINEAR", [x(), [12, 12]], [Tensor((1, 12, 12, 5))], halves
        ),
        "RESIZE_BILINEAR thrice": Operator(
            "RESIZE_BILINEAR", [x(), [18, 12]], [Tensor((1, 18, 12, 5))], halves
        ),
        "SELECT": Operator("SELECT", [Tensor(IMAGE, "bool"), x(), x()], [x()]),
        "TILE": Operator("TILE", [x(), [1, 2, 1, 1]], [Tensor((1, 12, 6, 5))]),
        "TOPK_V2": Operator(
            "TOPK_V2",
            [Tensor((1, 5)), oracle.constant(2)],
            [Tensor((1, 2)), Tensor((1, 2), "int32")],
        ),
    }


OPS = single_ops("float32") | _more_ops()


def one_op(name, folder):
    """The model, a sample for it, and every tensor on that sample."""
    path = File().subgraph([OPS[name]]).save(folder / "float.tflite")
    model, random = tensorplan.load(path), np.random.default_rng(0)
    low = 0.5 if name in ("LOG", "RSQRT") else -3
    feeds = {
        v.name: random.uniform(low, 4, v.declared.shape).astype(v.declared.dtype.numpy)
        for v in model.graph.inputs
    }
    return model, feeds, feeds | oracle.all_tensors(path, feeds)


def plain_plan(model, kernels, tensors, dtypes):
    """Each tensor spans what it held. `dtypes` has a type for each node, or None for floats."""

    def held(value):
        return value.data.array() if value.data else tensors[value.name]

    def is_float(value):
        return value and held(value).dtype == np.float32

    def planned(node, dtype):
        def spanning(*values):
            ends = [end(held(value)) for value in values for end in (np.min, np.max)]
            return Grid.spanning(
                dtype, min(ends), max(ends), is_symmetric=kernels.is_symmetric(dtype)
            )

        floats = list(filter(is_float, [*node.inputs, *node.outputs]))
        grids = {v: spanning(*floats) if kernels.shares_grid(node) else spanning(v) for v in floats}
        inputs = [
            Stored(grids[v].integers(held(v)), grids[v]) if v in grids and v.data else grids.get(v)
            for v in node.inputs
        ]
        if node.op in PRODUCTS:
            x, bias = (2, 3) if node.op == "TRANSPOSE_CONV" else (0, 2)
            axis = 3 if node.op == "DEPTHWISE_CONV_2D" else 0
            integers, scales = by_channel(held(node.inputs[1]), axis)
            inputs[1] = Stored(integers, _by_channel(DType.INT8, scales.ravel(), axis))
            steps, wide = scales.ravel() * inputs[x].scale, kernels.bias_type(dtype)
            rounded = np.rint(held(node.inputs[bias]) / steps).astype(wide.numpy)
            inputs[bias] = Stored(rounded, _by_channel(wide, steps, 0))
        outputs = [kernels.fixed_grid(node, dtype) or grids.get(v) for v in node.outputs]
        return kernels.adjusted(node, IntegerNode(inputs, outputs))

    pairs = zip(model.graph.nodes, dtypes, strict=True)
    return {node: planned(node, dtype) for node, dtype in pairs if dtype}


def _by_channel(dtype, scales, axis):
    return Grid(dtype, Quantization(tuple(scales.tolist()), (0,) * len(scales), axis))


def distance(found, expected):
    """The largest difference, as a share of the largest element. For others, the share unequal."""
    if expected.dtype != np.float32:
        return np.mean(found != expected)
    return abs(found - expected).max() / abs(expected).max()
