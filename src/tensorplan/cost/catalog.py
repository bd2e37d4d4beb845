"""Finding a device: built in, this machine's CPU, or a profile that the user wrote."""

import os
import re
from collections.abc import Iterator
from functools import cache
from math import inf
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile

from platformdirs import user_config_path

from tensorplan.cost.desk import desk_devices
from tensorplan.cost.device import PEAK_DTYPES, RATES, Device
from tensorplan.cost.host import host_cpu, is_this_processor
from tensorplan.cost.latency.storage import (
    TABLES,
    calibration_lines,
    read_calibration,
    read_serving,
    serving_lines,
    table_lines,
)
from tensorplan.errors import UsageError, blaming, no_such, warn
from tensorplan.files import write_atomically
from tensorplan.ir import Model
from tensorplan.records import Record

PROFILE_VERSION = 4  # 2 added `memory_gb` and the `tf32` peak, 3 `serving`, and 4 `_FOR_LLM`
BUILT_IN = Path(__file__).with_name("profiles")
_HOST = "cpu"
_LABELS = ("name", "description", "source")
_FIGURES = (*RATES, "overlap", "memory_gb")
_FOR_LLM = ("engine", "backend", "compute_capability", "shares_memory")


def own_profile(format_name: str) -> Path:
    """Where `calibrate` keeps this machine's profile for the models of one format."""
    folder = os.environ.get("TENSORPLAN_PROFILES") or user_config_path("tensorplan")
    return Path(folder).expanduser() / f"{_HOST}-{format_name}.toml"


def _named_profiles() -> dict[str, Path]:
    own = own_profile("*")
    paths = [*sorted(own.parent.glob(own.name)), *sorted(BUILT_IN.glob("*.toml"))]
    return {path.stem.lower(): path for path in paths}


def device_names() -> list[str]:
    return [_HOST, *_named_profiles(), *desk_devices()]


@cache
def built_in_devices() -> dict[str, Device]:
    return {path.stem: read_profile(path) for path in BUILT_IN.glob("*.toml")} | desk_devices()


@cache
def serving_devices() -> list[Device]:
    """The built-in GPUs that have the rates of an engine for language models."""
    return [read_profile(path) for path in sorted(BUILT_IN.glob("*-vllm.toml"))]


def find_device(wanted: Device | str | PathLike[str] | None, model: Model | None = None) -> Device:
    """None is this machine: as calibrated for `model`'s format if it has been, else nominal."""
    if isinstance(wanted, Device):
        return wanted
    if wanted is None:
        return (model and calibrated_host(model.dialect.name)) or host_cpu()
    name = str(wanted)
    if name.lower() == _HOST:
        return find_device(None, model)
    if named := _named_profiles().get(name.lower()):
        return read_profile(named)
    for known in device_names():  # as people type them: RTX 4070 Ti, rtx-4070ti
        if _squeezed(known) == _squeezed(name) and not Path(name).is_file():
            return desk_devices().get(known) or find_device(known)
    path = Path(name).expanduser()
    if not (path.is_file() or path.suffix.lower() == ".toml" or len(path.parts) > 1):
        raise no_such("device", name, device_names())
    return read_profile(path)


def _squeezed(name: str) -> str:
    return re.sub(r"[ _-]", "", name.lower())


def calibrated_host(format_name: str) -> Device | None:
    path = own_profile(format_name)
    device = read_profile(path) if path.is_file() else None
    timed = device and (device.calibration or device.serving)
    hardware = timed and timed.runtime.hardware
    if hardware and not is_this_processor(hardware):  # machines may share a home folder
        warn(f"{path} is of another processor ({hardware}), so it is not used; calibrate again")
        return None
    return device


def read_profile(path: Path) -> Device:
    with blaming(path):
        record = Record.of_toml(path)
        record.version(PROFILE_VERSION)
        tables = "matrix_gigaops", "serving", *TABLES
        record.allow(("version", *_LABELS, *_FIGURES, *_FOR_LLM, *tables))
        peaks = record.table("matrix_gigaops")
        peaks.allow(PEAK_DTYPES)
        return Device(
            record.number("gigaops"),
            record.number("gb_per_s"),
            record.get("overlap", bool, False),
            intermediate_read_gb_per_s=record.number("intermediate_read_gb_per_s", inf),
            intermediate_write_gb_per_s=record.number("intermediate_write_gb_per_s", inf),
            matrix_gigaops={dtype: peaks.number(dtype) for dtype in peaks},
            memory_gb=record.number("memory_gb") if "memory_gb" in record else None,
            name=record.get("name", str, path.stem),
            description=record.get("description", str, ""),
            source=record.get("source", str, ""),
            calibration=read_calibration(record) if any(t in record for t in TABLES) else None,
            serving=read_serving(record.table("serving")) if "serving" in record else None,
            engine=record.get("engine", str, "").lower() or None,
            backend=record.get("backend", str, "").lower() or None,
            compute_capability=record.number("compute_capability", 0) or None,
            shares_memory=record.get("shares_memory", bool, False),
        )


def check_writable(*paths: Path) -> None:
    """So that minutes of timing are not lost to a mistyped path."""
    for path in paths:
        with blaming(path):
            if path.is_dir():
                raise UsageError("this is a folder; name a file, such as profile.toml")
            path.parent.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=path.parent).close()


def write_profile(device: Device, *paths: Path) -> None:
    text = "\n".join(_profile_lines(device)) + "\n"
    for path in paths:
        with blaming(path):
            write_atomically({path: [text.encode()]})


def _profile_lines(device: Device) -> Iterator[str]:
    fields = {key: getattr(device, key) for key in (*_LABELS, *_FIGURES)}
    given = {key: entry for key, entry in fields.items() if entry not in (inf, None)}
    for_llm = {key: entry for key in _FOR_LLM if (entry := getattr(device, key))}
    yield from table_lines("", {"version": PROFILE_VERSION, **given, **for_llm})
    yield from table_lines("matrix_gigaops", device.matrix_gigaops)
    if device.calibration:
        yield from calibration_lines(device.calibration)
    if device.serving:
        yield from serving_lines(device.serving)
