"""Ops whose meaning changed between opsets, each raised past the change."""

import pytest

import tensorplan
from tensorplan.formats.onnx.writer import to_proto
from tests import oracle
from tests.rewrite.checking import assert_same_outputs, proto

SCALES = "float[4] s = {1, 1, 1.5, 2.5}"
CASES = {
    "nearest upsample": (9, SCALES, "y = Upsample (x, s)"),
    "linear upsample": (9, SCALES, 'y = Upsample <mode = "linear"> (x, s)'),
    "upsample by attribute": (7, "", "y = Upsample <scales = [1.0, 1.0, 1.5, 2.5]> (x)"),
    "nearest resize": (10, SCALES, "y = Resize (x, s)"),
    "shrinking resize": (10, "float[4] s = {1, 1, 0.7, 1.5}", "y = Resize (x, s)"),
    "linear resize": (10, SCALES, 'y = Resize <mode = "linear"> (x, s)'),
    "resize with empty scales": (
        11,
        "float[0] e = {}, int64[4] s = {1, 4, 7, 9}",
        "y = Resize (x, e, e, s)",
    ),
    "softmax": (11, "", "y = Softmax (x)"),
    "softmax from an axis": (11, "", "y = Softmax <axis = -2> (x)"),
    "softmax of an unknown rank": (11, "", "q = Squeeze (x) y = Softmax (q)"),
    "log softmax": (11, "", "y = LogSoftmax <axis = 2> (x)"),
    "hardmax": (11, "", "y = Hardmax (x)"),
    "hardmax from an axis": (9, "", "y = Hardmax <axis = 2> (x)"),
    "group norm": (
        18,
        "weight[2] g, weight[2] b",
        "y = GroupNormalization <num_groups = 2> (x, g, b)",
    ),
    "clip": (9, "", "y = Clip <max = 0.3> (x)"),
    "pad": (9, "", "y = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 1.5> (x)"),
    "double pad": (
        9,
        "",
        "h = Cast <to = 11> (x) p = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 1.5> (h) "
        "y = Cast <to = 1> (p)",
    ),
    "half clip": (6, "", "h = Cast <to = 10> (x) p = Clip <max = 0.3> (h) y = Cast <to = 1> (p)"),
    "slice": (9, "", "y = Slice <starts = [1], ends = [-1], axes = [3]> (x)"),
    "split": (13, "", "y, z = Split <axis = 1> (x)"),
    "split by sizes": (11, "", "y, z = Split <axis = 1, split = [1, 3]> (x)"),
    "top k": (9, "", "y, z = TopK <k = 2> (x)"),
    "dropout": (9, "", "y = Dropout <ratio = 0.4> (x)"),
    "reduce": (11, "", "s = ReduceSum <axes = [1]> (x) y = ReduceMax <axes = [2]> (s)"),
    "fourier": (17, "int64[1] a = {4}", "u = Unsqueeze (x, a) y = DFT (u)"),
    "grid sample": (16, "weight[1, 2, 2, 2] g", 'y = GridSample <mode = "bicubic"> (x, g)'),
    "roi align": (
        10,
        "float[1, 4] r = {0.5, 0.5, 3, 4}, int64[1] i = {0}",
        "y = RoiAlign <output_height = 2, output_width = 2> (x, r, i)",
    ),
    "scatter": (
        9,
        "int64[1, 1, 1, 1] i = {2}, weight[1, 1, 1, 1] u",
        "y = Scatter <axis = 2> (x, i, u)",
    ),
    "batch norm": (
        7,
        "weight[4] g, weight[4] b, weight[4] m, weight[4] v",
        "y = BatchNormalization <spatial = 1> (x, g, b, m, v)",
    ),
    "pool": (
        10,
        "",
        "y = AveragePool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (x)",
    ),
    "in a branch": (
        10,
        f"{SCALES}, bool c = {{1}}",
        """y = If (c) <then_branch = a () => (float[] p) { p = Resize <mode = "linear"> (x, s) },
            else_branch = b () => (float[] q) { r = Resize (x, s) q = Hardmax (r) }>""",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_raised_model_gives_the_same_outputs(name):
    version, constants, nodes = CASES[name]
    source = proto(f"g (float[1, 4, 5, 6] x) => (float[] y) <{constants}> {{ {nodes} }}", version)
    raised = to_proto(tensorplan.optimize(source, opset=21, only=[], verify=False).model)
    assert_same_outputs(source, raised, oracle.feeds(source), 1e-3)


def test_a_default_reaches_a_call_inside_a_function():
    source = oracle.proto("""g (float[3] x) => (float[3] y) { y = local.outer (x) }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        outer <rate> (v) => (out) { out = local.leak <slope: float = @rate> (v) }
        <domain: "local", opset_import: ["" : 18]>
        leak <slope: float = 0.5> (v) => (out) { out = LeakyRelu <alpha: float = @slope> (v) }""")
    raised = to_proto(tensorplan.optimize(source, opset=20, verify=False).model)
    assert_same_outputs(source, raised, {"x": oracle.feeds(source)["x"] - 1})
