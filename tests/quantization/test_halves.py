"""Each model is fitted on tame samples, and then run on what those did not show."""

import numpy as np
import onnx
import pytest

from tensorplan.evaluation.half_precision import as_on_gpu
from tensorplan.formats.onnx.writer import to_proto
from tensorplan.ir import DType
from tensorplan.quantization.halves.dataflow import FloatDataflow, facts_of
from tensorplan.quantization.halves.ranges import RangeProbe
from tensorplan.quantization.halves.scheme import Halves
from tensorplan.quantization.schemes import SWITCHES
from tests import oracle

RANDOM = np.random.default_rng(0)
WEIGHTS = {name: np.float32(RANDOM.normal(size=(32, 32)) / 6) for name in "UVW"}
X = np.float32(RANDOM.normal(size=(8, 32)))
BOTH = pytest.mark.parametrize("half", [DType.FLOAT16, DType.BFLOAT16])


def source_of(text, opset=22):
    """The graph may read the matrices U, V and W."""
    source = oracle.proto(text, opset)
    for name, array in WEIGHTS.items():
        if name in text.replace("(", " ").replace(")", " ").replace(",", " ").split():
            source.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return source


def observed(source, half, samples):
    flow = FloatDataflow(oracle.from_proto(source), half)
    probe = RangeProbe(flow)
    session = oracle.session(to_proto(probe.model))
    return flow, probe.ranges(session.run(None, feeds)[0] for feeds in samples)


class Converted:
    def __init__(self, text, *samples, half=DType.FLOAT16, opset=22):
        self.source, self.half = source_of(text, opset), half
        self.samples = samples or [{"x": X}]
        self.scheme = Halves(*observed(self.source, half, self.samples))
        self.model = self.scheme.quantized(dict.fromkeys(self.scheme.layers, half.value))
        self.proto = to_proto(self.model)
        onnx.checker.check_model(self.proto, full_check=True)
        assert self.proto.graph.input == self.source.graph.input
        assert self.proto.graph.output == self.source.graph.output
        if half is DType.FLOAT16:
            oracle.onnxruntime.InferenceSession(self.proto.SerializeToString())
        self.assert_close(self.samples[0])

    @property
    def narrow(self):
        """The names of the tensors that are computed in 16 bits."""
        return {
            value.name.removesuffix(f"_{self.half}")
            for value, fact in facts_of(self.model).items()
            if fact.dtype is self.half and value.producer and value.producer.op != "Cast"
        }

    @property
    def casts(self):
        return sum(node.op == "Cast" for graph in self.model.graphs() for node in graph.nodes)

    @property
    def reasons(self):
        refusals = (self.scheme.refusal(layer, self.half) for layer in self.scheme.layers)
        return " ".join([*filter(None, refusals), *self.scheme.kept_nodes()])

    def assert_close(self, feeds):
        expected = oracle.session(self.source).run(None, feeds)
        actual = oracle.session(to_proto(as_on_gpu(self.model))).run(None, feeds)
        share = 0.005 if self.half is DType.FLOAT16 else 0.04
        for ours, theirs in zip(actual, expected, strict=True):
            peak = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * peak)


CHAIN = """g (float[N, 32] x) => (float[N, 32] y) {
    a = MatMul(x, U) b = Relu(a) c = MatMul(b, V) d = Tanh(c) y = MatMul(d, W) }"""


@BOTH
def test_a_chain_has_two_casts_and_only_narrow_weights(half):
    chain = Converted(CHAIN, half=half)
    assert (chain.casts, chain.narrow) == (2, set("abcdy"))
    assert {value.data.dtype for value in chain.model.graph.initializers} == {half}
    assert chain.scheme.narrow_products(chain.model) == set(chain.scheme.layers)


def test_a_layer_that_is_left_out_stays_in_float32():
    scheme = Converted(CHAIN).scheme
    first, _, last = scheme.layers
    mixed = scheme.quantized({first: "float16", last: "float16"})
    assert scheme.narrow_products(mixed) == {first, last}
    assert to_proto(scheme.quantized({})) == to_proto(scheme.model)
    assert scheme.cost(first, "float32") == 2 * scheme.cost(first, "float16") > 8 * 32 * 32


def test_light_ops_alone_are_no_island():
    light = Converted("g (float[N, 32] x) => (float[N, 32] y) { a = Relu(x) y = Tanh(a) }")
    assert (light.casts, light.scheme.layers) == (0, [])


