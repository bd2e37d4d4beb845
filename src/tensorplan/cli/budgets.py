"""The options that turn a command into a check for CI."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from decimal import Decimal
from typing import Any

from tensorplan.errors import CheckError

_SIZE = re.compile(r"(?P<number>[\d_.]+(e\d+)?) *((?P<prefix>[kmgt])(?P<binary>i)?)?b?")


def add_budget_options(parser: ArgumentParser, summary: str) -> None:
    group = parser.add_argument_group(f"budgets ({summary})")
    group.add_argument("--max-latency-ms", metavar="MS", type=float, help="for one run")
    group.add_argument(
        "--max-memory",
        metavar="SIZE",
        type=byte_size,
        help="for weights and activations in one memory, such as 500MB or 2GiB",
    )


def add_limit_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("a microcontroller's budgets (exit 1 if one is exceeded)")
    for flag, summary in {
        "--max-ram": "for the arena, such as 96KiB",
        "--max-flash": "for the model's file, such as 1MiB",
    }.items():
        group.add_argument(flag, metavar="SIZE", type=byte_size, help=summary)


def limits(arguments: Namespace) -> dict[str, Any]:
    """The options as the API's keyword arguments."""
    return {"max_ram": arguments.max_ram, "max_flash": arguments.max_flash}


def budget(arguments: Namespace) -> dict[str, Any]:
    """The options as the API's keyword arguments."""
    return {"max_latency_ms": arguments.max_latency_ms, "max_memory_bytes": arguments.max_memory}


def byte_size(text: str) -> float:
    if not (parts := _SIZE.fullmatch(text.strip().lower())):
        raise ArgumentTypeError(
            f"expected bytes, or a size such as 500MB or 2GiB, not {text!r:.40}"
        )
    power = " kmgt".index(parts["prefix"] or " ")
    unit: int = (1024 if parts["binary"] else 1000) ** power
    return float(Decimal(parts["number"]) * unit)


def enforce(breaches: list[str]) -> None:
    if breaches:
        raise CheckError("\n".join(breaches))
