"""TFLite's integer kernels, from hand-made plans, in the real runtimes."""

import numpy as np
import pytest

import tensorplan
from tensorplan.arena.micro.kernels import lack
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.sessions import opened
from tensorplan.ir import DType
from tensorplan.quantization.integers.plan import Grid, IntegerNode
from tensorplan.quantization.integers.tflite import INTEGER_OPS, PRODUCTS, TfliteKernels
from tensorplan.quantization.integers.tflite_encoder import declared_facts
from tensorplan.quantization.integers.tflite_expansions import EXPANSIONS
from tensorplan.quantization.integers.tflite_simulation import with_float_products
from tensorplan.targets.micro_kernels import MicroKernels
from tests.formats.tflite import oracle
from tests.formats.tflite.oracle import File, Operator, Tensor, options, weights
from tests.quantization.tflite_plans import OPS, distance, one_op, plain_plan

INT8, INT16 = DType.INT8, DType.INT16
CASES = sorted(name for name in OPS if name.split()[0] in {*INTEGER_OPS, *EXPANSIONS})
COARSE = {*PRODUCTS, "RESIZE_BILINEAR", "RSQRT"}  # by int8 weights, 10-bit shares and a table


def written(name, kernels, folder):
    """For each type that the kernels take: the file, its inputs, its outputs and their leeway."""
    model, feeds, tensors = one_op(name, folder)
    (node,) = model.graph.nodes
    for dtype in (INT8, INT16):
        if not kernels.refusal(node, declared_facts(model.graph), dtype):
            plan = plain_plan(model, kernels, tensors, [dtype])
            tensorplan.save(kernels.encoded(model, plan), path := folder / f"{dtype}.tflite")
            leeway = 0.025 if dtype is INT8 else 0.01 if node.op in COARSE else 5e-4
            yield path, feeds, [tensors[y.name] for y in model.graph.outputs], leeway


def test_every_op_has_a_case():
    assert {name.split()[0] for name in CASES} == {*INTEGER_OPS, *EXPANSIONS}


@pytest.mark.parametrize("name", sorted(set(CASES) - {"CAST"}))
def test_litert_computes_each_op_that_is_not_refused(name, tmp_path):
    files = list(written(name, TfliteKernels(INT16), tmp_path))
    assert files
    for path, feeds, expected, leeway in files:
        for optimize in (False, True):
            found = oracle.run(path, feeds, optimize=optimize).values()
            assert max(map(distance, found, expected)) < leeway


@pytest.mark.parametrize("name", CASES)
def test_tflite_micro_computes_each_op_that_is_not_refused(name, tmp_path):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    files = list(written(name, MicroKernels(), tmp_path))
    assert files or name in ("EXP", "LOG", "SELECT", "TILE", "TOPK_V2")
    for path, feeds, expected, leeway in files:
        assert not any(map(lack, tensorplan.load(path).graph.nodes))
        micro = runtime.Interpreter.from_file(str(path), arena_size=2**17)
        for index, array in enumerate(feeds.values()):
            micro.set_input(array, index)
        micro.invoke()
        for found in (
            map(micro.get_output, range(len(expected))),
            oracle.run(path, feeds).values(),
        ):
            assert max(map(distance, found, expected)) < leeway


@pytest.mark.parametrize("name", ["GELU", "HARD_SWISH", "PRELU", "RESIZE_BILINEAR twice"])
def test_ops_that_tflite_micro_lacks_on_int16_are_written_as_others(name, tmp_path):
    assert len(list(written(name, MicroKernels(), tmp_path))) == 2


@pytest.fixture
def branches(tmp_path):
    """A convolution that is an output itself, and is added to its own input."""
    x, y, z, w = (Tensor((1, 6, 6, 4), name=name) for name in "xyzw")
    window = options("Conv2D", strideH=1, strideW=1, fusedActivationFunction=1)
    operators = [
        Operator("CONV_2D", [x, weights(4, 3, 3, 4), weights(4)], [y], window),
        Operator("ADD", [x, y], [z], options("Add")),
        Operator("MUL", [z, weights(4)], [w], options("Mul")),
    ]
    path = File().subgraph(operators, outputs=[w, y], signature="run").save(tmp_path / "f.tflite")
    feeds = oracle.feeds_for(path)
    return tensorplan.load(path), feeds, feeds | oracle.all_tensors(path, feeds)


@pytest.mark.parametrize("second", [INT8, INT16, None])
@pytest.mark.parametrize("first", [INT8, INT16, None])
def test_tensors_are_converted_between_any_two_precisions(branches, first, second, tmp_path):
    (model, feeds, tensors), kernels = branches, TfliteKernels(INT16)
    encoded = kernels.encoded(model, plain_plan(model, kernels, tensors, [first, second, INT8]))
    tensorplan.save(encoded, path := tmp_path / "q.tflite")
    runner = oracle.Interpreter(str(path)).get_signature_runner("run")
    found = runner(inputs0=feeds["x"])
    assert distance(found["outputs0"], tensors["w"]) < 0.03
    assert distance(found["outputs1"], tensors["y"]) < 0.03
    roundings = [n for n in encoded.graph.nodes if n.op == "QUANTIZE" and n.inputs[0].name == "x"]
    assert len(roundings) == bool(first or second)


@pytest.mark.parametrize("name", sorted(PRODUCTS))
def test_float_products_stand_in_for_those_of_int16(name, tmp_path):
    *_, (path, feeds, _, _) = written(name, TfliteKernels(INT16), tmp_path)
    with opened(with_float_products(tensorplan.load(path)), EngineConfig("litert")) as session:
        (found,), (exact,) = session(feeds).values(), oracle.run(path, feeds).values()
    assert distance(found, exact) < 2**-13


@pytest.mark.parametrize("dtype", [INT8, INT16])
def test_a_difference_of_nearly_nothing_does_not_abort(dtype, tmp_path):
    (model, feeds, _), kernels = one_op("SUB", tmp_path), TfliteKernels(INT16)
    (node,), terms = model.graph.nodes, Grid.of(dtype, 0.25, 0)
    planned = kernels.adjusted(node, IntegerNode([terms, terms], [Grid.of(dtype, 2**-30, 0)]))
    tensorplan.save(kernels.encoded(model, {node: planned}), path := tmp_path / "q.tflite")
    same = dict.fromkeys(feeds, next(iter(feeds.values())))
    assert not np.any([*oracle.run(path, same).values()])


def test_a_mean_that_would_overflow_is_refused(tmp_path):
    mean = Operator(
        "MEAN", [Tensor((1, 300, 300, 1)), [1, 2]], [Tensor((1, 1))], options("Reducer")
    )
    graph = tensorplan.load(File().subgraph([mean]).save(tmp_path / "m.tflite")).graph
    wide, narrow = (
        MicroKernels().refusal(graph.nodes[0], declared_facts(graph), t) for t in (INT16, INT8)
    )
    assert "overflow" in wide
    assert narrow is None