@pytest.mark.parametrize(("scale", "is_narrow"), [(1000, True), (5000, False), (1e-5, False)])
def test_ranges_leave_headroom(scale, is_narrow):
    product = Converted(
        "g (float[N, 32] x) => (float[N, 32] y) { y = MatMul(x, U) }", {"x": X * np.float32(scale)}
    )
    assert bool(product.narrow) == is_narrow
    product.assert_close({"x": X * np.float32(7 * scale)})


def test_shared_weights_are_stored_once():
    tied = Converted("""g (float[N, 32] x) => (float[N, 32] y, float[N, 32] z) <float k = {1e5}> {
        y = MatMul(x, U) large = Mul(x, k) z = MatMul(large, U) }""")
    assert tied.narrow == {"y"}
    assert [tensor.dims for tensor in tied.proto.graph.initializer].count([32, 32]) == 1


def attention(masking):
    return f"""g (float[N, 32] x, bool[N, N] kept) => (float[N, 32] y)
        <float zero = {{0}}, float one = {{1}},
        float low = {{-3.4028234e38}}, float endless = {{-inf}}> {{
        q = MatMul(x, U) k = Transpose(x) scores = MatMul(q, k) {masking}
        p = Softmax(masked) bad = IsNaN(p) guarded = Where(bad, zero, p)
        y = MatMul(guarded, x) }}"""


MASKINGS = [
    "mask = Where(kept, zero, low) masked = Add(scores, mask)",
    "mask = Where(kept, zero, endless) masked = Add(scores, mask)",
    "masked = Where(kept, scores, low)",
    "f = Cast<to=1>(kept) i = Sub(one, f) mask = Mul(i, low) masked = Add(scores, mask)",
    "mask = Where(kept, zero, low) sum = Add(scores, mask) masked = Max(sum, low)",
]


@BOTH
@pytest.mark.parametrize("masking", MASKINGS)
def test_masks_saturate_though_no_sample_masks_anything(masking, half):
    kept = np.ones((8, 8), bool)
    layer = Converted(attention(masking), {"x": X / 4, "kept": kept}, half=half)
    assert layer.narrow >= {"scores", "masked", "p", "y"}
    layer.assert_close({"x": X / 4, "kept": np.tril(kept, -1)})  # the first row is all masked


def test_two_masks_do_not_add_up_to_infinity():
    masking = """k9 = Constant<value_float=-1e9>() mask = Where(kept, zero, k9)
        once = Add(scores, mask) masked = Add(once, mask)"""
    layer = Converted(attention(masking), {"x": X / 4, "kept": np.ones((8, 8), bool)})
    layer.assert_close({"x": X / 4, "kept": np.tri(8, k=-1, dtype=bool)})


def test_a_mask_that_is_an_input_saturates():
    layer = Converted(
        """g (float[N, 32] x, float[N, 32] mask) => (float[N, 32] y) {
        s = MatMul(x, U) masked = Add(s, mask) p = Softmax(masked) y = MatMul(p, V) }""",
        {"x": X / 4, "mask": 0 * X},
    )
    mask = np.float32(np.where(np.tri(8, 32, -1), 0, -1e30))
    layer.assert_close({"x": X / 4, "mask": mask})


def test_a_huge_constant_that_no_softmax_hides_stays_exact():
    layer = Converted(
        """g (float[N, 32] x, bool[N, 32] kept) => (float[N, 32] y) <float low = {-1e9}> {
        a = MatMul(x, U) b = Where(kept, a, low) c = Relu(a) y = Add(b, c) }""",
        {"x": X, "kept": X < 9},
    )
    layer.assert_close({"x": X, "kept": X < 0})


def test_an_epsilon_still_guards_silence():
    norm = Converted("""g (float[N, 32] x) => (float[N, 32] y)
        <float eps = {1e-12}, int64[1] last = {-1}> {
        a = MatMul(x, U) square = Mul(a, a) mean = ReduceMean(square, last) sum = Add(mean, eps)
        root = Sqrt(sum) inverse = Reciprocal(root) n = Mul(a, inverse) y = MatMul(n, V) }""")
    assert norm.narrow == {"a", "y"}
    for scale in (0, 1e-3, 300):
        norm.assert_close({"x": X * np.float32(scale)})


def test_the_smallest_probabilities_survive():
    text = "g (float[N, 32] x) => (float[N, 32] y) { a = MatMul(x, U) y = Softmax(a) }"
    classifier = Converted(text, {"x": 3 * X})
    assert (classifier.narrow, classifier.casts) == ({"a"}, 2)


