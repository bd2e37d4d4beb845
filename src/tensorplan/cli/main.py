"""Dispatch, and how errors, warnings and interrupts end a command."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Mapping, Sequence
from importlib import import_module
from itertools import chain
from types import ModuleType

import tensorplan
from tensorplan.cli.exports import check_report_paths
from tensorplan.errors import TensorplanError, TensorplanWarning, printable, speaks_flags

_COMMANDS_BY_JOB = {
    "to begin": ("demo",),
    "to make a model faster or smaller": ("tune", "quantize", "optimize"),
    "to learn what it costs": ("analyze", "shapes", "llm", "diff", "calibrate", "devices"),
    "to put it on a device": ("partition", "memory", "compile", "extract", "delegates"),
    "to run and check it": ("run", "compare"),
}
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
            check_report_paths(arguments)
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
    modules = {
        name: import_module(f"tensorplan.cli.{name}")
        for name in chain.from_iterable(_COMMANDS_BY_JOB.values())
    }
    parser = argparse.ArgumentParser(
        "tensorplan",
        description=f"{summary}\n\n{_listing(modules)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        parents=[debug],
    )
    parser.add_argument("--version", action="version", version=tensorplan.__version__)
    commands = parser.add_subparsers(
        metavar="COMMAND", required=True, help="one of the above; COMMAND --help has its options"
    )
    for name, module in modules.items():
        command = commands.add_parser(
            name, description=module.__doc__, parents=[debug], allow_abbrev=False
        )
        command.add_argument("--json", action="store_true", help="print one JSON document")
        command.set_defaults(run=module.run)
        module.configure(command)
    return parser


def _listing(modules: Mapping[str, ModuleType]) -> str:
    """The commands under their jobs. argparse itself can list them only as one group."""
    width = max(map(len, modules))
    return "\n\n".join(
        "\n".join([f"{job}:", *(f"  {name:{width}}  {modules[name].__doc__}" for name in names)])
        for job, names in _COMMANDS_BY_JOB.items()
    )


def _tell(kind: str, message: object) -> None:
    print(f"{kind}: " + "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)
