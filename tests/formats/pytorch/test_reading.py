"""`.pt2` files, and PyTorch's objects in memory."""

import json
import subprocess
import sys
import zipfile
from random import Random

import pytest
import torch
from torch import nn

import tensorplan
from tensorplan.errors import TensorplanError, UsageError, holding_warnings
from tensorplan.formats.pytorch.reader import read_program
from tensorplan.formats.scopes import scope_of


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 6), nn.ReLU())
        self.tied = nn.Linear(4, 6, bias=False)
        self.tied.weight = self.body[0].weight

    def forward(self, x):
        with torch.no_grad():
            y = self.body(x)
        z = torch.cond(y.sum() > 0, lambda y: y @ y.new_ones(6, 6), lambda y: y * 2, (y,))
        return z + self.tied(x), x.nonzero(), torch.linalg.cross(x[:, :3], x[:, 1:])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path, dims = tmp_path_factory.mktemp("pt2") / "net.pt2", ({0: torch.export.Dim("n")},)
    torch.export.save(torch.export.export(Net(), (torch.rand(5, 4),), dynamic_shapes=dims), path)
    return path


def program_in(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("net/models/model.json"))


def test_a_file_is_read_without_pytorch(saved):
    code = "import sys; sys.modules['torch'] = None; from tensorplan.cli.main import main; main()"
    command = [sys.executable, "-c", code, "analyze", saved, "--json"]
    totals = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["totals"]
    assert (totals["macs"], totals["parameters"]) == ("84*batch", 30)


def test_a_dim_goes_by_pytorchs_name_too(saved):
    (own,) = (name for name in program_in(saved)["range_constraints"] if name.startswith("s"))
    assert tensorplan.analyze(saved, dims={own: 2}).totals.macs == 168


def test_sweeps_diffs_and_pages_take_it(saved, cli, tmp_path):
    cases = cli("analyze", saved, "--dim", "batch=1,3", "--json").json["cases"]
    assert [case["totals"]["macs"] for case in cases] == [84, 252]
    assert cli("diff", saved, saved, "--dim", "batch=2").status == 0
    assert cli("analyze", saved, "--dim", "batch=2", "--html", tmp_path / "a.html").status == 0


def test_nodes_know_their_modules(saved):
    scopes = [scope_of(node) for node in tensorplan.load(saved).graph.nodes if node.op == "linear"]
    assert scopes == [("body", "0"), ("tied",)]


def test_an_op_without_a_binding_keeps_its_shape_and_is_flagged(saved):
    assert tensorplan.infer(saved, dims={"batch": 7})["linalg_cross"].shape == (7, 3)
    assert tensorplan.analyze(saved).coverage.without_cost_rule == 1


def test_writing_shapes_says_how_to_get_onnx(saved, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("shapes", saved, "--dim", "batch=1", "-o", "out.onnx")
    assert (result.status, [*tmp_path.iterdir()]) == (2, [])
    assert "tensorplan optimize MODEL -o model.onnx" in result.err


def test_a_module_needs_example_inputs():
    module = nn.Linear(4, 6)
    with pytest.raises(UsageError, match="example_inputs"):
        tensorplan.analyze(module)
    with pytest.raises(UsageError, match="cannot trace Linear"):
        tensorplan.load(module, example_inputs=torch.rand(3, 5))
    assert (
        tensorplan.analyze(tensorplan.load(module, example_inputs=torch.rand(3, 4))).totals.macs
        == 72
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_other_files_get_advice_that_fits_them(saved, cli, tmp_path):
    torch.jit.save(torch.jit.trace(nn.ReLU(), torch.rand(1)), tmp_path / "script.pt2")
    torch.save({"w": torch.rand(1)}, tmp_path / "weights.pt2")
    (tmp_path / "program.pt").write_bytes(saved.read_bytes())
    (tmp_path / "cut.pt2").write_bytes(saved.read_bytes()[:3000])
    (tmp_path / "m.gguf").write_bytes(b"GGUF\3\0\0\0")
    (tmp_path / "m.safetensors").write_bytes(b'\7\0\0\0\0\0\0\0{"a":1}')
    advice = {
        "script.pt2": "TorchScript",
        "weights.pt2": "checkpoint",
        "program.pt": "end its name in .pt2",
        "cut.pt2": "no whole archive",
        "m.gguf": "cut off",
        "m.safetensors": "config.json",
    }
    for name, words in advice.items():
        result = cli("analyze", tmp_path / name)
        assert (result.status, words in result.err) == (2, True), result.err


def places(tree):
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(item, dict | list) and key != "metadata":
            yield from places(item)


def test_a_damaged_graph_is_read_or_refused(saved):
    random, refused, text = Random(0), 0, json.dumps(program_in(saved))
    for _ in range(200):
        program = json.loads(text)
        holder, key = random.choice([*places(program)])
        holder[key] = random.choice([None, -1, 2**70, "x", [], {}, 1.5, {"as_int": -3}])
        try:
            with holding_warnings():
                tensorplan.analyze(read_program(program)).to_dict()
        except TensorplanError:
            refused += 1
    assert 20 < refused < 180


@pytest.mark.parametrize(
    "write",
    [
        lambda y, z: (y.transpose(0, 1).add_(z), y)[1],
        lambda y, z: (y.chunk(2)[0].add_(z[:4]), y)[1],
        lambda y, z: (y.view(-1), y.add_(z))[0],
        lambda y, z: (y[0], y[:2].mul_(2), y.t().add_(z))[0],
    ],
)
def test_a_write_in_place_reaches_every_view(write):
    class Writing(torch.nn.Module):
        def forward(self, x):
            return write(x.clone(), x @ x)

    program = torch.export.export(Writing(), (torch.zeros(8, 8),))
    assert tensorplan.analyze(program).totals.macs == 8**3
