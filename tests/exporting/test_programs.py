import json
import zipfile

import numpy as np
import pytest

import tensorplan
from tensorplan.api.models import load_runnable
from tensorplan.errors import ModelError
from tests.exporting.test_repositories import exports, torch  # noqa: F401


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear, self.offset = torch.nn.Linear(8, 4), torch.arange(4.0)
        self.register_buffer("scale", torch.full((4,), 2.0))

    def forward(self, x):
        y = torch.nn.functional.gelu(self.linear(x), approximate="tanh") * self.scale + self.offset
        return {"y": y.reshape(x.shape[0] * x.shape[1], 4).clamp(min=-float("inf"))}


X = torch.randn(3, 7, 8, generator=torch.Generator().manual_seed(0))


def assert_runs_as_the_module(model):
    (found,) = tensorplan.run(model, {"x": X.numpy()}).values()
    np.testing.assert_allclose(found, Net()(X)["y"].detach(), atol=1e-5)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    dims = ({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},)
    path = tmp_path_factory.mktemp("archive") / "net.pt2"
    torch.export.save(
        torch.export.export(Net().eval(), (torch.zeros(2, 5, 8),), dynamic_shapes=dims), path
    )
    return path


def edited(archive, target, edit):
    with zipfile.ZipFile(archive) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, edit(name, old.read(name)))
    return target


def test_a_module_is_exported_with_its_dims_open(tmp_path):
    tensorplan.save(tensorplan.load(Net().eval(), example_inputs=X[:1, :2]), tmp_path / "net.onnx")
    assert_runs_as_the_module(tmp_path / "net.onnx")
    assert (
        str(tensorplan.load(tmp_path / "net.onnx").graph.inputs[0].declared)
        == "float32[batch, x_1, 8]"
    )


def test_an_archive_is_exported_without_its_pickles(archive, tmp_path):
    def without_pickles(name, contents):
        return b"no pickle" if name.endswith(".pt") else contents

    assert_runs_as_the_module(load_runnable(edited(archive, tmp_path / "net.pt2", without_pickles)))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"use_pickle": false', '"use_pickle": true', "stored as a pickle"),
        ("Mul(Symbol", "print(Symbol", "neither a name nor a formula"),
        ("torch.ops.aten.gelu.default", "torch.load", "not among PyTorch's own"),
        ('"approximate"', json.dumps("a=1, b"), "neither a name nor a formula"),
    ],
)
def test_an_archive_with_more_than_a_graph_is_refused(old, new, cause, archive, tmp_path):
    from tensorplan.exporting.archives import export_archive

    path = edited(archive, tmp_path / "net.pt2", lambda _, x: x.replace(old.encode(), new.encode()))
    with pytest.raises(ModelError, match=cause):
        export_archive((path, None), tmp_path)


def test_an_export_that_differs_is_refused():
    noisy = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Dropout(0.5))
    with pytest.raises(ModelError, match=r"failed its check.*eval mode"):
        load_runnable(noisy, example={"input": X.numpy()})


def test_a_module_may_return_a_size():
    class Sized(torch.nn.Module):
        def forward(self, x):
            return x + 1, x.shape[0]

    model = tensorplan.load(Sized(), example_inputs=X)
    assert [*tensorplan.run(model, {"x": X.numpy()}).values()][1] == 3
