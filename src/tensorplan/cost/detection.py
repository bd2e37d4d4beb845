"""This machine's GPU, if it is one of the built-in devices."""

import platform
import re
import subprocess
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import psutil

from tensorplan.cost.catalog import built_in_devices
from tensorplan.cost.device import Device
from tensorplan.cost.host import processor_name
from tensorplan.errors import option, warn

_SECONDS = 10
_NVIDIA = ("nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader,nounits")
_ADAPTERS = {
    "Linux": ("vulkaninfo", "--summary"),
    "Windows": ("powershell", "-NoProfile", "(Get-CimInstance Win32_VideoController).Name"),
}
_SAME_MEMORY_WITHIN = 0.15  # cards of one name are sold with several sizes of memory
_FILLER = {"nvidia", "amd", "geforce", "tesla", "generation", "graphics", "tm", "r"}


@cache
def local_gpu() -> Device | None:
    """With the memory that this machine has."""
    machine_gb = psutil.virtual_memory().total / 1e9
    if platform.system() == "Darwin":
        chip = re.fullmatch(r"Apple (.+)", processor_name())
        cores = re.search(r'"gpu-core-count" = (\d+)', _output("ioreg", "-rc", "AGXAccelerator"))
        name = f"Apple {chip[1]} with {cores[1]} GPU cores" if chip and cores else ""
        return _named(name, machine_gb, machine_gb)
    if card := re.match(r"(.+), (\d*)", _output(*_NVIDIA)):
        # A GPU that shares the machine's memory reports "[N/A]" for its own.
        return _named(card[1], int(card[2]) * 2**20 / 1e9 if card[2] else None, machine_gb)
    listed = processor_name() + "\n" + _output(*_ADAPTERS.get(platform.system(), ()))
    if card := re.search(r"Radeon (RX|PRO|AI)[\w ]+", listed):
        return _named(card[0], None, machine_gb)
    is_halo = "Radeon 8060S" in listed.replace("(TM)", "")
    return replace(built_in_devices()["strix-halo"], memory_gb=machine_gb) if is_halo else None


def _output(*command: str) -> str:
    """Empty if this machine lacks the program."""
    try:
        done = subprocess.run(command or [""], capture_output=True, timeout=_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace").strip()


def _words(name: str) -> Iterable[str]:
    """Without makers and sizes of memory, which drivers and datasheets give in different ways."""
    plain = re.sub(r",.*|\d+GB|HBM3e?|SXM\d?", " ", name).lower()
    return sorted(set(re.findall(r"[a-z0-9]+", plain)) - _FILLER)


def _named(name: str, memory_gb: float | None, machine_gb: float) -> Device | None:
    alike = [d for d in built_in_devices().values() if _words(d.description) == _words(name)]
    if not alike:
        if name:
            warn(f"this machine's {name} is not built in; name one like it with {option('device')}")
        return None

    def gap(device: Device) -> float:
        return abs((device.memory_gb or 0) / memory_gb - 1) if memory_gb else 0

    device = min(alike, key=lambda d: (gap(d) > _SAME_MEMORY_WITHIN, not d.serving, gap(d)))
    if device.shares_memory:
        return replace(device, memory_gb=memory_gb or machine_gb)
    # A profile for vLLM has the memory that CUDA leaves, which is less than the driver reports.
    if not memory_gb or (device.engine == "vllm" and gap(device) <= _SAME_MEMORY_WITHIN):
        return device
    return replace(device, memory_gb=memory_gb)
