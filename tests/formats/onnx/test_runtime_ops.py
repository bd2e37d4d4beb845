"""Ops that ONNX Runtime has beyond the standard's, or takes more widely, against its own runs."""

import pytest

import tensorplan
from tensorplan.errors import ShapeError
from tests import oracle
from tests.rewrite.checking import proto

HEADER = '<ir_version: 10, opset_import: ["" : {}, "com.microsoft" : 1, "ai.onnx.ml" : 3]>'
QUANTIZED = "float s = {0.1}, uint8 z = {0}"
TREE = """nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [0, 0, 0],
    nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [0.5, 0.0, 0.0],
    nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0]"""
GQA = "com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2"
TOKEN = "float[n, 1, 64] q, float[n, 1, 32] k, float[n, 1, 32] v"
LENGTHS = "int32[1] used = {5}, int32 total = {6}"

# The inputs, the constants and the node. `n` is 1.
CASES = {
    "Affine": ("float[n, 3] x", "", "y = Affine <alpha = 2.0, beta = 1.0> (x)"),
    "ImageScaler": (
        "float[n, 2, 3, 3] x",
        "",
        "y = ImageScaler <scale = 2.0, bias = [1.0, 2.0]> (x)",
    ),
    "Crop": ("float[n, 2, 7, 8] x", "", "y = Crop <border = [1, 2, 0, 1]> (x)"),
    "Crop to a size": (
        "float[n, 2, 7, 8] x",
        "",
        "y = Crop <border = [1, 2, 0, 0], scale = [3, 4]> (x)",
    ),
    "MaxRoiPool": (
        "float[n, 2, 7, 8] x",
        "float[1, 5] r = {0, 0, 0, 4, 4}",
        "y = MaxRoiPool <pooled_shape = [2, 3]> (x, r)",
    ),
    "DFT": ("float[n, 10, 1] x", "", "y = DFT <onesided = 1> (x)"),
    "STFT": ("float[n, 64] x", "int64 hop = {4}, weight[16] w", "y = STFT (x, hop, w)"),
    "losses": (
        "float[n, 3, 4] x, int64[n, 4] t",
        "",
        'y, p = SoftmaxCrossEntropyLoss <reduction = "none"> (x, t) '
        "l = NegativeLogLikelihoodLoss (p, t)",
    ),
    "CDist": ("float[n, 3] a, float[5, 3] b", "", "y = com.microsoft.CDist (a, b)"),
    "QLinearWhere": (
        "bool[n, 3] c, uint8[3] a, uint8[n, 1] b",
        QUANTIZED,
        "y = com.microsoft.QLinearWhere (c, a, s, z, b, s, z, s, z)",
    ),
    "QEmbedLayerNormalization": (
        "int32[n, 4] ids, uint8[9, 8] words, uint8[6, 8] places, uint8[8] g",
        QUANTIZED,
        """y, m = com.microsoft.QEmbedLayerNormalization (ids, "", words, places, "", g, g, "",
            s, s, "", s, s, z, z, "", z, z)""",
    ),
    "GatherBlockQuantized": (
        "int64[n, 3] ids, uint8[10, 16] table, float[10, 1] scales",
        "",
        "y = com.microsoft.GatherBlockQuantized <block_size = 32> (table, ids, scales)",
    ),
    "NhwcMaxPool": (
        "uint8[n, 6, 6, 3] x",
        "",
        "y = com.microsoft.NhwcMaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)",
    ),
    "MoE": (
        "float[n, 3, 8] x, float[3, 4] r, float[4, 16, 8] up, float[4, 8, 16] down",
        "",
        'y = com.microsoft.MoE <k = 2, activation_type = "relu"> (x, r, up, "", down)',
    ),
    "a shared cache": (
        f"{TOKEN}, float[n, 2, 16, 16] pk, float[n, 2, 16, 16] pv",
        LENGTHS,
        f"y, nk, nv = {GQA}> (q, k, v, pk, pv, used, total)",
    ),
    "a sliding cache": (
        f"{TOKEN}, float[n, 2, 4, 16] pk, float[n, 2, 4, 16] pv",
        LENGTHS,
        f"""y, nk, nv = {GQA}, local_window_size = 4, sliding_window_cache = 1>
            (q, k, v, pk, pv, used, total)""",
    ),
    "an int8 cache": (
        f"{TOKEN}, int8[n, 2, 5, 16] pk, int8[n, 2, 5, 16] pv",
        LENGTHS + ", float[1] s = {0.1}",
        f"""y, nk, nv = {GQA}, k_quant_type = "PER_TENSOR", v_quant_type = "PER_TENSOR",
            kv_cache_bit_width = 8> (q, k, v, pk, pv, used, total, "", "", "", "", "", s, s)""",
    ),
    "a past length without beams": (
        "float[n, 1, 32] q, float[n, 2, 16, 16] p",
        "int32[1] filled = {3}",
        """y, nk, nv = com.microsoft.MultiHeadAttention <num_heads = 2>
            (q, q, q, "", "", "", p, p, filled)""",
    ),
    "LinearAttention": (
        "float[n, 3, 16] q, float[n, 3, 8] k",
        "",
        """y, state = com.microsoft.LinearAttention <q_num_heads = 4, kv_num_heads = 2,
            update_rule = "linear"> (q, k, k)""",
    ),
    "CausalConvWithState": (
        "float[n, 4, 5] x",
        "weight[4, 1, 3] w",
        "y, state = com.microsoft.CausalConvWithState (x, w)",
    ),
    "TreeEnsembleClassifier": (
        "float[n, 3] x",
        "",
        f"""label, p = ai.onnx.ml.TreeEnsembleClassifier <{TREE}, class_treeids = [0, 0],
            class_nodeids = [1, 2], class_ids = [0, 2], class_weights = [1.0, 1.0],
            classlabels_strings = ["a", "b", "c"]> (x)""",
    ),
    "TreeEnsembleRegressor": (
        "float[n, 3] x",
        "",
        f"""y = ai.onnx.ml.TreeEnsembleRegressor <{TREE}, target_treeids = [0, 0], n_targets = 1,
            target_nodeids = [1, 2], target_ids = [0, 0], target_weights = [1.0, 2.0]> (x)""",
    ),
    "SVMClassifier": (
        "float[n, 1] x",
        "",
        """label, p = ai.onnx.ml.SVMClassifier <classlabels_ints = [0, 1, 2, 3],
            kernel_type = "RBF", kernel_params = [1.0, 0.0, 3.0],
            support_vectors = [1.0, 2.0, 3.0, 4.0],
            vectors_per_class = [1, 1, 1, 1], rho = [0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
            coefficients = [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0]> (x)""",
    ),
    "encoders": (
        "int64[n, 2] x, float[n, 3] f",
        "int64[2] picks = {2, 0}",
        """hot = ai.onnx.ml.OneHotEncoder <cats_int64s = [0, 1, 5]> (x)
        y = ai.onnx.ml.ArrayFeatureExtractor (f, picks)
        all = ai.onnx.ml.FeatureVectorizer <inputdimensions = [3, 2]> (f, y)
        name = ai.onnx.ml.LabelEncoder <keys_int64s = [0], values_floats = [2.0]> (x)""",
    ),
    "a pool that overhangs": (
        "float[n, 1, 2] x",
        "",
        "y = MaxPool <kernel_shape = [3], strides = [2]> (x)",
    ),
}


