"""Nominal figures for this machine's CPU, from what the system reports. Nothing is timed."""

import platform
import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import psutil

from tensorplan.cost.device import Device
from tensorplan.cpus import usable_cpus

_ASSUMED_GHZ = 3.0
_LEAST_GHZ, _MOST_GHZ = 0.3, 10  # a clock outside these was reported in other units
_ASSUMED_GB_PER_S_A_CORE = 12.0
_ASSUMED_MOST_GB_PER_S = 100.0
_FMA_UNITS = 2
_FLOAT32_LANES = {("AVX512", "X86_V4"): 16, ("AVX2", "X86_V3"): 8}  # else SSE or NEON: 4


def usable_cores() -> int:
    return min(usable_cpus(), psutil.cpu_count(logical=False) or usable_cpus())


@cache
def processor_name() -> str:
    """The model of processor. Python's `platform` gives only its family on Linux and macOS."""
    if platform.system() == "Darwin":
        query = "/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"
        return subprocess.run(query, capture_output=True, text=True).stdout.strip()
    listing = Path("/proc/cpuinfo")
    fields = dict(
        re.findall(r"^(.+?)\s*: (.+)", listing.read_text() if listing.exists() else "", re.M)
    )
    if "CPU part" in fields:  # Arm's cores have a number in place of a name
        return f"{platform.machine()} {fields.get('CPU implementer')}:{fields['CPU part']}"
    return str(fields.get("model name", platform.processor() or platform.machine())).strip()


def is_this_processor(stored_name: str) -> bool:
    """Whether a profile or a plan may be of this machine. Some name only the processor's family."""
    if stored_name == processor_name():  # first, as `platform.processor` may start a process
        return True
    return stored_name in (platform.processor(), platform.machine())


@cache
def host_cpu(threads: int | None = None) -> Device:
    cores, lanes = min(threads or usable_cores(), usable_cores()), _float32_lanes()
    reported = _reported_ghz()
    ghz = reported or _ASSUMED_GHZ
    vector_gigaops = round(cores * ghz * lanes, 1)
    matrix = vector_gigaops * 2 * _FMA_UNITS
    return Device(
        vector_gigaops,
        min(cores * _ASSUMED_GB_PER_S_A_CORE, _ASSUMED_MOST_GB_PER_S),
        overlap=True,
        matrix_gigaops={"float64": matrix / 2, "float32": matrix, "int8": matrix * 4},
        name="cpu",
        description=f"this machine: {cores} cores, {ghz} GHz, {32 * lanes}-bit vectors",
        source=(
            f"cores{', clock' if reported else ''} and vector width as the system reports them; "
            f"{'' if reported else 'the clock, '}bandwidth, {_FMA_UNITS} FMA units a core "
            "and int8 at 4 times float32 are assumed"
        ),
    )


def _reported_ghz() -> float | None:
    try:
        clock = psutil.cpu_freq()
    except Exception:  # on some systems psutil lacks the call, and on recent Macs it raises
        return None
    ghz = round((clock.max or clock.current) / 1000, 1) if clock else 0
    return ghz if _LEAST_GHZ <= ghz <= _MOST_GHZ else None


def _float32_lanes() -> int:
    simd = np.show_config(mode="dicts")["SIMD Extensions"]
    features = [*simd.get("baseline", ()), *simd.get("found", ())]
    widths = (n for names, n in _FLOAT32_LANES.items() for f in features if f.startswith(names))
    return max(widths, default=4)
