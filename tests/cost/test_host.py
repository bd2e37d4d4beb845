from types import SimpleNamespace

import psutil
import pytest

from tensorplan.cost import host
from tensorplan.cost.host import host_cpu


def raising():
    raise SystemError


@pytest.mark.parametrize(
    "clock", [raising, lambda: None, lambda: SimpleNamespace(max=4, current=4)]
)
def test_a_clock_that_the_system_cannot_give_is_assumed(clock, monkeypatch):
    monkeypatch.setattr(psutil, "cpu_freq", clock, raising=False)
    device = host_cpu.__wrapped__()
    assert "3.0 GHz" in device.description
    assert "the clock, bandwidth" in device.source


def test_arm_processors_are_told_apart_by_their_part_numbers(tmp_path, monkeypatch):
    def named(part):
        listing.write_text(f"processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: {part}\n")
        return host.processor_name.__wrapped__()

    listing = tmp_path / "cpuinfo"
    monkeypatch.setattr(host, "Path", lambda _: listing)
    monkeypatch.setattr("platform.system", lambda: "Linux")
    assert named("0xd0b").endswith(" 0x41:0xd0b")
    assert named("0xd0b") != named("0xd40")
