"""Whether generated code agrees with ONNX Runtime on a random graph, wherever it takes the graph.

For a long run: `python -m tests.codegen.judging traps|networks|ops|cuts FIRST_SEED COUNT [CPU]`.
"""

import sys
import warnings
from collections import Counter

import numpy as np

import tensorplan
from tensorplan.codegen.executable import CompiledModel, OtherInputs
from tensorplan.codegen.expressions import Unsupported
from tensorplan.codegen.frontend import refusals
from tensorplan.codegen.isa import processor
from tensorplan.engines.base import RunError
from tensorplan.engines.handover import SplitModel
from tensorplan.errors import ShapeError
from tensorplan.formats.scratch import written
from tests import oracle
from tests.codegen.networks import Network
from tests.codegen.single_ops import SingleOp
from tests.differential.graphs import random_feeds, random_model

ISA = processor().isa


def trap(seed):
    model = random_model(seed)
    return model, list(random_feeds(model, seed))


def network(seed):
    made = Network(seed)
    return made.model(), [made.feeds() for _ in range(3)]


def single_op(seed):
    made = SingleOp(seed)
    return made.model(), [made.arrays]


def real_runs(model, feeds):
    """The inputs at which the model runs, each with its outputs."""
    session = None
    for each in feeds:
        try:
            session = session or oracle.session(model)
            yield each, session.run(None, each)
        except Exception:  # ONNX Runtime's errors have no common base
            continue


def assert_close(found, expected, tolerance=2e-5, *, is_rounded=False):
    """With `is_rounded`, bytes may be a step off."""
    for array, wanted in zip(found, expected, strict=True):
        peak = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        gap = tolerance * (1 + peak) if wanted.dtype.kind == "f" else 0
        if is_rounded and wanted.dtype == array.dtype and wanted.itemsize == 1:
            array, wanted, gap = np.int32(array), np.int32(wanted), 1
        np.testing.assert_allclose(array, wanted, 0, gap, strict=True)


def judge(model, feeds, tolerance=2e-5, **options):
    """What came of it, as counts. A disagreement raises."""
    if not (runs := list(real_runs(model, feeds))):
        return Counter(["never runs"])
    try:
        compiled = CompiledModel(tensorplan.load(model), **options)
    except (Unsupported, ShapeError):
        return Counter(["not taken"])
    tally = Counter(["taken"])
    for each, expected in runs:
        try:
            found = compiled(each)
        except OtherInputs:
            tally["runs handed on"] += 1
            continue
        outputs = [found[y.name] for y in model.graph.output]
        is_rounded = model.graph.node[-1].op_type.startswith(("QLinear", "QGemm"))
        assert_close(outputs, expected, tolerance, is_rounded=is_rounded)
        tally["runs compared"] += 1
    return tally


def handed_over(model, feeds, **_):
    """As `judge`, for a graph that cannot be compiled whole."""
    if not ((runs := list(real_runs(model, feeds))) and refusals(tensorplan.load(model), ISA)):
        return Counter(["left out"])
    with written(loaded := tensorplan.load(model)) as path:
        split = SplitModel(loaded, path, 1, CompiledModel)
        tally = Counter(["cut" if split.piece_ns[1:] else "in one piece"])
        for each, expected in runs:
            try:
                found = split(each)
            except (OtherInputs, RunError) as refusal:
                tally[f"runs handed on, by {type(refusal).__name__}"] += 1
                continue
            assert_close([found[y.name] for y in model.graph.output], expected)
            tally["runs compared"] += 1
    return tally


KINDS = {
    "traps": (judge, trap),
    "networks": (judge, network),
    "ops": (judge, single_op),
    "cuts": (handed_over, trap),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    kind, first, count, cpu = [*sys.argv[1:], None][:4]
    tally = Counter()
    for seed in range(int(first), int(first) + int(count)):
        try:
            test, make = KINDS[kind]
            tally += test(*make(seed), cpu=cpu)
        except Exception as error:
            tally["wrong"] += 1
            print(seed, type(error).__name__, " ".join(str(error).split())[:240], flush=True)
    print(dict(tally))
