import shlex

import numpy as np
import onnx
import pytest

import tensorplan
from tensorplan.conversion import to_tflite
from tensorplan.errors import UsageError
from tensorplan.formats.onnx import from_proto
from tests import node_cases, oracle
from tests.conversion import judging

RANDOM = np.random.default_rng(0)


def parsed(text, **shapes):
    source = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {text}')
    for name, shape in shapes.items():
        weights = np.float32(RANDOM.normal(0, 0.3, shape))
        source.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return source


@pytest.mark.parametrize("generator", judging.GENERATORS.values())
def test_random_graphs_give_what_onnx_runtime_does(generator):
    outcomes = [judging.judge(*generator(seed)) for seed in range(25)]
    assert outcomes.count("agrees") >= 15


def node_case_outcome(case):
    """Small inputs become constants, as sizes and axes must be."""
    source = node_cases.with_constant_inputs(case, most_elements=8)
    names = (info.name for info in case.model.graph.input)
    given = dict(zip(names, node_cases.arrays(case.data_sets[0][0]), strict=True))
    return judging.judge(source, {info.name: given[info.name] for info in source.graph.input})


def test_onnx_node_cases_agree_or_are_refused():
    outcomes, wrong = [], []
    for case in node_cases.tensor_cases():
        if "expanded" not in case.name:
            try:
                outcomes.append(node_case_outcome(case))
            except Exception as error:
                wrong.append((case.name, repr(error)[:150]))
    assert not wrong
    assert outcomes.count("agrees") > 600


def test_a_convolutional_network_has_its_channels_last_and_no_transpose():
    source = parsed(
        """g (float[1, 3, 8, 8] x) => (float[1, 5] y) {
        a = Conv<pads=[1, 1, 1, 1]>(x, U) b = Relu(a) c = Conv<group=4>(b, D) d = Add(b, c)
        e = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(d) f = Flatten(e) y = MatMul(f, W) }""",
        U=(4, 3, 3, 3),
        D=(4, 1, 1, 1),
        W=(64, 5),
    )
    feeds = oracle.feeds(source, {"x": (1, 3, 8, 8)})
    converted = judging.check(from_proto(source), feeds, judging.results_of(source, feeds))
    assert converted.inputs["x"].permutation == (0, 2, 3, 1)
    assert {"TRANSPOSE", "RELU"}.isdisjoint(judging.ops(converted))


def test_an_op_that_cannot_be_written_is_named_with_a_command_that_cuts_it_off(cli, tmp_path):
    source = parsed(
        """g (float[1, 8] x) => (int64[2, N] y) {
        a = MatMul(x, W) b = Relu(a) [where] y = NonZero(b) }""",
        W=(8, 8),
    )
    onnx.save(source, path := tmp_path / "my model.onnx")
    with pytest.raises(UsageError, match=r"where.*NonZero.*no rule") as refusal:
        to_tflite(tensorplan.load(path))
    _, *command, _ = shlex.split(str(refusal.value).splitlines()[-1])
    assert cli(*command, part := tmp_path / "part.onnx").status == 0
    assert judging.ops(to_tflite(tensorplan.load(part))) == ["FULLY_CONNECTED"]


def test_an_open_dim_is_named():
    with pytest.raises(UsageError, match=r"dims=.*batch"):
        to_tflite(
            from_proto(parsed("g (float[batch, 8] x) => (float[batch, 8] y) { y = Relu(x) }"))
        )


@pytest.mark.parametrize(
    ("text", "x"),
    [
        (
            "(int8[3] x) => (y) <int8 a = {-127}, int8 b = {127}> { y = Clip (x, a, b) }",
            np.int8([-128, 0, 127]),
        ),
        (
            "(uint8[3] x) => (y) <int64[2] to = {2, 3}> { y = Expand (x, to) }",
            np.uint8([0, 7, 255]),
        ),
    ],
)
def test_bytes_keep_their_whole_range(text, x):
    assert judging.judge(parsed(f"g {text}"), {"x": x}) == "agrees"
