"""`calibrate`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from tensorplan.api.analysis import DeviceSource
from tensorplan.api.arguments import checked_threads
from tensorplan.api.result import Deferred, Result, result
from tensorplan.calibration.gpus import fitted_gpu
from tensorplan.calibration.machine import calibrated_host
from tensorplan.calibration.suites import suite_for
from tensorplan.calibration.tables import read_table
from tensorplan.cost.catalog import check_writable, find_device, own_profile, write_profile
from tensorplan.cost.device import Device, engine_spelling
from tensorplan.cost.latency.calibration import Runtime
from tensorplan.engines.registry import own_backend
from tensorplan.errors import TensorplanError, UsageError, blaming, needing, no_such, option, warn
from tensorplan.files import same_file
from tensorplan.limits import CALIBRATION_SECONDS
from tensorplan.report.calibration import calibration_document, calibration_page
from tensorplan.report.text import plural

PathSource = str | PathLike[str]


@result
class Profile(Result):
    """What `calibrate` found. Its `device` can be given to any function that takes one."""

    device: Device


def _profile(device: Device, timings: int, files: Sequence[Path], use: str) -> Profile:
    found = device, device.calibration or device.serving, timings, files
    document, page = Deferred(calibration_document, *found), Deferred(calibration_page, *found, use)
    return Profile(document, page, device)


def calibrate(
    backend: str = "onnxruntime",
    *,
    threads: int | None = None,
    seconds: float = CALIBRATION_SECONDS[1],
    output: PathSource | None = None,
    progress: Callable[[str, float], None] | None = None,
) -> Profile:
    """Times made-up models in a runtime, and keeps the profile as this machine's default.

    OpenVINO is no format's default, so its profile is kept as the device `cpu-openvino`.
    `threads` is by default what the runtime would use. `output` gets a copy of the profile.
    `progress` is called with the step at hand and the share that is done.
    """
    least, usual, most = CALIBRATION_SECONDS
    if not least <= seconds <= most:
        raise UsageError(f"seconds must be from {least} to {most}, not {seconds:g}")
    threads = checked_threads(threads)
    progress = progress or (lambda step, done: None)
    if engine_spelling(backend) == "llama.cpp":
        if seconds != usual:
            raise UsageError(f"llama.cpp's probes are fixed, so leave out {option('seconds')}")
        return _llama_cpp(threads, output, progress)
    suite = suite_for(backend)
    is_own = suite.backend == own_backend(suite.blank)
    default = own_profile(suite.blank.dialect.name if is_own else suite.backend)
    files = _profile_files(default, Path(output).expanduser() if output else None)

    device, found = calibrated_host(suite, threads, seconds, progress)
    device = replace(device, name=default.stem)
    write_profile(device, *files)
    if refusals := found.refusals:
        warn(f"{plural(len(refusals), 'probe')} did not run. The first: {refusals[0]}")
    if device.calibration and device.calibration.runtime.is_noisy:
        warn(
            f"this machine is noisy: one model's time varied by {found.noise:.0%} meanwhile. "
            "Predictions will be rough; close other programs and calibrate again"
        )
    use = f"analyze and partition now use it for {suite.blank.dialect.suffix} models."
    if default not in files:
        use = f"Use it with --device {output}"
    elif not is_own:
        use = f"Use it with --device {default.stem}"
    return _profile(device, len(found.timings), files, use)


def _llama_cpp(
    threads: int | None, output: PathSource | None, progress: Callable[[str, float], None]
) -> Profile:
    with needing("torch", "calibrating llama.cpp"):
        from tensorplan.calibration.llama_cpp import calibrated_llama_cpp

    default = own_profile("gguf")
    files = _profile_files(default, Path(output).expanduser() if output else None)
    device, timings = calibrated_llama_cpp(threads, progress)
    write_profile(device := replace(device, name=default.stem), *files)
    use = "llm now uses it for llama.cpp." if default in files else f"Use it with --device {output}"
    return _profile(device, timings, files, use)


def _profile_files(default: Path, output: Path | None) -> list[Path]:
    """With an `output`, the profile is worth making even where no default can be kept."""
    if output is None:
        check_writable(default)
        return [default]
    check_writable(output)
    try:
        check_writable(default)
    except TensorplanError as error:
        warn(f"the profile will not become this machine's default: {error}")
        return [output]
    return [default, output]


def fit_profile(
    timings: PathSource, device: DeviceSource, output: PathSource, *, rows_of: str | None = None
) -> Profile:
    """Fits a GPU's profile to a CSV file of kernel timings. `device` gives its peak rates.

    `rows_of` chooses among the devices that the file names.
    """
    path, target, nominal = (
        Path(timings).expanduser(),
        Path(output).expanduser(),
        find_device(device),
    )
    table = read_table(path)
    check_writable(target)
    with blaming(path):
        if same_file(target, path):
            raise UsageError("the profile would replace these timings; give it another name")
        if rows_of is None and len(table) > 1:
            raise UsageError(f"choose one of its devices with --rows-of: {', '.join(table)}")
        if (hardware := next(iter(table)) if rows_of is None else rows_of) not in table:
            raise no_such("device", hardware, table)
        fitted = fitted_gpu(nominal, table[hardware], Runtime("eager kernels", hardware=hardware))
    fitted = replace(fitted, name=target.stem, source=f"fitted to {path.name}")
    write_profile(fitted, target)
    return _profile(fitted, len(table[hardware]), [target], f"Use it with --device {output}")
