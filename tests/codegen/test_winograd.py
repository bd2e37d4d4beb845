import numpy as np
import pytest
from onnx import numpy_helper

import tensorplan
from tensorplan.codegen.executable import CompiledModel
from tests import oracle
from tests.codegen.judging import assert_close
from tests.codegen.test_random_graphs import LEVELS


def convolution(depth, columns, pads):
    model = oracle.proto(f"""g (float[n, {depth}, h, w] x) => (y) {{
        sums = Conv <pads = {pads}> (x, weights, biases)
        y = Relu (sums)
    }}""")
    random = np.random.default_rng(0)
    for name, shape in ("weights", (columns, depth, 3, 3)), ("biases", (columns,)):
        model.graph.initializer.append(
            numpy_helper.from_array(random.random(shape, "f") - 0.5, name)
        )
    return model


@pytest.mark.parametrize("cpu", [None, *LEVELS[-1:]])
@pytest.mark.parametrize(
    ("depth", "columns", "pads", "threads"), [(27, 37, [0, 1, 2, 0], 1), (64, 80, [1] * 4, 3)]
)
def test_it_agrees_with_onnx_runtime_at_odd_sizes(depth, columns, pads, threads, cpu):
    model = convolution(depth, columns, pads)
    compiled = CompiledModel(tensorplan.load(model), threads, cpu=cpu)
    for batch, *sizes in [(1, 1, 2), (2, 8, 7), (1, 33, 20), (3, 5, 41)]:
        feeds = {"x": np.random.default_rng(1).random((batch, depth, *sizes), "f")}
        assert_close(compiled(feeds).values(), oracle.session(model).run(None, feeds), 3e-6)
    assert "Winograd" in [step.kind for step, _ in compiled.profile(feeds, 1)]


def test_nan_reaches_only_the_windows_that_hold_it():
    model, x = convolution(32, 32, [1] * 4), np.ones((1, 32, 12, 12), "f")
    x[0, 3, 4, 7] = np.nan
    is_nan = np.isnan(CompiledModel(tensorplan.load(model))({"x": x})["y"])
    assert is_nan[..., 3:6, 6:9].all()
    assert is_nan.sum() == 32 * 9