def source_of(name):
    inputs, constants, nodes = CASES[name]
    version = 9 if name.startswith(("Affine", "ImageScaler", "Crop")) else 18
    return proto(f"{HEADER.format(version)} g ({inputs}) => () <{constants}> {{ {nodes} }}")


@pytest.mark.parametrize("pinned", [False, True], ids=["open", "pinned"])
@pytest.mark.parametrize("name", CASES)
def test_shapes_are_the_runtimes(name, pinned):
    oracle.check_shapes(source_of(name), {"n": 1}, pinned=pinned)
    assert tensorplan.analyze(source_of(name), dims={"n": 1}).coverage.without_cost_rule == 0


def test_a_tree_has_its_thresholds_and_leaves_as_parameters():
    assert tensorplan.analyze(source_of("TreeEnsembleRegressor")).totals.parameters == 1 + 2


def test_the_runtime_has_the_last_word_on_a_node_that_the_rules_refuse(monkeypatch):
    def refuse(spec, operands):
        raise ShapeError("the specification forbids it")

    monkeypatch.setattr("tensorplan.ops.movement.Tile.infer", refuse)
    text = """g (float[{}, 3] x) => (float[] y) <int64[2] r = {{2, 1}}> {{
        t = Tile (x, r) y = Neg (t) }}"""
    assert tensorplan.infer(proto(text.format(2)))["y"].shape == (4, 3)
    assert tensorplan.infer(proto(text.format("n")))["y"].shape == (-1, -1)
    assert tensorplan.optimize(proto(text.format("n"))).is_verified


def test_a_node_that_the_runtime_refuses_too_is_an_error():
    source = proto("g (float[2, 3] x, float[4] grid) => (float[] y) { y = GridSample (x, grid) }")
    with pytest.raises(ShapeError, match="GridSample"):
        tensorplan.infer(source)
