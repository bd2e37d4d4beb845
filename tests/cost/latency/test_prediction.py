from pathlib import Path

import pytest

import tensorplan
from tensorplan.cost.catalog import find_device, write_profile
from tests import oracle

SAMPLE = Path(__file__).parents[2] / "samples" / "device-calibrated-v1.toml"


def analyzed(body, size=1024, **options):
    model = oracle.model(f"g (float[{size}] x) => (y) {{ {body} }}")
    return tensorplan.analyze(model, device=SAMPLE, **options)


def ns(milliseconds):
    return pytest.approx(milliseconds * 1e6)


def test_a_profile_of_version_1_opens_whole(tmp_path):
    write_profile(find_device(SAMPLE), tmp_path / "copy.toml")
    assert (tmp_path / "copy.toml").read_text() == SAMPLE.read_text().replace(
        "version = 1", "version = 4"
    )


@pytest.mark.parametrize(("size", "ns_a_byte"), [(1024, 1), (2048, 2), (4096, 3), (8192, 3)])
def test_a_rate_follows_its_curve_in_the_logarithm_of_the_size(size, ns_a_byte):
    totals = analyzed("y = Tanh (x)", size).totals
    assert ns(totals.latency_ms) == 1000 + 100 + 8 * size * ns_a_byte
    assert totals.latency_low_ms < totals.latency_ms < totals.latency_high_ms


def test_fused_nodes_share_one_kernel_unless_another_reads_between_them():
    fused = analyzed("a = Tanh (x) y = Neg (a)")
    assert ns(fused.totals.latency_ms) == 1000 + 100 + 8192
    assert all(node.latency_ms > 0 for node in fused.nodes)
    apart = analyzed("a = Tanh (x) b = Neg (a) y = Add (a, b)")
    assert apart.coverage.uncalibrated_kernels == ["arithmetic", "neg"]


def test_a_size_far_from_what_was_timed_is_flagged_and_widens_the_range():
    near, far = (analyzed("y = Tanh (x)", size) for size in (1024, 1 << 20))
    assert [result.nodes[0].uncalibrated for result in (near, far)] == [False, True]
    widths = [result.totals.latency_high_ms / result.totals.latency_ms for result in (near, far)]
    assert widths[1] > 2 > widths[0]
    assert "outside what was calibrated" in str(far)


def test_a_term_that_the_profile_lacks_is_flagged_and_takes_time(tmp_path):
    (path := tmp_path / "lacking.toml").write_text(SAMPLE.read_text().replace("calls = 100.0", ""))
    analysis = tensorplan.analyze(
        oracle.model("g (float[1024] x) => (y) { y = Tanh (x) }"), device=path
    )
    assert analysis.coverage.uncalibrated_kernels == ["tanh"]
    assert ns(analysis.totals.latency_ms) == 1000 + 1000 + 8192  # a call as long as the others


def test_open_dims_give_no_time_and_a_sweep_gives_those_of_analyze():
    model = oracle.model("g (float[n] x) => (y) { y = Tanh (x) }")
    assert tensorplan.analyze(model, device=SAMPLE).totals.latency_ms is None
    cases = tensorplan.sweep(model, devices=[SAMPLE], dims={"n": [1024, 4096]}).to_dict()["cases"]
    expected = [analyzed("y = Tanh (x)", size).totals.latency_ms for size in (1024, 4096)]
    assert [case["totals"]["latency_ms"] for case in cases] == expected


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("neg:float", "neg:flaot", "Did you mean 'float'"),
        ("tanh neg:float", "tanh", "2 to 16 steps"),
        ("8192 = 1.0", "99999 = 1.0", "rising sizes"),
        ("error = 0.05", "error = 50", "a share"),
        ("calls = 100.0", "calls = -1", "calls"),
        ("threads = 2", "thread = 2", "Did you mean 'threads'"),
    ],
)
def test_a_wrong_calibration_names_the_cause(old, new, cause, tmp_path):
    (tmp_path / "d.toml").write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(tensorplan.TensorplanError, match=f"d.toml.*{cause}"):
        find_device(tmp_path / "d.toml")
