"""Addresses on the Hugging Face Hub, against a cache in the layout that its client keeps."""

import sys

import numpy as np
import onnx
import pytest

import tensorplan
from tensorplan.errors import UsageError
from tensorplan.formats.location import Location
from tests.rewrite.checking import proto

MODEL = (
    "g (float[1, 32] x) => (float[1, 32] y) <weight[32, 32] w> { m = MatMul (x, w) y = Relu (m) }"
)
X = {"x": np.ones((1, 32), np.float32)}


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """The downloads so far. Each file is a link to a link to a blob that repositories share."""
    (origin := tmp_path / "origin").mkdir()
    source = proto(MODEL)
    weights = onnx.numpy_helper.to_array(source.graph.initializer[0])
    source.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(source, origin / "m.onnx", save_as_external_data=True, location="m.onnx_data")
    repo, calls = tmp_path / "cache" / "models--o--r", []

    def download(repo_id, file, *, revision, repo_type):
        calls.append((repo_id, revision, file))
        name = file.rpartition("/")[2]
        shared = tmp_path / "cache" / "blobs" / f"{len(name):02}" / name
        blob, link = repo / "blobs" / name, repo / "snapshots" / "abc" / file
        if not link.exists():
            for path in (shared, blob, link):
                path.parent.mkdir(parents=True, exist_ok=True)
            shared.write_bytes((origin / name).read_bytes())
            blob.symlink_to(shared)
            link.symlink_to(blob)
        return str(link)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    files = ["README.md", "onnx/m.onnx", "onnx/m.onnx_data", "lite/m.tflite"]
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda *_, **__: files)
    return calls


@pytest.mark.parametrize(
    ("address", "revision"),
    [
        ("hf://o/r/onnx/m.onnx", None),
        ("hf://models/o/r/onnx/m.onnx", None),
        ("hf://o/r@refs/pr/3/onnx/m.onnx", "refs/pr/3"),
        ("https://huggingface.co/o/r/blob/v1/onnx/m.onnx", "v1"),
        ("https://huggingface.co/o/r/resolve/main/onnx/m.onnx?download=true", "main"),
    ],
)
def test_an_address_names_one_file(address, revision, asked):
    tensorplan.load(address)
    assert asked == [("o/r", revision, "onnx/m.onnx")]


def test_external_weights_reach_every_command(asked, tmp_path):
    address, expected = "hf://o/r/onnx/m.onnx", tensorplan.run(tmp_path / "origin/m.onnx", X)["y"]
    tensorplan.partition(address, "nnapi", strategy="all").save(tmp_path / "plan")
    assert tensorplan.optimize(address).is_verified
    cached = tmp_path / "cache/models--o--r/snapshots/abc/onnx/m.onnx"
    for source in (address, tmp_path / "plan", cached):
        np.testing.assert_allclose(tensorplan.run(source, X)["y"], expected, rtol=1e-6)


def test_a_repository_alone_lists_its_models(asked):
    with pytest.raises(
        UsageError, match=r"models:\n  hf://o/r/onnx/m.onnx\n  hf://o/r/lite/m.tflite$"
    ):
        tensorplan.load("hf://o/r")


def test_no_other_host_is_asked(asked):
    with pytest.raises(UsageError, match="expected hf://"):
        tensorplan.load("https://example.com/o/r/blob/main/m.onnx")
    assert asked == []


def test_without_a_network_the_cache_lists_and_opens_files(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no network")

    (tmp_path / "m.gguf").write_bytes(b"GGUF")
    monkeypatch.setattr("huggingface_hub.list_repo_files", offline)
    monkeypatch.setattr("huggingface_hub.utils.http_stream_backoff", offline)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: str(tmp_path))
    location = Location.of("hf://o/r")
    assert location.neighbours() == ["m.gguf"]
    with location.open("m.gguf") as file:
        assert file.raw.read(2) == b"GG"
        monkeypatch.setattr(
            "huggingface_hub.utils.http_stream_backoff", lambda *_, **__: sys.exit()
        )
        assert file.read() == b"UF"


def test_a_clone_of_a_repository_lists_its_models_too(tmp_path):
    for name in ("config.json", "onnx/model.onnx", "onnx/model_int8.onnx"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("{}")
    for command in (tensorplan.analyze, tensorplan.run):
        with pytest.raises(
            UsageError, match=r"models:\n  onnx/model.onnx\n  onnx/model_int8.onnx$"
        ):
            command(tmp_path)
