"""Results are frozen records that pickle, load into pandas, and hold formulas to evaluate."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest

import tensorplan
from tensorplan.formats.onnx.sample import sample_model
from tests import oracle

SIZED = {"dims": {"batch": 2}}
MAKERS = {
    "shapes": lambda m: tensorplan.infer(m),
    "analysis": lambda m: tensorplan.analyze(m),
    "measured": lambda m: tensorplan.analyze(m, measure=True, **SIZED),
    "sweep": lambda m: tensorplan.sweep(m, dims={"batch": [1, 2]}),
    "diff": lambda m: tensorplan.diff(m, m),
    "optimization": lambda m: tensorplan.optimize(m),
    "partition": lambda m: tensorplan.partition(m, "nnapi", **SIZED),
    "run": lambda m: tensorplan.run(m, **SIZED),
}
CROPPED = """g (float[n, 3, h, 8] x, float[m, 3, k, 8] z, float[4, 3, 3, 3] w) => (y, t) {
    y = Conv <strides = [2, 2]> (x, w) s = NonZero (z) t = ReduceMax (s) }"""


def copied(item):
    return pickle.loads(pickle.dumps(item))


@pytest.mark.parametrize("kind", MAKERS)
def test_a_result_is_frozen_and_pickles_whole(kind):
    result = MAKERS[kind](sample_model())
    copy = copied(result)
    assert (type(copy), copy.to_dict(), repr(copy)) == (
        type(result),
        result.to_dict(),
        repr(result),
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.anything = 1


def test_a_pickled_optimization_still_runs():
    optimized = tensorplan.optimize(sample_model())
    first, second = (tensorplan.run(o.model, **SIZED) for o in (optimized, copied(optimized)))
    np.testing.assert_array_equal(*(next(iter(run.values())) for run in (first, second)))


def test_a_pickled_plan_says_that_it_cannot_write_pieces(tmp_path):
    with pytest.raises(tensorplan.TensorplanError, match="make it again"):
        copied(MAKERS["partition"](sample_model())).save(tmp_path / "plan")


def test_records_load_into_pandas():
    analysis = tensorplan.analyze(sample_model(), **SIZED)
    frame = pd.DataFrame(analysis.nodes)
    assert frame["macs"].sum() == analysis.totals.macs
    assert list(frame) == list(analysis.to_dict()["nodes"][0])
    assert isinstance(analysis.nodes[0], tensorplan.NodeFigures)


def test_a_formula_gives_what_analysis_at_those_sizes_does():
    model = oracle.model(CROPPED)
    totals = copied(tensorplan.analyze(model).totals)
    sizes = dict.fromkeys(totals.bytes.symbols, 7) | {"n": 2, "h": 10, "m": 1}
    expected = tensorplan.analyze(model, dims=sizes).totals
    for name in ("macs", "ops", "bytes", "memory_bytes"):
        assert getattr(totals, name).evaluate(sizes) == getattr(expected, name)
    assert tensorplan.infer(model)["y"].shape[2].evaluate(h=10) == 4


@pytest.mark.parametrize(("sizes", "message"), [({}, "needs a size for"), ({"batch": 0}, "1 or")])
def test_a_formula_refuses_sizes_that_it_does_not_hold_at(sizes, message):
    with pytest.raises(tensorplan.TensorplanError, match=message):
        tensorplan.analyze(sample_model()).totals.macs.evaluate(sizes)


@pytest.mark.parametrize(
    "call",
    [
        lambda m: tensorplan.analyze(m, max_latency_ms=1),
        lambda m: tensorplan.analyze(m, measure=True),
        lambda m: tensorplan.sweep(m, largest="batch"),
    ],
)
def test_errors_name_arguments_and_no_flags(call):
    with pytest.raises(tensorplan.TensorplanError, match=r"dims|max_latency_ms") as caught:
        call(sample_model())
    assert "--" not in str(caught.value)