GROWING = {
    "sum": "pooled = ReduceSum(b, first)",
    "running sum": "pooled = CumSum(b, zero)",
    "product": "t = Transpose(b) pooled = MatMul(t, b)",
    "einsum": 'pooled = Einsum<equation="ni,nj->ij">(b, b)',
    "count": "n = Shape<end=1>(x) f = Cast<to=1>(n) pooled = Mul(b, f)",
    "sum over count": """s = ReduceSum(b, first) n = Shape<end=1>(x) f = Cast<to=1>(n)
        pooled = Div(s, f)""",
    "mean": "pooled = ReduceMean(b, first)",
}


@pytest.mark.parametrize("name", GROWING)
def test_what_grows_with_an_open_dim_holds_at_any_length(name):
    text = f"""g (float[N, 32] x) => (float[M, 32] y)
        <int64[1] first = {{0}}, int64 zero = {{0}}> {{
        a = MatMul(x, U) b = Abs(a) {GROWING[name]} y = MatMul(pooled, V) }}"""
    grown = Converted(text, {"x": X * 8})
    assert grown.narrow - {"b", "t"} == (
        {"a", "y"} if name in ("mean", "sum over count") else {"a"}
    )
    grown.assert_close({"x": np.tile(X * 8, (3000, 1))})


def test_a_sum_over_a_fixed_axis_is_narrow():
    summed = Converted("""g (float[N, 32] x) => (float[N, 32] y) <int64[1] last = {1}> {
        a = MatMul(x, U) s = ReduceSum(a, last) b = Mul(a, s) y = MatMul(b, V) }""")
    assert summed.narrow == set("asby")


@BOTH
def test_positions_stay_exact(half):
    rotary = Converted(
        """g (float[N, 32] x, int64[N, 1] at) => (float[N, 32] y) <float[1, 1] rate = {0.9}> {
        f = Cast<to=1>(at) angle = MatMul(f, rate) c = Cos(angle)
        a = MatMul(x, U) b = Mul(a, c) y = MatMul(b, V) }""",
        {"x": X, "at": np.zeros((8, 1), np.int64)},
        half=half,
    )
    assert rotary.narrow == set("aby")
    rotary.assert_close({"x": X, "at": np.arange(70001, 70009)[:, None]})


def test_floats_that_become_sizes_or_indices_stay_exact():
    sized = Converted("""g (float[N, 32] x) => (float[M] y, float[N, 32] z, int64[N, 32] bins)
        <float zero = {0}, float one = {1}, float many = {999}> {
        a = MatMul(x, U) top = ReduceMax<keepdims=0>(a) n = Mul(top, many) y = Range(zero, n, one)
        z = MatMul(x, V) scaled = Mul(x, many) bins = Cast<to=7>(scaled) }""")
    assert sized.narrow == {"z"}
    assert "decides a tensor's size" in sized.reasons


@pytest.mark.parametrize("opset", [11, 22])
def test_resize_keeps_its_scales(opset):
    resized = Converted(
        """g (float[N, 32] x) => (float[M, 32] y)
        <float[2] scales = {1.3751, 1}, float[0] roi = {}> {
        a = MatMul(x, U) b = Resize(a, roi, scales) y = MatMul(b, V) }""",
        opset=opset,
    )
    assert resized.narrow == set("aby")
    resized.assert_close({"x": np.tile(X, (1300, 1))})


BRANCHES = """g (float[N, 32] x, bool flag) => (float[N, 32] y) {
    a = MatMul(x, U)
    b = If(flag) <
        then_branch = first () => (float[N, 32] t) { t = MatMul(a, V) },
        else_branch = second () => (float[N, 32] e) {
            k = Constant<value_float=%s>() p = MatMul(a, W) e = Mul(p, k) }>
    y = MatMul(b, U) }"""
EITHER = [{"x": X, "flag": np.array(flag)} for flag in (True, False)]


@BOTH
def test_branches_need_no_casts_at_their_borders(half):
    branches = Converted(BRANCHES % "2.0", *EITHER, half=half)
    assert (branches.casts, branches.narrow) == (2, set("abtpey"))
    branches.assert_close(EITHER[1])


def test_a_switch_adds_about_the_noise_of_its_layer():
    branches = Converted(BRANCHES % "2.0", *EITHER)
    scheme, feeds = branches.scheme, EITHER[0]
    switched = oracle.session(to_proto(scheme.switchable(scheme.layers, "float16")))
    (exact,) = oracle.session(branches.source).run(None, feeds)
    for layer, switches in zip(scheme.layers, np.eye(4, dtype=bool), strict=True):
        alone = oracle.session(to_proto(as_on_gpu(scheme.quantized({layer: "float16"}))))
        real = np.linalg.norm(alone.run(None, feeds)[0] - exact)
        simulated = np.linalg.norm(switched.run(None, {**feeds, SWITCHES: switches})[0] - exact)
        assert simulated == pytest.approx(real, rel=0.5)


