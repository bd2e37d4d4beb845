"""The errors and warnings that users see."""

import re
import shlex
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches

_MAX_CHOICES_SHOWN = 30
_held_warnings: ContextVar[list[str] | None] = ContextVar("held_warnings", default=None)
speaks_flags: ContextVar[bool] = ContextVar("speaks_flags", default=False)
"""Whether messages are for someone at the command line, or for a Python program."""

_FLAGS = {"dims": "dim", "shapes": "shape", "values": "value", "max_memory_bytes": "max-memory"}


class TensorplanError(Exception):
    """Bad input or usage. The message names the cause and, where it can, the cure."""

    exit_status = 2


class ModelError(TensorplanError):
    """A file is not a well-formed model."""


class ShapeError(ModelError):
    """A node cannot run on the inputs that reach it."""


class ContradictionError(ShapeError):
    """A ShapeError that no runtime is lenient about, such as a reshape that loses elements."""


class LimitError(TensorplanError):
    """An input is past one of the limits in `tensorplan.limits`."""


class UsageError(TensorplanError):
    """An argument does not fit the model or the command."""


class MachineError(TensorplanError):
    """This machine lacks something, such as room on a disk. No model or file is to blame."""


class CheckError(TensorplanError):
    """A check that the command makes has failed."""

    exit_status = 1


class TensorplanWarning(UserWarning):
    """The work went on, but the user should know of something."""


def warn(message: str) -> None:
    if (held := _held_warnings.get()) is None:
        warnings.warn(message, TensorplanWarning, stacklevel=2)
    else:
        held.append(message)


@contextmanager
def holding_warnings() -> Iterator[list[str]]:
    """Lists this thread's warnings in place of giving them. `warnings` would filter them all."""
    held: list[str] = []
    token = _held_warnings.set(held)
    try:
        yield held
    finally:
        _held_warnings.reset(token)


@contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Opens the message of any error raised inside with `subject`, usually a file."""
    try:
        yield
    except MachineError:
        raise
    except TensorplanError as error:
        if not str(error).startswith(f"{subject}: "):
            error.args = (f"{subject}: {error}",)
        raise
    except OSError as error:
        raise TensorplanError(f"{subject}: {error.strerror or error}") from error


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Turns a failed import inside into the command that installs an extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise TensorplanError(f"{purpose} needs {error.name}; {install_hint(extra)}") from error


def install_hint(extra: str) -> str:
    return f"run: {command_line(['pip', 'install', f'tensorplan[{extra}]'])}"


def option(keyword: str, value: object = None, /, **by_name: object) -> str:
    """An option as the reader would type it: a flag of a command, or an argument in Python."""
    if speaks_flags.get():
        flag = f"--{_FLAGS.get(keyword, keyword.replace('_', '-'))}"
        given = [f"{flag} {name}={item}" for name, item in by_name.items()]
        return " ".join(given) or (flag if value is None or value is True else f"{flag} {value}")
    if by_name:
        return f"{keyword}={{{', '.join(f'{name!r}: {item}' for name, item in by_name.items())}}}"
    shown = value if value == "N" else repr(value)  # N stands for a number
    return f"`{keyword}`" if value is None else f"{keyword}={shown}"


def no_such(kind: str, name: str, choices: Iterable[str]) -> UsageError:
    """The error for a mistyped name: it suggests the nearest choice and lists them all."""
    known = list(choices)
    message = f"no {kind} is named '{name}'."
    if nearest := get_close_matches(name.lower(), known, n=1):
        message += f" Did you mean '{nearest[0]}'?"
    listed = ", ".join(known[:_MAX_CHOICES_SHOWN]) or "none"
    if len(known) > _MAX_CHOICES_SHOWN:
        listed += f" and {len(known) - _MAX_CHOICES_SHOWN} more"
    return UsageError(f"{message} Choices: {listed}")


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that a name cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def command_line(words: Sequence[str]) -> str:
    """Quoted for this system's shell. That of Windows keeps single quotes as part of a word."""
    if sys.platform != "win32":
        return shlex.join(words)
    return " ".join(
        word if re.fullmatch(r"[\w.:/\\=-]+", word) else _in_quotes(word) for word in words
    )


def _in_quotes(word: str) -> str:
    """No quoting hides these signs from both cmd and PowerShell, so they are replaced."""
    return '"' + re.sub(r'["`$%!\u201c-\u201e]', "?", word) + '"'
