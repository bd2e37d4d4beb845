"""The arena that is stated, against the real TFLite Micro interpreter."""

import numpy as np
import pytest

import tensorplan
from tensorplan.arena.micro.kernels import KERNELS, lack
from tests.arena import micro
from tests.arena.random_models import Network, random_model
from tests.arena.single_ops import DTYPES, quantized, saved, single_ops
from tests.formats.tflite.oracle import File, Operator, Tensor, constant, options, unpacked, weights

WITH_SUBGRAPHS = "ASSIGN_VARIABLE CALL_ONCE IF READ_VARIABLE VAR_HANDLE WHILE"


def stated(path, **settings):
    return tensorplan.memory(path, pointer_bits=64, **settings)


def assert_exact(path):
    memory, real = stated(path), micro.allocations(path)
    assert memory.activation_bytes == real["head"], path
    assert 0 <= memory.persistent_bytes - real["tail"] < 16, path
    assert micro.outputs(path, memory.arena_bytes) == micro.outputs(path), path
    return memory


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_kernel_to_the_byte(dtype, tmp_path):
    for name, operator in single_ops(dtype).items():
        path = saved(operator, tmp_path / f"{name}.tflite")
        if not lack(tensorplan.load(path).graph.nodes[0]):
            assert_exact(path)


def test_the_kernels_that_int8_lacks_are_those_that_fail(tmp_path):
    paths = (saved(op, tmp_path / f"{name}.tflite") for name, op in single_ops("int8").items())
    lacking = [path for path in paths if lack(tensorplan.load(path).graph.nodes[0])]
    assert len(lacking) > 10
    running = [path.stem for path in lacking if micro.runs(path)]
    assert running == ["LOGICAL_AND", "LOGICAL_OR"]  # which read any bytes as bools


def test_every_builtin_kernel_has_a_case():
    counted = {op for op, kernel in KERNELS.items() if kernel.is_counted and op.isupper()}
    tried = {operator.op for operator in single_ops("int8").values()}
    assert counted == tried | set(WITH_SUBGRAPHS.split())


@pytest.mark.parametrize("seed", range(25))
def test_random_models_fit_the_arena_and_not_3_percent_less(seed, tmp_path):
    path = random_model(seed, tmp_path / "model.tflite")
    assert not micro.runs(path, int(assert_exact(path).arena_bytes / 1.03))


def test_int4_weights_are_unpacked_into_scratch(tmp_path):
    x, y = Tensor((1, 64), "int8", scale=0.1), Tensor((1, 32), "int8", scale=0.1)
    packed = Tensor((32, 64), "int4", data=bytes(range(256)) * 4, fields=quantized(0.01))
    dense = Operator("FULLY_CONNECTED", [x, packed, None], [y], options("FullyConnected"))
    assert assert_exact(saved(dense, tmp_path / "model.tflite")).to_dict()["scratch_bytes"] == 2048


def test_tensors_that_nothing_uses_take_memory_until_the_model_is_written(tmp_path):
    file = File().subgraph([Operator("ABS", [Tensor((64,))], [Tensor((64,))])])
    file.root.subgraphs[0].tensors += [file._tensor(Tensor((500,)), name) for name in "ab"]
    path = file.save(tmp_path / "model.tflite")
    assert assert_exact(path).activation_bytes == 4000
    assert stated(path, output=tmp_path / "small.tflite").activation_bytes == 256


def chain(x, *ops):
    made = [x, *(Tensor(x.shape) for _ in ops)]
    return [Operator(op, [a], [b]) for op, a, b in zip(ops, made, made[1:], strict=False)]


def branching():
    x, y, flag = Tensor((4, 64)), Tensor((4, 64)), constant([True])
    choice = options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    file = File().subgraph([Operator("IF", [flag, x], [y], choice), *chain(y, "SIN")])
    return file.subgraph(chain(Tensor((4, 64)), "SIN", "ABS")).subgraph(
        chain(Tensor((4, 64)), "COS")
    )


def looping():
    def carried():
        return [Tensor((1,), "int32"), Tensor((4, 64))]

    start, test, body, following = carried(), carried(), carried(), Tensor((1,), "int32")
    loop = options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    steps = chain(body[1], "SIN", "ABS")
    count = Operator("ADD", [body[0], [1]], [following], options("Add"))
    file = File().subgraph([Operator("WHILE", start, carried(), loop)])
    file.subgraph([Operator("LESS", [test[0], [5]], [Tensor((1,), "bool")])], test)
    return file.subgraph([count, *steps], body, [following, *steps[-1].outputs])


def streaming():
    def handle():
        return Operator(
            "VAR_HANDLE", [], [Tensor((), "resource")], options("VarHandle", sharedName="s")
        )

    x, old, new, own, first = Tensor((4, 64)), Tensor((4, 64)), Tensor((4, 64)), handle(), handle()
    operators = [
        Operator("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1)),
        own,
        Operator("READ_VARIABLE", own.outputs, [old]),
        Operator("ADD", [x, old], [new], options("Add")),
        Operator("ASSIGN_VARIABLE", [*own.outputs, new], []),
        *chain(new, "SIN", "ABS"),
    ]
    start = Operator("ASSIGN_VARIABLE", [*first.outputs, weights(4, 64)], [])
    return File().subgraph(operators).subgraph([first, start])


@pytest.mark.parametrize(("build", "has_plan"), [(branching, 0), (looping, 0), (streaming, 1)])
def test_subgraphs_and_variables(build, has_plan, tmp_path):
    path, small = build().save(tmp_path / "model.tflite"), tmp_path / "small.tflite"
    before, after = assert_exact(path), stated(path, output=small)
    assert micro.outputs(small, after.arena_bytes, times=3) == micro.outputs(path, times=3)
    assert (
        len(unpacked(small).metadata or ()) == has_plan == (after.arena_bytes < before.arena_bytes)
    )


def test_32_bit_pointers_need_fewer_persistent_bytes_and_the_same_activations(tmp_path):
    network = Network((1, 16, 16, 3))
    network.bottleneck(network.x, 24, 8)
    path = network.save(tmp_path / "model.tflite")
    narrow, wide = tensorplan.memory(path), stated(path)
    assert narrow.activation_bytes == wide.activation_bytes
    assert 8 * (24 + 24 + 8) < narrow.persistent_bytes < wide.persistent_bytes


def test_a_plan_that_miscounts_the_tensors_is_refused_as_the_interpreter_refuses_it(tmp_path):
    file = File().subgraph(chain(Tensor((4,)), "ABS"))
    file.metadata("OfflineMemoryAllocation", np.array([0, 1, 1, 0], "<i4").tobytes())
    path = file.save(tmp_path / "model.tflite")
    assert not micro.runs(path)
    with pytest.raises(tensorplan.TensorplanError, match=r"model.tflite: .* its 2 tensors"):
        stated(path)
