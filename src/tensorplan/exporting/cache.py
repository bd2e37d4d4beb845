"""Exports that are made once, in a child process, and kept in the user's cache folder."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from tempfile import mkdtemp
from typing import TypeAlias

from tensorplan.errors import ModelError, TensorplanError, needing
from tensorplan.files import FileStamp, cache_folder, is_mapped_under
from tensorplan.isolation import CrashError, end_child, in_child
from tensorplan.limits import EXPORT_SECONDS
from tensorplan.scratch import new_folder

MODEL_FILE, PREPROCESSING_FILE = "model.onnx", "tensorplan-preprocessing.json"
NO_PREPROCESSING_FILE = "tensorplan-no-preprocessing.txt"  # which says why there is none
Progress: TypeAlias = Callable[[str], AbstractContextManager[object]]  # shows a title meanwhile
EXPORTING = "exporting to ONNX, and checking that against PyTorch"
_MOST_BYTES = 10 * 10**9
_IN_USE_SECONDS = 2 * EXPORT_SECONDS  # since its last use, for which a command may still read one
_MADE_BY = ("exporting", "preprocessing", "formats/pytorch")
_DRAFT = ".draft-"
_OWN_NAME = re.compile(rf"[0-9a-f]{{32}}|{re.escape(_DRAFT)}\w+")


def require(packages: Iterable[str], purpose: str) -> list[str]:
    """Their versions, without importing them."""
    with needing("export", purpose):
        try:
            return [version(package) for package in packages]
        except PackageNotFoundError as error:
            raise ModuleNotFoundError(name=error.name) from error


def cached(job: str, source: object, files: Iterable[Path], versions: Sequence[str]) -> Path:
    """The folder that `job`, a function of this package, fills from `source`.

    It holds until one of `files`, a library or the code that made it changes.
    """
    stamps = [(str(path.resolve()), FileStamp.of(path)) for path in sorted(files)]
    digest = hashlib.sha256(repr([job, source, stamps, versions]).encode())
    for package in _MADE_BY:
        for module in sorted((Path(__file__).parents[1] / package).glob("*.py")):
            digest.update(module.read_bytes())
    if (folder := cache_folder("exports") / digest.hexdigest()[:32]).is_dir():
        with suppress(OSError):  # a cache may be read-only
            os.utime(folder)
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(mkdtemp(dir=folder.parent, prefix=_DRAFT))
    except OSError:  # without a cache, the next command is only slower
        draft = folder = new_folder()
    try:
        in_child(_run, job, source, draft, seconds=EXPORT_SECONDS)
        end_child()  # Windows renames no folder that has a file open
        try:
            draft.rename(folder)
        except OSError:  # another process has made the same one, or a scanner holds a file
            folder = folder if folder.is_dir() else draft
    except CrashError as error:
        raise ModelError(f"the export failed: {error}") from error
    finally:
        end_child()  # which frees PyTorch's memory
        if draft != folder:
            shutil.rmtree(draft, ignore_errors=True)
    prune(cache_folder("exports"))
    return folder


def prune(exports: Path, most_bytes: int = _MOST_BYTES) -> None:
    """Deletes abandoned drafts, and the exports that were used longest ago until the rest fit."""
    entries = []
    for folder in exports.glob("*/"):
        with suppress(OSError):  # another process is pruning too
            if _OWN_NAME.fullmatch(folder.name):
                size = sum(file.stat().st_size for file in folder.iterdir())
                entries.append((time.time() - folder.stat().st_mtime, size, folder))
    total = sum(size for _, size, _ in entries)
    for idle_s, size, folder in sorted(entries, reverse=True):
        is_spare = total > most_bytes or folder.name.startswith(_DRAFT)
        if is_spare and idle_s > _IN_USE_SECONDS and not is_mapped_under(folder):
            draft = folder.with_name(_DRAFT + folder.name.removeprefix(_DRAFT))
            with suppress(OSError):  # renamed first, so that half an export is never found
                shutil.rmtree(folder.rename(draft))
                total -= size


def _run(job: str, source: object, folder: Path) -> None:
    """Runs in the child, which keeps PyTorch out of the caller's process, and off the network."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    module, _, function = job.partition(".")
    with needing("export", "exporting a model"):
        try:
            getattr(import_module(f"{__package__}.{module}"), function)(source, folder)
        except (TensorplanError, MemoryError):
            raise
        except Exception as error:  # each library has errors of its own, with no common base
            if isinstance(error, ModuleNotFoundError) and error.name:  # a broken package has none
                raise
            raise ModelError(f"the export failed: {cause_of(error)}") from None


def cause_of(error: BaseException) -> str:
    """PyTorch's exporter wraps the cause in a page of advice."""
    while error.__cause__:
        error = error.__cause__
    return f"{' '.join(str(error).split()):.400}" or type(error).__name__