def test_ranges_are_seen_inside_branches():
    branches = Converted(BRANCHES % "8000.0", *EITHER)
    assert branches.narrow == set("atp")


def test_a_branch_that_no_sample_takes_stays_in_float32_with_what_reads_it():
    branches = Converted(BRANCHES % "8000.0", EITHER[0])
    assert branches.narrow == set("at")
    assert "no sample reaches it" in branches.reasons
    branches.assert_close({"x": 7 * X, "flag": np.array(False)})


LOOP = """g (float[8, 32] x, int64 trips) => (float[8, 32] y, float[8, 32] z, float[T, 8, 32] all) {
    start = MatMul(x, U)
    last, total, all = Loop(trips, , start, x) <body = trip
        (int64 i, bool go, float[8, 32] h, float[8, 32] sum) =>
        (bool on, float[8, 32] next, float[8, 32] more, float[8, 32] each) {
        on = Identity(go) p = MatMul(h, V) half = Add(p, start) next = Sigmoid(half)
        each = MatMul(next, W) more = Add(sum, each) }>
    y = MatMul(last, W) z = MatMul(total, W) }"""


@BOTH
def test_a_loop_is_narrow_but_for_what_builds_up(half):
    loop = Converted(LOOP, *({"x": X, "trips": np.array(n)} for n in (3, 0)), half=half)
    assert loop.narrow >= {"p", "next", "each", "last", "y"}
    assert loop.narrow.isdisjoint({"more", "total", "z"})
    assert sum(loop.scheme.macs.values()) == (3 + 2 * 1.5) * 8 * 32 * 32
    loop.assert_close({"x": X, "trips": np.array(3000)})


def test_ranges_in_a_scan_are_those_of_all_its_trips():
    text = """g (float[N, 32] x, float[32] first) => (float[32] last, float[N, 32] y) {
        last, y = Scan(first, x) <num_scan_inputs = 1, body = trip (float[32] h, float[32] row) =>
            (float[32] next, float[32] each) {
            each = MatMul(row, U) p = MatMul(h, V) s = Add(p, each) next = Tanh(s) }> }"""
    feeds = {"x": X, "first": X[0]}
    _, ranges = observed(source_of(text), DType.FLOAT16, [feeds])
    (seen,) = (seen for value, seen in ranges.tensors.items() if value.name == "each")
    products = X @ WEIGHTS["U"]
    assert seen == pytest.approx((products.min(), products.max(), 32), rel=1e-5)
    assert Converted(text, feeds).narrow >= {"each", "p", "s", "next"}


@pytest.mark.parametrize(
    ("middle", "reason"),
    [
        ("r = RandomUniformLike<seed=1.0>(a) z = Sub(r, r) b = Add(a, z)", ""),
        ("s = SequenceConstruct(a, a) b = ConcatFromSequence<axis=0>(s)", ""),
        ("b = LpNormalization(a)", "more range"),
        ("b = com.microsoft.FastGelu(a)", ""),
        ("n = Shape(a) ones = ConstantOfShape(n) b = Add(a, ones)", ""),
        ("b, mean = LayerNormalization<axis=0>(a, a)", ""),
    ],
)
def test_unusual_ops_convert(middle, reason):
    text = (
        f"g (float[8, 32] x) => (float[M, 32] y) {{ a = MatMul(x, U) {middle} y = MatMul(b, V) }}"
    )
    converted = Converted(text, opset=18)
    assert converted.narrow >= {"a", "y"}
    assert "r" not in converted.narrow  # another type would draw other numbers
    assert reason in converted.reasons


def test_quantized_groups_are_left_whole():
    group = Converted("""g (float[N, 32] x) => (float[N, 32] y) <float s = {0.05}, int8 z = {0}> {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        w = QuantizeLinear(U, s, z) u = DequantizeLinear(w, s, z) a = MatMul(d, u)
        r = QuantizeLinear(a, s, z) b = DequantizeLinear(r, s, z) c = Relu(b) y = MatMul(c, V) }""")
    assert group.narrow == {"y"}
    assert "quantized already" in group.reasons


def test_bfloat16_needs_an_opset_that_has_it():
    text = """g (float[1, 1, 4] x) => (float[1, 1, 4] y) <float[1, 1, 1] w = {0.3}> {
        y = Conv(x, w) }"""
    feeds = {"x": X[None, :1, :4]}
    old, new = (Converted(text, feeds, half=DType.BFLOAT16, opset=opset) for opset in (17, 22))
    assert old.reasons.startswith("Conv does not take bfloat16")
    assert new.narrow == {"y"}
