import csv

import onnx
import pytest

import tensorplan
from tests import oracle

DENSE = """g (float[batch, 8] x, float[8, {width}] w) => (y) {{
    [dense] a = MatMul (x, w) [act] y = Relu (a) }}"""


@pytest.fixture
def saved(tmp_path):
    def save(text, name="m.onnx"):
        onnx.save(oracle.proto(text), tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture
def path(saved):
    return saved(DENSE.format(width=4))


def test_a_sweep_equals_one_analysis_for_each_case(cli, path):
    flags = "--dim", "batch=1,8,32", "--device", "t4", "--device", "h100"
    cases = cli("analyze", path, *flags, "--json").json["cases"]
    assert len(cases) == 6
    for case in cases:
        alone = tensorplan.analyze(path, dims=case["dims"], device=case["device"]["name"])
        assert case["totals"] == alone.to_dict()["totals"]
    assert cli("analyze", path, *flags).out.splitlines()[2].split()[-2:] == ["t4", "h100"]


@pytest.mark.parametrize("budget", [{"max_memory_bytes": 9000}, {"max_latency_ms": 0.002}])
def test_the_largest_size_is_the_one_that_brute_force_finds(path, budget):
    model, device = tensorplan.load(path), tensorplan.Device(10, 10)
    fitting = [
        size
        for size in range(1, 300)
        if not tensorplan.analyze(model, dims={"batch": size}, device=device, **budget).over_budget
    ]
    (case,) = tensorplan.sweep(model, largest="batch", devices=[device], **budget).cases
    assert 1 < case.dims["batch"] == max(fitting) < 299


@pytest.mark.parametrize(
    ("text", "expected", "limited_by"),
    [
        (
            """g (float[n] x, float[57] table) => (y) <int64[1] zero = {0}> {
                n = Shape (x) positions = Slice (table, zero, n) y = Add (x, positions) }""",
            57,
            "model",
        ),
        (
            "g (float[n] x) => (y) <int64[2] rows = {-1, 32}> { y = Reshape (x, rows) }",
            224,
            "memory",
        ),
    ],
)
def test_the_largest_size_is_one_at_which_the_model_runs(text, expected, limited_by):
    (case,) = tensorplan.sweep(oracle.model(text), largest="n", max_memory_bytes=1000).cases
    assert (case.dims["n"], case.limited_by) == (expected, limited_by)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--dim batch=2 --max-memory 256", 0, ""),
        ("--dim batch=2 --max-memory 255B", 1, "over the budget"),
        ("--dim batch=1,100 --max-memory 1KiB", 1, "batch=100 needs"),
        ("--dim batch=2 --max-latency-ms 1", 0, ""),
        ("--dim batch=9999999 --max-latency-ms 0.001", 1, "over the budget of 1 us"),
        ("--largest batch --max-memory 10", 1, "over the budget"),
        ("--max-latency-ms 1", 2, "--dim batch=N"),
        ("--largest batch", 2, "needs a budget"),
        ("--largest btach --max-memory 1MB", 2, "Did you mean 'batch'"),
        ("--dim batch=2 --max-memory lots", 2, "500MB"),
        ("--dim batch=2 --max-latency-ms nan", 2, "above zero"),
    ],
)
def test_budgets_set_the_exit_status(cli, path, flags, status, message):
    result = cli("analyze", path, *flags.split())
    assert result.status == status
    assert message in result.err


def test_a_budget_does_not_pass_on_unknown_shapes(cli, saved):
    path = saved("g (float[2] x) => (y) { a = local.Mystery (x) y = Relu (a) }")
    assert cli("analyze", path, "--max-memory", "1GB").status == 2


def test_diff_shows_what_changed(cli, saved, path):
    wider = saved(DENSE.format(width=8).replace("Relu", "Tanh"), "wider.onnx")
    document = cli("diff", path, wider, "--json").json
    assert document["change"]["macs"] == "32*batch"
    assert [entry["name"] for entry in document["interface"]] == ["w", "y"]
    result = cli("diff", path, wider, "--dim", "batch=2", "--max-memory", "250")
    assert "+100.0%" in result.out
    assert "Tanh" in result.out
    assert result.status == 1


def test_diff_does_not_show_a_small_change_as_zero(cli, saved):
    a, b = (saved(DENSE.format(width=width), f"{width}.onnx") for width in (10_000, 10_001))
    out = cli("diff", a, b, "--dim", "batch=1").out
    assert "<0.1%" in out
    assert "0.0%" not in out


def test_diff_takes_a_dim_that_only_one_model_has(cli, saved, path):
    other = saved(DENSE.format(width=4).replace("batch", "n"), "other.onnx")
    flags = "--dim", "batch=2", "--dim", "n=2", "--json"
    assert cli("diff", path, other, *flags).json["change"]["macs"] == 0
    assert "Choices: batch, n" in cli("diff", path, other, "--dim", "m=2").err


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ('a,"b"\n=c', r'a,"b"\n=c'),
        ("\u5c42", "\u5c42"),
    ],
)
def test_a_name_stays_text_in_csv(cli, path, name, cell):
    source = onnx.load(path)
    source.graph.node[0].name = name
    onnx.save(source, path)
    cli("analyze", path, "--dim", "batch=2", "--csv", path.with_suffix(".csv"))
    with path.with_suffix(".csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [(row["name"], row["macs"]) for row in csv.DictReader(file)]
    assert rows == [(cell, "64"), ("act", "0")]


def test_a_report_never_replaces_the_model(cli, path):
    before = path.read_bytes()
    assert cli("analyze", path, "--html", path).status == 2
    assert path.read_bytes() == before
