import pytest

import tensorplan
from tensorplan import Device
from tensorplan.cost.counting import smallest
from tensorplan.ir import UNKNOWN, DType, Fact
from tests import oracle


def analyze(text, **options):
    return tensorplan.analyze(oracle.model(text), **options)


@pytest.mark.parametrize(
    ("shape", "rank", "least", "is_guess"),
    [
        (None, 4, (1, 1, 1, 1), True),
        ((), 1, (1,), False),
        ((), 2, (1, 1), False),
        ((10, 20), 2, (10, 20), False),
        ((10, 20), 4, (10, 20, 1, 1), True),
        ((10, 20, UNKNOWN, 20), 4, (10, 20, 1, 20), True),
        ((10, 20, 30, 20), 2, (10, 20), True),
    ],
)
def test_an_unknown_shape_is_costed_at_its_smallest(shape, rank, least, is_guess):
    assert smallest(Fact(DType.FLOAT32, shape), rank) == (Fact(DType.FLOAT32, least), is_guess)


def test_a_pool_does_no_work_past_the_image():
    text = "g (float[1, 8, 7, 7] x) => (y) {{ y = AveragePool <kernel_shape=[{0},{0}], {1}> (x) }}"
    rounded_up = analyze(text.format(99, "strides = [99, 99], ceil_mode = 1"))
    assert rounded_up.totals.ops == analyze(text.format(7, "ceil_mode = 0")).totals.ops == 8 * 49


def test_a_sort_along_an_open_dim_is_a_lower_bound_until_the_dim_has_a_size():
    text = "g (float[n] x) => (y) { y = Unique (x) }"
    (node,) = analyze(text).nodes
    assert (node.ops, node.inaccurate) == ("n", True)
    (node,) = analyze(text, dims={"n": 1024}).nodes
    assert (node.ops, node.inaccurate) == (1024 * 10, False)


def test_open_dims_give_formulas_and_no_time():
    totals = analyze("g (float[n, 3] x, float[3, 5] w) => (y) { y = MatMul (x, w) }").totals
    assert (totals.macs, totals.bytes, totals.latency_ms) == ("15*n", "32*n + 60", None)


def test_what_is_not_counted_is_not_zero():
    analysis = analyze("g (float[4] x) => (y) { [odd] a = local.Mystery (x) y = Relu (a) }")
    assert (analysis.nodes[0].ops, analysis.nodes[0].inaccurate) == (None, True)
    assert (analysis.coverage.without_cost_rule, analysis.coverage.first_blocked) == (1, "odd")
    assert "not counted" in str(analysis)


@pytest.mark.parametrize(
    ("dtype", "overlap", "ns"), [("float", False, 200 + 120), ("float16", True, 60)]
)
def test_the_roofline_uses_the_peak_of_the_element_type(dtype, overlap, ns):
    device = Device(1, 10, overlap, matrix_gigaops={"float32": 10, "float16": 100})
    analysis = analyze(f"g ({dtype}[10, 10] x) => (y) {{ y = MatMul (x, x) }}", device=device)
    assert analysis.totals.latency_ms == ns / 1e6


def test_a_weight_counts_once_wherever_it_is_kept_and_settings_do_not():
    analysis = analyze("""g (float[2, 2] x, bool c) => (y)
        <float[2, 2] shared = {1, 2, 3, 4}, float[3] unused = {1, 2, 3}, float[2] scales = {1, 1}> {
        bias = Constant <value = float[2] {1, 2}> ()
        a = Gemm (x, shared, bias)
        b = Resize (a, , scales)
        y = If (c) <then_branch = t () => (p) { p = MatMul (b, shared) },
                    else_branch = e () => (q) <float[1] own = {5}> { q = Mul (b, own) }>
    }""")
    assert analysis.totals.parameters == 4 + 2 + 1


@pytest.mark.parametrize(
    ("nodes", "buffers"),
    [
        ("a = Relu (x) b = Relu (a) c = Relu (b) y = Relu (c)", 3),  # the caller holds x
        ("a = Relu (x) b = Relu (a) y = Add (b, x)", 3),
        ("a = Flatten (x) b = Identity (a) y = Relu (b)", 2),
        ("a = Relu (x) v = Flatten (a) b = Relu (x) c = Relu (b) y = Sum (v, c, x)", 4),
    ],
)
def test_peak_memory_follows_lifetimes_and_views_share_a_buffer(nodes, buffers):
    analysis = analyze(f"g (float[n, 25] x) => (y) {{ {nodes} }}")
    assert analysis.totals.peak_activation_bytes == f"{100 * buffers}*n"
