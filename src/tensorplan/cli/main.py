"""Dispatch, and how errors, warnings and interrupts end a command."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

import tensorplan
from tensorplan.errors import TensorplanError, TensorplanWarning, printable, speaks_flags

_COMMANDS = (
    "demo",
    "shapes",
    "analyze",
    "llm",
    "optimize",
    "tune",
    "quantize",
    "compile",
    "partition",
    "extract",
    "memory",
    "run",
    "compare",
    "diff",
    "calibrate",
    "devices",
    "delegates",
)
_BUG = 70  # EX_SOFTWARE
_KILLED_BY = 128  # plus the signal's number, as shells report it
_SIGPIPE = 13


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    arguments.ends_process = argv is None
    atexit.register(gc.freeze)  # or Python takes a large graph apart, object by object, on exit
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments.ends_process:  # by an exception, so that temporary files are deleted
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_KILLED_BY + number))
    token = speaks_flags.set(True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", TensorplanWarning)
            warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
            status: int = arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _KILLED_BY + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit's flush fails too
        return _KILLED_BY + _SIGPIPE
    except Exception as error:
        if getattr(arguments, "debug", False):
            raise
        if isinstance(error, TensorplanError):
            _tell("error", error)
            return error.exit_status
        if isinstance(error, MemoryError):
            _tell("error", f"out of memory{f' ({error})' if str(error) else ''}; try smaller sizes")
            return TensorplanError.exit_status
        _tell("internal error", f"{error!r}\nThis is a bug in tensorplan; --debug shows where.")
        return _BUG
    finally:
        speaks_flags.reset(token)
    return status


def _parser() -> argparse.ArgumentParser:
    debug = argparse.ArgumentParser(add_help=False)
    debug.add_argument(
        "--debug", action="store_true", default=argparse.SUPPRESS, help="show errors' tracebacks"
    )
    summary = (tensorplan.__doc__ or "").partition("\n")[0]
    parser = argparse.ArgumentParser("tensorplan", description=summary, parents=[debug])
    parser.add_argument("--version", action="version", version=tensorplan.__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        module = import_module(f"tensorplan.cli.{name}")
        command = commands.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            parents=[debug],
            allow_abbrev=False,
        )
        command.add_argument("--json", action="store_true", help="print one JSON document")
        command.set_defaults(run=module.run)
        module.configure(command)
    return parser


def _tell(kind: str, message: object) -> None:
    print(f"{kind}: " + "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)
