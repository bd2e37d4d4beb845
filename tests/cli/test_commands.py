import re
import subprocess
import sys
from unittest.mock import Mock

import onnx
import pytest

from tests import oracle


@pytest.fixture
def path(tmp_path):
    source = oracle.proto("""g (float[batch, 8] x, float[8, 4] w) => (y) {
        [dense] a = MatMul (x, w) [act] y = Relu (a) }""")
    source.graph.input[0].name = source.graph.node[0].input[0] = "in/put.1:0"
    onnx.save(source, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("typed", ["2x8", "2,8", "[2, 8]", "2X8", " 2 x 8", "(2,8)"])
def test_a_shape_as_people_type_it(cli, path, typed):
    result = cli("shapes", path, "--shape", f"in/put.1:0={typed}", "--json")
    assert result.json["tensors"]["y"] == {"dtype": "float32", "shape": [2, 4]}


def test_the_analysis_document(cli, path):
    document = cli("analyze", path, "--dim", "batch=2", "--device", "h100", "--json").json
    assert document["schema"] == 1
    totals = {"macs": 64, "ops": 136, "bytes": 288, "parameters": 0, "peak_activation_bytes": 256}
    assert totals.items() <= document["totals"].items()
    assert [(node["name"], node["macs"]) for node in document["nodes"]] == [
        ("dense", 64),
        ("act", 0),
    ]
    latency = sum(node["latency_ms"] for node in document["nodes"])
    assert document["totals"]["latency_ms"] == pytest.approx(latency)


def test_open_dims_give_formulas_and_the_flags_for_numbers(cli, path):
    out = cli("analyze", path).out
    assert "32*batch" in out
    assert "--dim batch=N" in out


def test_the_report_fits_a_screen_and_labels_its_times(cli, path):
    out = cli("analyze", path, "--dim", "batch=2", "--device", "t4").out
    assert "not a prediction" in out
    assert len(out.splitlines()) <= 30


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--device", "h10"], "h200"),
        (["--shape", "input=2x8"], "Choices: in/put.1:0, w"),
        (["--dim", "batch"], "NAME=N"),
        (["--value", "w={"], "INPUT=JSON"),
    ],
)
def test_a_mistyped_flag_exits_2(cli, path, flags, message):
    result = cli("analyze", path, *flags)
    assert result.status == 2
    assert message in result.err
    assert "Traceback" not in result.err


@pytest.mark.parametrize("command", ["shapes", "analyze"])
def test_a_name_is_never_markup_or_an_escape_sequence(cli, path, command):
    source = onnx.load(path)
    node = source.graph.node[1]
    node.name = node.output[0] = source.graph.output[0].name = "[/red]\x1b[2J"
    onnx.save(source, path)
    assert r"[/red]\x1b[2J" in cli(command, path).out


def test_devices_lists_each_with_its_source(cli):
    names = {device["name"] for device in cli("devices", "--json").json["devices"]}
    assert names >= {"cpu", "h100", "h200", "a100", "l4", "t4", "rtx4090", "raspberry-pi-5"}
    assert "jetson-orin" in cli("devices").out


def test_the_demo_tunes_and_finds_the_miswritten_node(cli, monkeypatch):
    monkeypatch.setattr("tensorplan.cli.demo._TUNE_SECONDS", 0.5)
    steps = {line.split()[0]: step for line, step in cli("demo", "--json").json["steps"].items()}
    assert steps["compare"]["first_divergence"]["node"] == "attend"
    assert steps["tune"]["check"]["status"] == steps["run"]["check"]["status"] == "passed"


def test_the_demo_shows_a_step_before_it_takes_the_next(cli, monkeypatch):
    monkeypatch.setattr("tensorplan.sweep", Mock(side_effect=KeyboardInterrupt))
    assert "MACs" in cli("demo").out


def test_help_lists_each_command_once_under_a_job_in_80_columns(cli):
    text = cli("--help").out
    listed = re.findall(r"^  ([a-z]+)  ", text, re.MULTILINE)
    commands = re.findall(r"\w+", cli("nothing").err.partition("choose from")[2])
    assert sorted(listed) == sorted(commands)
    assert "faster or smaller:\n  tune " in text
    assert max(map(len, text.splitlines())) <= 80


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tensorplan", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert [name for name in ("numpy", "onnx", "rich") if name in imported] == []


@pytest.mark.parametrize("flag", ["--html", "--csv"])
def test_a_report_replaces_no_file_of_another_kind(cli, path, flag):
    (weights := path.with_name("m.onnx.data")).write_bytes(b"weights")
    assert cli("analyze", path, flag, weights).status == 2
    assert weights.read_bytes() == b"weights"


def test_outputs_do_not_replace_the_inputs(cli, path):
    (arrays := path.with_name("in.npz")).write_bytes(b"arrays")
    assert "replace the inputs" in cli("run", path, "--inputs", arrays, "--outputs", arrays).err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("--dim batch=9 --dim batch=1", "'batch' twice"), ("--dim batch=1,n=3", "repeat the flag")],
)
def test_no_size_is_dropped_without_a_word(cli, path, flags, cause):
    result = cli("analyze", path, *flags.split())
    assert (result.status, cause in result.err) == (2, True)


def test_a_measurement_says_when_the_estimate_is_for_another_machine(cli, path):
    result = cli("analyze", path, "--dim", "batch=1", "--device", "t4", "--measure")
    assert "the estimates are for t4" in result.out
