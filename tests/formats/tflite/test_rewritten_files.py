"""What a rewritten file promises its runtime and its callers."""

import numpy as np
import pytest

import tensorplan
from tests.formats.tflite import oracle
from tests.formats.tflite.oracle import File, Operator, Tensor, options


def optimized(file, tmp_path, **keywords):
    file.save(source := tmp_path / "in.tflite")
    tensorplan.optimize(source, **keywords).save(target := tmp_path / "out.tflite")
    return source, target


def views(**fields):
    x, flat = Tensor((1, 1, 1, 4), name="x", fields=fields), Tensor((1, 4))
    squeeze = Operator("SQUEEZE", [x], [flat], options("Squeeze", squeezeDims=[1, 2]))
    y = Tensor((1, 2, 2), name="y", fields={"shapeSignature": [-1, 2, 2]} if fields else {})
    return File().subgraph([squeeze, Operator("RESHAPE", [flat, [-1, 2, 2]], [y])])


def test_a_model_that_could_be_resized_still_can(tmp_path):
    source, target = optimized(views(), tmp_path, verify=False)
    feeds = {"x": np.arange(12, dtype=np.float32).reshape(3, 1, 1, 4)}
    expected, found = (tensorplan.run(path, feeds)["y"] for path in (source, target))
    np.testing.assert_array_equal(found, expected, strict=True)
    (graph,) = oracle.unpacked(target).subgraphs
    assert len(graph.operators) == 1
    assert all(tensor.shapeSignature is None for tensor in graph.tensors)


def test_a_pinned_dim_is_open_no_more(tmp_path):
    _, target = optimized(views(shapeSignature=[-1, 1, 1, 4]), tmp_path, dims={"batch": 3})
    (graph,) = oracle.unpacked(target).subgraphs
    assert [graph.tensors[i].shape[0] for i in (*graph.inputs, *graph.outputs)] == [3, 3]
    assert all(tensor.shapeSignature is None for tensor in graph.tensors)


def test_tensors_without_names_get_none(tmp_path):
    file = views()
    for tensor in file.root.subgraphs[0].tensors:
        tensor.name = None
    (graph,) = oracle.unpacked(optimized(file, tmp_path)[1]).subgraphs
    assert not any(graph.tensors[index].name for index in (*graph.inputs, *graph.outputs))


def test_a_scalar_string_reaches_the_interpreter(tmp_path):
    text = Tensor((), "string", name="x")
    file = File().subgraph([Operator("RESHAPE", [text, [1]], [Tensor((1,), "string", name="y")])])
    file.save(path := tmp_path / "m.tflite")
    assert tensorplan.run(path, {"x": np.array("héllo")})["y"].tolist() == ["héllo".encode()]


def test_a_fused_op_raises_the_runtime_that_the_file_asks_for(tmp_path):
    x, shifted, clipped, product = (Tensor((2, 3)) for _ in range(4))
    file = File().subgraph(
        [
            Operator("ADD", [x, 3.0], [shifted], options("Add")),
            Operator("RELU6", [shifted], [clipped]),
            Operator("MUL", [x, clipped], [product], options("Mul")),
            Operator("DIV", [product, 6.0], [Tensor((2, 3))], options("Div")),
        ]
    )
    file.metadata("min_runtime_version", b"1.6.0".ljust(16, b"\0"))
    assert needs(optimized(file, tmp_path, only="fuse-hard-swish")[1]) == ([1], "1.15.0")


def needs(path):
    root = oracle.unpacked(path)
    (entry,) = (entry for entry in root.metadata if entry.name == b"min_runtime_version")
    runtime = bytes(root.buffers[entry.buffer].data).rstrip(b"\0").decode()
    return [code.version for code in root.operatorCodes], runtime


FILTER = np.ones((3, 3, 4, 1), np.float32)
CONVERTED = {
    "transpose": ([(2, 3, 4)], lambda tf, x: tf.transpose(x, [2, 0, 1])),
    "transpose of 5 axes": ([(2, 3, 4, 5, 6)], lambda tf, x: tf.transpose(x, [4, 2, 0, 3, 1])),
    "pad of 5 axes": ([(2, 3, 4, 5, 6)], lambda tf, x: tf.pad(x, [[1, 1]] * 5)),
    "sub of 5 axes": ([(2, 3, 4, 5, 6), (3, 1, 5, 1)], lambda tf, a, b: a - b),
    "div of 5 axes": ([(2, 3, 4, 5, 6), (3, 1, 5, 1)], lambda tf, a, b: a / b),
    "max of 5 axes": ([(2, 3, 4, 5, 6), (3, 1, 5, 1)], lambda tf, a, b: tf.maximum(a, b)),
    "dilated depthwise": (
        [(1, 9, 9, 4)],
        lambda tf, x: tf.nn.depthwise_conv2d(x, FILTER, [1] * 4, "SAME", dilations=[2, 2]),
    ),
    "grouped conv": (
        [(1, 9, 9, 4)],
        lambda tf, x: tf.nn.conv2d(x, np.ones((3, 3, 2, 6), np.float32), 1, "SAME"),
    ),
    "dense over 3 axes": (
        [(2, 3, 4)],
        lambda tf, x: x @ np.ones((4, 5), np.float32) + np.ones(5, "f"),
    ),
    "batched product": ([(2, 3, 4), (2, 4, 5)], lambda tf, a, b: a @ b),
    "gelu": ([(2, 3)], lambda tf, x: tf.nn.gelu(x)),
    "sum": ([(2, 3)], lambda tf, x: tf.reduce_sum(x, 1)),
    "square root": ([(2, 3)], lambda tf, x: tf.sqrt(x)),
}


@pytest.mark.parametrize("name", CONVERTED)
def test_new_nodes_get_the_versions_that_the_converter_gives(name, tmp_path):
    tf = pytest.importorskip("tensorflow")
    shapes, function = CONVERTED[name]
    traced = tf.function(lambda *xs: function(tf, *xs), autograph=False)
    concrete = traced.get_concrete_function(*map(tf.TensorSpec, shapes))
    source, target = tmp_path / "in.tflite", tmp_path / "out.tflite"
    source.write_bytes(
        tf.lite.TFLiteConverter.from_concrete_functions([concrete], traced).convert()
    )
    model = tensorplan.load(source)
    for node in model.graph.nodes:
        node.source = None
    (entry,) = (e for e in model.source.root.metadata if e.name == b"min_runtime_version")
    entry.buffer = 0
    tensorplan.save(model, target)
    assert needs(target) == needs(source)
