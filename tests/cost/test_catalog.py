from pathlib import Path

import pytest

from tensorplan import Device, TensorplanError
from tensorplan.cost.catalog import device_names, find_device

SAMPLE = Path(__file__).parents[1] / "samples" / "device-v1.toml"


@pytest.mark.parametrize("name", device_names())
def test_a_built_in_profile_names_its_source(name):
    device = find_device(name.upper())
    assert (device.name, bool(device.source)) == (name, True)


def test_a_profile_of_version_1_opens_whole():
    assert find_device(SAMPLE) == Device(
        12.5,
        8,
        True,
        intermediate_read_gb_per_s=100,
        intermediate_write_gb_per_s=50,
        matrix_gigaops={"float32": 50, "int8": 400},
        name="board",
        description="A profile with every key of version 1",
        source="made up for the tests",
    )


def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path):
    (tmp_path / "d.toml").write_text(SAMPLE.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert find_device(tmp_path / "d.toml") == find_device(SAMPLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"gigaops = 1", "'gb_per_s' is missing"),
        (b"gigaops = 1\ngb_per_sec = 1", "Did you mean 'gb_per_s'"),
        (b'gigaops = "1"\ngb_per_s = 1', "'gigaops' must be a number"),
        (b"gigaops = 0\ngb_per_s = 1", "above zero"),
        (b"gigaops = nan\ngb_per_s = 1", "above zero"),
        (b"gigaops = 1,5", "not valid TOML"),
        (b"version = 99", "upgrade tensorplan"),
        ("gigaops = 1".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_wrong_profile_names_the_file_and_the_cause(tmp_path, text, message):
    (tmp_path / "d.toml").write_bytes(text)
    with pytest.raises(TensorplanError, match=rf"d\.toml: .*{message}"):
        find_device(tmp_path / "d.toml")


def test_an_own_profile_may_have_capitals(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORPLAN_PROFILES", str(tmp_path))
    (tmp_path / "cpu-Laptop.toml").write_bytes(SAMPLE.read_bytes())
    assert find_device("cpu-Laptop") == find_device("CPU laptop") == find_device(SAMPLE)
