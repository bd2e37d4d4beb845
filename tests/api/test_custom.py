import pytest

import tensorplan
from tensorplan import TensorplanError, TensorType
from tests import oracle


def test_registered_rules_give_shapes_and_work():
    def shapes(inputs, attributes):
        rows, columns = inputs[0].shape
        return [TensorType(inputs[0].dtype, [rows * attributes["times"], columns])]

    def macs(inputs, outputs, attributes):
        return outputs[0].shape[0] * 7

    model = oracle.model(
        "g (float[n, 3] x) => (y) { a = local.Repeat <times = 4> (x) y = Relu (a) }"
    )
    tensorplan.register_op("Repeat", domain="local", shapes=shapes, macs=macs)
    assert tensorplan.infer(model)["y"] == TensorType("float32", ["4*n", 3])
    assert tensorplan.analyze(model).totals.macs == "28*n"


def test_a_mistake_in_a_registered_rule_is_not_blamed_on_the_model():
    tensorplan.register_op("Slip", domain="local", shapes=lambda inputs, given: given["nope"])
    with pytest.raises(TensorplanError, match=r"the shapes rule of Slip failed: KeyError"):
        tensorplan.infer(oracle.model("g (float[3] x) => (y) { y = local.Slip (x) }"))


def test_one_type_and_a_float_count_will_do():
    tensorplan.register_op("Half", domain="local", shapes=lambda x, _: x[0], ops=lambda *_: 1.5 * 4)
    model = oracle.model("g (float[4] x) => (y) { y = local.Half (x) }")
    assert tensorplan.analyze(model).totals.ops == 6


def test_a_rewrite_may_not_build_on_what_it_replaces():
    circular = tensorplan.rule("relu")(lambda node: node.build("Neg", node.outputs[0]))
    model = oracle.model("g (float[4] x) => (y) { y = Relu (x) }")
    with pytest.raises(TensorplanError, match="builds on the output that it replaces"):
        tensorplan.optimize(model, add=circular, verify=False)
