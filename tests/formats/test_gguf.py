"""GGUF headers, against the gguf package's own reader."""

from types import SimpleNamespace

import pytest
from gguf import GGUFReader

import tensorplan
from tensorplan.formats.gguf import read_header
from tensorplan.formats.location import HubFile, Location
from tests.ggufs import CACHE_HEADS, HEADS, write_gguf


def test_each_tensor_has_the_size_that_the_gguf_package_finds(tmp_path):
    write_gguf(path := tmp_path / "m.gguf", "qwen3moe", "q4_k", layers=2)
    found = {t.name: t.bytes for t in read_header(Location(path)).tensors}
    assert found == {tensor.name: tensor.n_bytes for tensor in GGUFReader(path).tensors}


def test_any_shard_or_their_folder_stands_for_them_all(tmp_path):
    tensors = write_gguf(tmp_path / "m.gguf", split_max_tensors=20)
    first, second, third = sorted(tmp_path.iterdir())
    for source in (second, tmp_path):
        found = tensorplan.llm(source)
        assert found.weight_bytes == sum(tensor.bytes for tensor in tensors)
        assert first.name in found.llama_server_command
    third.unlink()
    with pytest.raises(tensorplan.TensorplanError, match=third.name):
        tensorplan.load(first)
    with pytest.raises(tensorplan.TensorplanError, match="one shard"):
        tensorplan.load(first.rename(tmp_path / "renamed.gguf"))


def test_of_a_file_on_the_hub_only_the_header_is_fetched(tmp_path, monkeypatch):
    def fetch_range(_, start, length):
        fetched.append(length)
        return data[start : start + length], len(data)

    write_gguf(path := tmp_path / "m.gguf")
    data, fetched = path.read_bytes(), []
    monkeypatch.setattr(HubFile, "fetch_range", fetch_range)
    monkeypatch.setattr(HubFile, "download", None)
    command = tensorplan.llm("hf://o/r/f16/m.gguf").llama_server_command
    assert ("--hf-repo o/r --hf-file f16/m.gguf" in command, sum(fetched) < 2e6) == (True, True)


def test_the_command_is_quoted_for_the_systems_shell(tmp_path, monkeypatch):
    write_gguf(path := tmp_path / "my model.gguf")
    monkeypatch.setattr("tensorplan.errors.sys", SimpleNamespace(platform="win32"))
    assert f'--model "{path}"' in tensorplan.llm(path).llama_server_command


def test_olmo_3_keeps_its_window_though_it_is_stored_as_olmo_2(tmp_path):
    write_gguf(path := tmp_path / "m.gguf", "olmo2", layers=4)
    short, long = (tensorplan.llm(path, prompt=n, generate=1).cache_bytes for n in (8191, 16383))
    assert long - short == 8192 * 2 * CACHE_HEADS * (256 // HEADS) * 2  # one layer in four grows


def with_unknown_type(data):
    at = data.index(b"token_embd.weight") + len("token_embd.weight") + 4 + 16
    return data[:at] + b"\xf0" + data[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-100], "cut off"),
        (lambda data: data[:3000], "cut off"),
        (lambda data: data[:10], "ends inside its header"),
        (lambda data: b"", "empty"),
        (lambda data: b"version https://git-lfs", "Git LFS"),
        (lambda data: b"GGUF\x09" + data[5:], "version 9"),
        (with_unknown_type, "of type 240"),
        (lambda data: data.replace(b"llama", b"novel"), "'novel', is not read"),
        (lambda data: data.replace(b"block_count", b"block_cxunt"), "lacks 'llama.block_count'"),
    ],
)
def test_a_damaged_file_gets_its_cause(damage, cause, tmp_path, cli):
    write_gguf(path := tmp_path / "m.gguf", layers=1)
    path.write_bytes(damage(path.read_bytes()))
    result = cli("llm", path)
    assert (result.status, cause in result.err) == (2, True), result.err
