"""Dims that are tied to others, sizes that a model cannot run at, and inputs that decide."""

import json

import pytest

import tensorplan
from tensorplan.cli.main import main
from tests import oracle

DECODER = """g (float[1, past, 8] cache, float[1, 1, 8] x, float[1, total, 1] mask) => (y) {
    all = Concat <axis = 1> (cache, x) y = Mul (all, mask) }"""
POSITIONS = """g (float[1, seq, 8] x, float[6400, 8] table) => (y)
    <int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] axes = {0}> {
    s = Shape (x) n = Gather (s, one) r = Range (zero, n, one) u = Unsqueeze (r, axes)
    p = Add (u, two) e = Gather (table, p) y = Add (x, e) }"""
MERGED = """g (float[1, 8] x, bool[1] use_cache_branch) => (y) {
    y = If (use_cache_branch) <then_branch = a () => (p) { p = Relu (x) },
        else_branch = b () => (q) { q = Concat <axis = 1> (x, x) }> }"""


@pytest.mark.parametrize(
    ("pins", "length"),
    [
        ({"dims": {"total": "past+1"}}, "past + 1"),
        ({"dims": {"total": "past + 1", "past": 7}}, 8),
        ({"dims": {"past": "total-1", "total": 8}}, 8),
        ({"dims": {"total": "past+1"}, "shapes": {"cache": (1, 7, 8)}}, 8),
    ],
)
def test_a_dim_follows_those_that_it_is_tied_to(pins, length):
    assert tensorplan.infer(oracle.model(DECODER), **pins)["mask"].shape[1] == length


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({"dims": {"total": "pst+1"}}, "Did you mean 'past'"),
        ({"dims": {"total": "past+1", "past": "total"}}, "tied to itself"),
        ({"dims": {"total": "past+"}}, "a whole number or a formula"),
        ({"dims": {"total": "past-9", "past": 2}}, "comes to -7"),
        ({"dims": {"total": "past+1", "past": 2}, "shapes": {"mask": (1, 9, 1)}}, "both 3 and 9"),
    ],
)
def test_a_tie_that_cannot_hold_is_refused(pins, message):
    with pytest.raises(tensorplan.TensorplanError, match=message):
        tensorplan.infer(oracle.model(DECODER), **pins)


def test_sweeps_and_searches_keep_a_tie(tmp_path, capsys):
    tensorplan.save(oracle.model(DECODER), path := tmp_path / "decoder.onnx")

    def cases(*flags):
        assert main(["analyze", str(path), "--dim", "total=past+1", *flags, "--json"]) == 0
        return json.loads(capsys.readouterr().out)["cases"]

    swept = cases("--dim", "past=0,7")
    assert [case["dims"] for case in swept] == [{"past": 0, "total": 1}, {"past": 7, "total": 8}]
    assert [case["totals"]["ops"] for case in swept] == [8, 64]
    (found,) = cases("--largest", "past", "--max-memory", str(swept[1]["totals"]["memory_bytes"]))
    assert found["dims"] == swept[1]["dims"]


def test_a_search_without_a_budget_fills_the_device():
    device = tensorplan.Device(1, 1, memory_gb=1e-3)
    model, dims = oracle.model(DECODER), {"total": "past+1"}
    (case,) = tensorplan.sweep(model, dims=dims, largest="past", devices=device).cases
    assert 1e6 - 100 < case.totals.memory_bytes <= 1e6


def test_positions_past_the_end_of_a_table_are_refused_as_the_runtime_does():
    source, model = oracle.proto(POSITIONS), oracle.model(POSITIONS)
    (case,) = tensorplan.sweep(model, largest="seq", max_memory_bytes=1e9).cases
    assert (case.dims, case.limited_by) == ({"seq": 6398}, "model")
    assert tensorplan.run(model, dims={"seq": 6398})["y"].shape == (1, 6398, 8)
    with pytest.raises(Exception, match="out of data bounds"):
        oracle.session(source).run(None, oracle.feeds(source, {"x": (1, 6399, 8)}))
    with pytest.raises(tensorplan.TensorplanError, match="position 6400 in a table of 6400"):
        tensorplan.analyze(model, dims={"seq": 6399})


def test_the_input_that_decides_a_branch_is_asked_for_by_name():
    analysis = tensorplan.analyze(oracle.model(MERGED))
    assert analysis.coverage.deciding_inputs == ["use_cache_branch"]
    assert "--value use_cache_branch=true" in " ".join(repr(analysis).split())
    assert "--dim" not in repr(analysis)
    with pytest.raises(tensorplan.TensorplanError, match="use_cache_branch': True"):
        tensorplan.analyze(oracle.model(MERGED), max_memory_bytes=1e9)
