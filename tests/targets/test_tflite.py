import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

import tensorplan
from tensorplan.conversion import to_tflite
from tensorplan.errors import CheckError, UsageError
from tensorplan.evaluation.metrics import relative_distance
from tensorplan.evaluation.timing import Turns
from tensorplan.tuning import leaderboard
from tests import oracle
from tests.targets.models import CNN, ENCODER, fresh_error, samples_for, saved, source_of


def runner(path, ports):
    """As an app would call the file, from what the report says of its inputs and outputs."""
    interpreter, ports = Interpreter(str(path)), {port.name: port for port in ports}
    interpreter.allocate_tensors()

    def run(feeds):
        for details in interpreter.get_input_details():
            x, port = feeds[details["name"]], ports.get(details["name"])
            x = x.transpose(port.axes) if port and port.axes else x
            if port and port.scale:
                limits = np.iinfo(port.dtype)
                x = (np.rint(x / port.scale) + port.zero_point).clip(limits.min, limits.max)
            interpreter.set_tensor(details["index"], x.astype(details["dtype"]))
        interpreter.invoke()
        y, port = (
            interpreter.get_tensor(interpreter.get_output_details()[0]["index"]),
            ports.get("y"),
        )
        return (np.float32(y) - port.zero_point) * port.scale if port else y

    return run


def quantized(source, target, folder, **options):
    path, output = saved(source, folder), folder / "small.tflite"
    result = tensorplan.quantize(path, target, inputs=samples_for(source), output=output, **options)
    return result, fresh_error(source, runner(output, result.ports))


@pytest.mark.parametrize("target", ["tflite-micro", "ethos-u55", "ethos-u85"])
@pytest.mark.parametrize("text", [CNN, ENCODER], ids=["cnn", "encoder"])
@pytest.mark.parametrize(("precision", "most"), [("int8", 0.08), ("int16", 0.02)])
def test_a_microcontroller_gets_integers_throughout(target, text, precision, most, tmp_path):
    result, error = quantized(source_of(text), target, tmp_path, precision=precision, max_error=0.3)
    tensors = Interpreter(str(tmp_path / "small.tflite")).get_tensor_details()
    assert error < most
    assert not any(np.issubdtype(tensor["dtype"], np.floating) for tensor in tensors)
    assert {each.status for each in result.confirmations} <= {"passed", "skipped"}
    assert not any(each.figures.get("cpu_ops") for each in result.confirmations)


def test_the_stated_arena_is_what_memory_finds_and_a_budget_is_kept(tmp_path):
    result, _ = quantized(source_of(CNN), "tflite-micro", tmp_path, max_error=0.1)
    arena = result.confirmations[0].figures["arena_bytes"]
    assert tensorplan.memory(tmp_path / "small.tflite").arena_bytes == arena
    (tmp_path / "small.tflite").unlink()
    with pytest.raises(CheckError, match="bytes of RAM, over the budget of 2,000"):
        quantized(source_of(CNN), "tflite-micro", tmp_path, max_error=0.1, max_ram=2000)
    assert not (tmp_path / "small.tflite").exists()


@pytest.mark.parametrize("precision", ["int8", "int8-dynamic", None])
def test_litert_keeps_the_inputs_and_outputs(precision, tmp_path):
    result, error = quantized(
        source_of(CNN), "litert", tmp_path, precision=precision, max_error=0.1
    )
    assert error < 0.06
    assert not result.ports
    assert any(layer.precision.startswith("int8") for layer in result.layers)


@pytest.mark.parametrize("target", ["litert", "tflite-micro"])
def test_a_comparison_gets_grids_on_which_its_kernel_does_not_abort(target, tmp_path):
    source = source_of(
        """g (float[4, 32] x) => (float[4, 32] y) <float zero = {0}> {
        a = MatMul(x, Query) large = MatMul(a, Key) is_up = Greater(large, zero) b = Mul(a, a)
        y = Where(is_up, b, zero) }""",
        Key=200 * np.eye(32),
    )
    assert quantized(source, target, tmp_path, precision="int8", max_error=0.3)[1] < 0.05


def test_a_quantized_file_is_refused(tmp_path):
    quantized(source := source_of(CNN), "litert", tmp_path, precision="int8", max_error=0.1)
    with pytest.raises(UsageError, match="quantized already"):
        tensorplan.quantize(tmp_path / "small.tflite", "litert", inputs=samples_for(source))


@pytest.fixture
def float_file(tmp_path):
    converted = to_tflite(tensorplan.load(saved(source_of(CNN), tmp_path)))
    tensorplan.save(converted.model, path := tmp_path / "float.tflite")
    return path


def test_tune_quantizes_a_tflite_model(float_file, monkeypatch):
    """Timings are made up: a smaller file is faster."""

    def time_sessions(first, others, *_, **__):
        return Turns([[each.path.stat().st_size for each in (first, *others)]] * 3, is_busy=False)

    monkeypatch.setattr(leaderboard, "time_sessions", time_sessions)
    *samples, fresh = np.float32(np.random.default_rng(0).normal(size=(33, 1, 16, 16, 3)))
    tuned = tensorplan.tune(float_file, inputs={"x": np.array(samples)}, max_error=0.1, threads=1)
    expected, found = (tensorplan.Session(each).run({"x": fresh}) for each in (float_file, tuned))
    assert tuned.to_dict()["layers"]
    assert 0 < relative_distance(expected, found) < 0.1


@pytest.mark.parametrize(
    "command", [("partition", "--delegate", "ethos-u55"), ("memory", "--max-ram", "12000")]
)
def test_other_commands_suggest_one_that_works(command, float_file, cli, monkeypatch):
    monkeypatch.chdir(float_file.parent)
    result = cli(command[0], float_file.name, *command[1:])
    suggested = re.search("tensorplan (quantize .*)", result.out + result.err)[1]
    np.savez("samples.npz", x=np.float32(np.random.default_rng(0).normal(size=(32, 16, 16, 3))))
    assert cli(*suggested.replace("SAMPLES", "samples.npz").split()).status == 0
    assert Path("quantized.tflite").exists()


def test_a_mask_holds_where_scores_shrink_after_it():
    text = """g (float[1, 64, 64] x) => (y) {
        a = Where (hidden, low, x) b = Mul (a, k) y = Softmax (b)
    }"""
    arrays = {"hidden": ~np.tri(64, dtype=bool), "low": np.float32(-np.inf), "k": np.float32(0.125)}
    source = oracle.proto(text)
    source.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.array(a), n) for n, a in arrays.items()
    )
    x = np.float32(np.random.default_rng(0).normal(0, 4, (24, 64, 64)))
    assert (
        tensorplan.quantize(
            source, "tflite-micro", inputs={"x": x}, precision="int8", max_error=0.06
        ).error
        < 0.06
    )
