"""Reading files without copying them, and replacing them without risking them."""

import mmap
import os
import secrets
import shutil
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from os import fsync
from pathlib import Path
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary, WeakValueDictionary

from tensorplan.errors import TensorplanError, UsageError

Chunk: TypeAlias = bytes | memoryview

# Smaller files are read. Windows cannot replace a mapped file, as `optimize -o` may have to.
_LEAST_MAPPED_BYTES = 2**31 if sys.platform == "win32" else 2**22
_mappings: "WeakKeyDictionary[mmap.mmap, Path]" = WeakKeyDictionary()
_is_durable: ContextVar[bool] = ContextVar("is_durable", default=True)


def map_file(path: Path) -> memoryview:
    """The file's bytes. Of a large one, only the pages that are touched take memory."""
    with path.open("rb") as file:
        if path.stat().st_size < _LEAST_MAPPED_BYTES:
            return memoryview(file.read())
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _mappings[mapping] = path.absolute()
    return memoryview(mapping)


def is_mapped_under(folder: Path) -> bool:
    """Whether this process still maps a file in the folder."""
    return any(path.is_relative_to(folder) for path in list(_mappings.values()))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lets in one writer at a time. The lock leaves no file, and ends with a crash."""
    with ExitStack() as stack:
        if sys.platform == "win32":
            from filelock import FileLock

            stack.enter_context(FileLock(folder / ".lock"))
        else:
            import fcntl

            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            with suppress(OSError):  # some network file systems cannot lock a folder
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def cache_folder(name: str) -> Path:
    """Where things of one kind are kept between runs. It may not exist yet."""
    from platformdirs import user_cache_path

    root = os.environ.get("TENSORPLAN_CACHE") or user_cache_path("tensorplan")
    return Path(root).expanduser() / name


class FileStamp(NamedTuple):
    inode: int
    size: int
    modified_ns: int

    @classmethod
    def of(cls, path: Path) -> "FileStamp | None":
        found = path.stat() if path.is_file() else None
        return found and cls(found.st_ino, found.st_size, found.st_mtime_ns)


class ModelFiles:
    """The files that a model reads its weights from, which must stay as they were on loading."""

    def __init__(self) -> None:
        self._stamps: dict[Path, FileStamp] = {}
        self._mapped: WeakValueDictionary[Path, mmap.mmap] = WeakValueDictionary()

    def check_same(self, path: Path) -> None:
        """Refuses a file that is not what it was when this was first asked."""
        if (now := FileStamp.of(path)) and self._stamps.setdefault(path, now) != now:
            raise _changed(path)

    def map(self, path: Path) -> memoryview:
        self.check_same(path)
        contents = map_file(path)
        if isinstance(contents.obj, mmap.mmap):
            self._mapped.setdefault(path, contents.obj)
        return contents

    def release_pages(self) -> None:
        """Stops the pages that were read from counting as this process's memory."""
        for mapping in list(self._mapped.values()):
            if sys.platform != "win32":
                mapping.madvise(mmap.MADV_DONTNEED)

    def check_mapped(self) -> None:
        """A mapping outlives a rename over its file, but not a write into it."""
        for path in list(self._mapped):
            then, now = self._stamps.get(path), FileStamp.of(path)
            if then and now and now.inode == then.inode and now != then:
                raise _changed(path)


def _changed(path: Path) -> TensorplanError:
    return TensorplanError(
        f"'{path.name}' has changed since the model was loaded from it; load the model again"
    )


def check_replaceable(path: Path, *suffixes: str) -> None:
    """So that a mistyped name for a report does not cost a model."""
    if path.is_dir():
        raise UsageError(f"this is a folder; name a file, such as report{suffixes[0]}")
    if path.is_file() and path.stat().st_size and path.suffix.lower() not in suffixes:
        raise UsageError(f"this file exists and is no {suffixes[0]} file; choose another name")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise TensorplanError("this is not UTF-8 text; save it as UTF-8") from error


def write_atomically(contents: Mapping[Path, Iterable[Chunk] | None]) -> None:
    """Writes each file beside its target, and renames them once all are on disk. None deletes one.

    The last file is the one that names the others, such as a model's graph. A full disk or an
    interrupt leaves the old files whole. Where others are replaced too, the old last file steps
    aside first, so that not even a kill leaves it beside new ones. A target that is still mapped
    keeps its old pages, where writing in place would end in SIGBUS.
    """
    token = secrets.token_hex(8)
    written = {path: chunks for path, chunks in contents.items() if chunks is not None}
    drafts = {path: path.with_name(f".{token}-{at}.tmp") for at, path in enumerate(written)}
    try:
        for path, chunks in written.items():
            with drafts[path].open("xb") as file:
                file.writelines(chunks)
                if _is_durable.get():
                    file.flush()
                    fsync(file.fileno())
            if path.is_file():
                shutil.copymode(path, drafts[path])
        *others, last = contents
        old = [path for path in others if path.is_file()]
        old = [last, *old] if old and last.is_file() else old
        aside = {path: path.with_name(f".{path.name}.{token}.old") for path in old}
        with _uninterrupted():
            _rename_all([*aside.items(), *((draft, path) for path, draft in drafts.items())])
            for path in aside.values():
                path.unlink()
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


@contextmanager
def without_syncing() -> Iterator[None]:
    """For files that need not outlast a crash. Most are deleted before they reach the disk."""
    token = _is_durable.set(False)
    try:
        yield
    finally:
        _is_durable.reset(token)


def _rename_all(moves: Sequence[tuple[Path, Path]]) -> None:
    """If one fails, those before it are undone."""
    with ExitStack() as undo:
        for source, target in moves:
            source.replace(target)
            undo.callback(target.replace, source)
        undo.pop_all()


def holds(path: Path, chunks: Sequence[Chunk]) -> bool:
    """Whether a file consists of just these bytes."""
    if not path.is_file() or path.stat().st_size != sum(map(len, chunks)):
        return False
    with path.open("rb") as file:
        return all(file.read(len(chunk)) == bytes(chunk) for chunk in chunks)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C and SIGTERM back, so that a model and its weights change together."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    handlers = {
        number: signal.signal(number, lambda caught, _: held.append(caught))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in held:
            signal.raise_signal(caught)


def same_file(one: str | os.PathLike[str], other: str | os.PathLike[str]) -> bool:
    """Whether both name one file or folder that exists, through links or in other letter case."""
    try:
        return Path(os.path.expanduser(one)).samefile(os.path.expanduser(other))  # noqa: PTH111
    except (OSError, ValueError):
        return False
