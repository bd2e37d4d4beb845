import pickle
import random
from contextlib import suppress
from itertools import combinations

import numpy as np
import pytest

import tensorplan
from tensorplan.arena.micro.sizer import MicroSizer
from tests import oracle
from tests.arena.random_models import Network, small_mobilenet
from tests.arena.single_ops import saved
from tests.formats.tflite import samples
from tests.formats.tflite.oracle import File, Operator, Tensor, constant, options, weights
from tests.formats.tflite.test_mutations import mutated

BRANCHES = """g (float[n, 8] x) => (y) <int64[2] wider = {1, 32}, int64[1] last = {1}> {
    a = Tile (x, wider)  b = Tile (x, wider)  c = Relu (a)  d = Sigmoid (b)
    e = ReduceMax (c, last)  f = ReduceMax (d, last)  y = Add (e, f) }"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return small_mobilenet(tmp_path / "model.tflite")


@pytest.fixture
def heavy(tmp_path):
    """Its 100 kB of weights are many times its arena."""
    network = Network((1, 2, 2, 320))
    network.conv(network.x, 320)
    return network.save(tmp_path / "heavy.tflite")


@pytest.fixture
def compiled(tmp_path):
    """As Vela writes a model: the input and the output lie inside the op's scratch."""
    x, y, scratch = Tensor((64,), "int8"), Tensor((2,), "int8"), Tensor((5000,), "uint8")
    operands = [weights(100, dtype="uint8"), weights(900, dtype="uint8"), scratch, scratch, x]
    file = File().subgraph([Operator("ethos-u", operands, [y])], [x])
    plan = np.array([0, 1, 5, -1, -1, 0, 160, 0], "<i4").tobytes()
    return file.metadata("OfflineMemoryAllocation", plan).save(tmp_path / "vela.tflite")


