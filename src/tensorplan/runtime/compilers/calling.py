"""Calling a compiler in a child process, with a time limit, and keeping what it prints."""

import ctypes
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Generic, NamedTuple, TypeVar

from tensorplan.errors import UsageError
from tensorplan.isolation import CrashError, in_child

_T = TypeVar("_T")
_SECONDS_VARIABLE, _DEFAULT_SECONDS = "TENSORPLAN_COMPILER_SECONDS", 300
_LINES_QUOTED, _CHARS_QUOTED = 4, 300
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


class Outcome(NamedTuple, Generic[_T]):
    result: _T | None
    error: str  # on one line; empty if the call returned
    log: str


def logged_call(title: str, function: Callable[..., _T], *arguments: object) -> Outcome[_T]:
    """`function` is a module's top-level one. A crash is raised with the compiler's last words."""
    with TemporaryDirectory(prefix="tensorplan-") as folder:
        log = Path(folder, "log")
        log.touch()
        try:
            result, error = in_child(_logging_to, log, function, arguments, seconds=_seconds())
        except CrashError as crash:
            lines = [line for line in _read(log).splitlines() if line.strip()][-_LINES_QUOTED:]
            quoted = "".join(f"\n  {line:.{_CHARS_QUOTED}}" for line in lines)
            cure = f" ({_SECONDS_VARIABLE} raises the limit)" * ("took over" in str(crash))
            said = f". It last said:{quoted}" if lines else ", and said nothing"
            raise CrashError(f"{title} did not finish: {crash}{cure}{said}") from None
        return Outcome(result, error, _read(log))


def _seconds() -> int:
    given = os.environ.get(_SECONDS_VARIABLE) or str(_DEFAULT_SECONDS)
    if not given.isdecimal() or not 0 < int(given[:9]) < 10**6:
        raise UsageError(f"{_SECONDS_VARIABLE} must be from 1 to 999999, not {given!r:.40}")
    return int(given)


def _read(log: Path) -> str:
    return _COLOURS.sub("", log.read_text("utf-8", "replace"))


def _logging_to(
    log: Path, function: Callable[..., _T], arguments: tuple[object, ...]
) -> tuple[_T | None, str]:
    """Runs in the child. Compilers print from C, so the descriptors themselves are redirected."""
    silence = os.dup(2)
    with log.open("ab", buffering=0) as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    try:
        return function(*arguments), ""
    except (Exception, SystemExit) as error:  # each compiler has errors of its own
        return None, " ".join(str(error).split()) or type(error).__name__
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush(None)
        os.dup2(silence, 1)
        os.dup2(silence, 2)
        os.close(silence)