def test_the_report_names_the_kernels_and_the_ops_to_register(cli, model):
    found, page = cli("memory", model, "--json").json, cli("memory", model).out
    assert found["arena_bytes"] == found["activation_bytes"] + found["persistent_bytes"]
    assert found["flash_bytes"] == model.stat().st_size
    assert found["ops"] == ["AVERAGE_POOL_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "RESHAPE"]
    assert (found["missing_kernels"], found["fits"]) == ([], None)
    assert f"{found['arena_bytes']:,} bytes" in page
    assert "reference kernels, with 32-bit pointers" in page


def test_a_written_model_has_the_figures_that_were_promised(cli, model):
    written = cli("memory", model, "--max-ram", "26kB", "-o", "out/small.tflite", "--json")
    again = cli("memory", "out/small.tflite", "--max-ram", "26kB", "--json")
    assert written.status == again.status == 0
    for key in ("arena_bytes", "flash_bytes", "lower_bound_bytes", "tensors", "ops"):
        assert written.json[key] == again.json[key]
    planned = written.json["planned"]
    assert planned["outputs_checked"]
    for key in ("macs", "latency_ms"):
        assert planned["price"]["before"][key] < planned["price"]["after"][key]


def test_without_an_output_the_model_is_judged_as_it_is(cli, model):
    result = cli("memory", model, "--max-ram", "26kB")
    assert result.status == 1
    assert "--output writes one that fits" in result.err


def test_no_plan_is_searched_for_until_one_is_asked_for(model, monkeypatch):
    searches, search = [], MicroSizer.plan
    monkeypatch.setattr(MicroSizer, "plan", lambda *args: searches.append(args) or search(*args))
    memory = tensorplan.memory(model, max_ram=1e6)
    assert "output" in repr(memory)
    assert memory.tensors
    assert not searches
    assert memory.to_dict()["planned"]["arena_bytes"] <= memory.arena_bytes
    assert memory.to_html()
    assert len(searches) == 1


def test_a_model_that_cannot_fit_is_not_written_and_the_advice_holds(cli, model, tmp_path):
    before = model.read_bytes()
    result = cli("memory", model, "--max-ram", "12kB", "-o", model, "--json")
    least, largest = result.json["arena_bytes"], result.json["largest_input"]
    assert (result.status, result.json["output"], model.read_bytes()) == (1, None, before)
    assert f"the least that was reached is {least:,} bytes" in result.err
    assert f"it is set by '{result.json['peak']['tensors'][0]}'" in result.err
    assert cli("memory", model, "--max-ram", least, "-o", "small.tflite").status == 0
    assert largest["needs_export"]
    for pixels, status in ((largest["shape"][1], 0), (largest["shape"][1] + 1, 1)):
        other = small_mobilenet(tmp_path / "other.tflite", pixels)
        assert cli("memory", other, "--max-ram", "12kB", "-o", "small.tflite").status == status


def test_persistent_bytes_and_flash_do_not_shrink_with_the_input(cli, model):
    result = cli("memory", model, "--max-ram", "1kB", "--max-flash", "1kB", "-o", "small.tflite")
    assert result.status == 1
    assert "no input size would fit" in result.err
    assert "of flash, over the budget of 1,000 bytes" in result.err


def test_a_plan_is_left_out_where_its_own_bytes_would_break_the_flash(tmp_path):
    network = Network((1, 8, 8, 16))
    network.add("RELU", [network.x], network.x.shape)
    path, small = network.save(tmp_path / "model.tflite"), tmp_path / "small.tflite"
    size = path.stat().st_size
    assert tensorplan.memory(path, output=small).flash_bytes > size
    assert tensorplan.memory(path, output=small, max_flash=size).flash_bytes == size


def test_missing_kernels_are_listed_and_no_budget_is_passed_on_a_guess(cli, tmp_path):
    x, a, y = Tensor((1, 8)), Tensor((1, 8)), Tensor((1, 4))
    hybrid = [a, weights(4, 8, dtype="int8", scale=0.1), None]
    operators = [
        Operator("GELU", [x], [a], options("Gelu")),
        Operator("FULLY_CONNECTED", hybrid, [y], options("FullyConnected")),
    ]
    path = File().subgraph(operators).save(tmp_path / "model.tflite")
    found = cli("memory", path, "--json").json
    assert found["missing_kernels"] == ["FULLY_CONNECTED on float32 with int8 weights", "GELU"]
    assert found["inaccurate"]
    assert "at least" in cli("memory", path).out
    assert cli("memory", path, "--max-ram", "1MB").status == 2
    assert cli("memory", path, "--max-ram", "100").status == 1


def test_an_open_input_must_be_given_a_size(cli, tmp_path):
    x = Tensor((1, 1, 8), name="x", fields={"shapeSignature": [1, -1, 8]})
    path = saved(Operator("ABS", [x], [Tensor((1, 1, 8))]), tmp_path / "model.tflite")
    assert "give it a size with --shape" in cli("memory", path).err
    assert cli("memory", path, "--shape", "x=1x100x8", "--json").json["activation_bytes"] == 6400


def test_velas_scratch_is_ram_and_its_plan_stays(cli, compiled, tmp_path):
    totals, small = tensorplan.analyze(compiled).totals, tmp_path / "small.tflite"
    assert (totals.parameter_bytes, totals.peak_activation_bytes) == (1000, 5000)
    memory = tensorplan.memory(compiled, output=small)
    assert 5000 < memory.activation_bytes < 5200
    assert small.read_bytes() == compiled.read_bytes()
    assert "Vela compiled this model" in cli("memory", compiled, "--shape", "t3=32").err


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--max-ram 20kB --max-flash 120kB", 0),
        ("--max-ram 2kB", 1),
        ("--max-flash 100kB", 1),
        ("--max-memory 200kB", 0),
        ("--max-memory 2kB", 1),
        ("--max-memory 50kB", 2),
        ("--max-memory 50kB --device raspberry-pi-5", 1),
    ],
)
def test_analyze_keeps_ram_and_flash_apart(cli, heavy, flags, status):
    result = cli("analyze", heavy, *flags.split())
    assert result.status == status
    assert ("--max-ram and --max-flash" in result.err) == (status == 2)


def test_diffs_and_sweeps_do_not_add_flash_to_ram_in_silence(cli, heavy):
    assert cli("diff", heavy, heavy, "--max-memory", "50kB").status == 2
    with pytest.warns(tensorplan.TensorplanWarning, match="for a microcontroller"):
        tensorplan.sweep(heavy, max_memory_bytes=50_000)


def test_optimize_says_when_it_raises_the_peak(cli, tmp_path):
    source = """g (float[1, 8] x) => (y) <int64[2] wider = {1, 32}, int64[2] widest = {1, 512}> {
        a = Tile (x, wider)  b = ReduceMax (a)  c = Tile (b, widest)  d = ReduceMax (c)
        e = Tile (x, wider)  y = Add (e, d) }"""
    tensorplan.save(oracle.model(source), path := tmp_path / "model.onnx")
    command = "optimize", path, "-o", tmp_path / "out.onnx"
    (rise,) = cli(*command, "--json").json["raises_memory"]
    assert rise in " ".join(cli(*command).out.split())


def test_optimize_says_when_a_plan_is_lost(tmp_path):
    network = Network((1, 16, 16, 16))
    same = network.add(
        "RESHAPE", [network.x, constant([1, 16, 16, 16])], (1, 16, 16, 16), like=network.x
    )
    network.add("RELU", [same], same.shape)
    path = network.save(tmp_path / "model.tflite")
    tensorplan.memory(path, output=path)
    rises = tensorplan.optimize(path, assume="stored-shapes").to_dict()["raises_memory"]
    assert "TFLite Micro's arena rises" in rises[-1]


def test_an_onnx_model_gets_an_order_and_offsets(cli, tmp_path):
    tensorplan.save(oracle.model(BRANCHES), path := tmp_path / "model.onnx")
    assert "add --dim n=N" in cli("memory", path).err
    found = cli("memory", path, "--dim", "n=4", "-o", tmp_path / "out.onnx", "--json").json
    assert found["arena_bytes"] == found["lower_bound_bytes"] == 4096 + 128 + 16
    assert found["original"]["arena_bytes"] > 8192
    assert found["persistent_bytes"] is None
    assert found["tensors"]["c"]["buffer"] == "a"
    for a, b in combinations(found["tensors"].values(), 2):
        low, high = sorted((a, b), key=lambda tensor: tensor["offset"])
        is_apart = a["last"] < b["first"] or b["last"] < a["first"]
        assert (
            is_apart or low["offset"] + low["bytes"] <= high["offset"] or a["buffer"] == b["buffer"]
        )
    written = tensorplan.load(tmp_path / "out.onnx")
    assert [node.label for node in written.graph.nodes] == found["order"]


def test_an_onnx_model_that_cannot_fit_names_the_largest_input():
    model = oracle.model("g (float[1, 3, 64, 64] x) => (y) { y = Softmax (x) }")
    memory = tensorplan.memory(model, max_ram=2 * 4 * 3 * 40 * 40)
    assert memory.fits is False
    assert memory.to_dict()["largest_input"]["shape"] == [1, 3, 40, 40]


def test_the_result_is_typed_and_pickles(model):
    memory = pickle.loads(pickle.dumps(tensorplan.memory(model)))
    assert vars(memory.tensors["t0"]) == memory.to_dict()["tensors"]["t0"]
    assert memory.order == memory.to_dict()["order"]


@pytest.mark.parametrize(
    "mistake",
    [{"pointer_bits": 16}, {"max_ram": 0}, {"max_flash": "1MB"}, {"output": "small.onnx"}],
)
def test_bad_arguments_are_refused(model, mistake):
    with pytest.raises(tensorplan.TensorplanError):
        tensorplan.memory(model, **mistake)


@pytest.mark.filterwarnings("ignore::tensorplan.errors.TensorplanWarning")
def test_a_damaged_file_gives_a_result_or_a_clear_error(tmp_path):
    generator, path, survived = random.Random(0), tmp_path / "mutant.tflite", 0
    files = [sample().save(path).read_bytes() for sample in samples.RUNNABLE]
    for contents in [*files, *[small_mobilenet(path, 16).read_bytes()] * 3] * 15:
        path.unlink()
        path.write_bytes(mutated(contents, generator))
        with suppress(tensorplan.TensorplanError):
            str(tensorplan.memory(path, max_ram=5000))
            survived += 1
    assert survived > 20


def test_a_float_model_is_told_to_quantize_and_not_to_shrink_its_input(model, tmp_path):
    x, y = Tensor((1, 64, 64, 3)), Tensor((1, 64, 64, 3))
    floats = saved(Operator("SOFTMAX", [x], [y], options("Softmax")), tmp_path / "my model.tflite")
    *_, advice = tensorplan.memory(floats, max_ram=30_000).over_budget
    command = f"quantize '{floats}' --for tflite-micro --inputs SAMPLES --max-ram 30000 -o"
    assert command in advice
    assert "quantize" not in " ".join(tensorplan.memory(model, max_ram=1000).over_budget)


def test_the_largest_input_keeps_its_channels_and_the_models_stride():
    text = """g (float[1, 700, SIDE, SIDE] x) => (y) {
        p = MaxPool <kernel_shape = [64, 64], strides = [64, 64]> (x)
        by = Constant <value_floats = [1.0, 1.0, 64.0, 64.0]> ()
        q = Resize (p, "", by)
        y = Add (q, x)
    }"""

    def model_at(side):
        return oracle.model(text.replace("SIDE", str(side)))

    def shape_within(side):
        needed = tensorplan.memory(model_at(side)).arena_bytes
        return tensorplan.memory(model_at(640), max_ram=needed + 1).to_dict()["largest_input"][
            "shape"
        ]

    assert [shape_within(side)[1:3] for side in (576, 192)] == [[700, 576], [700, 192]]
