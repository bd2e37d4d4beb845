"""Count a model's work and memory, and time it on a device."""

from argparse import ArgumentParser, Namespace
from typing import Any

import tensorplan
from tensorplan.cli.budgets import add_budget_options, add_limit_options, budget, enforce, limits
from tensorplan.cli.exports import add_html_option, export_csv, export_html
from tensorplan.cli.options import (
    add_devices_option,
    add_model_options,
    load_model,
    pins,
    print_result,
    working,
)
from tensorplan.errors import UsageError, option
from tensorplan.heap import gc_paused


def configure(parser: ArgumentParser) -> None:
    add_model_options(parser, sweeps=True)
    add_devices_option(parser)
    parser.add_argument(
        "--measure", action="store_true", help="also run the model here, and time it"
    )
    add_html_option(parser)
    parser.add_argument("--csv", metavar="FILE", help="write a row for each node, or swept case")
    parser.add_argument(
        "--largest", metavar="DIM", help="find the largest size of a dim that keeps the budgets"
    )
    add_budget_options(parser, "exit 1 if one is exceeded")
    add_limit_options(parser)


def run(arguments: Namespace) -> int:
    options, devices = pins(arguments) | budget(arguments), arguments.device or [None]
    is_sweep = any(len(choices) > 1 for choices in (devices, *options["dims"].values()))
    if is_sweep or arguments.largest:
        return _report(_sweep(arguments, devices, options), arguments)
    with gc_paused(until_exit=arguments.ends_process):
        return _report(_analyze(arguments, devices, options), arguments)


def _report(result: "tensorplan.Analysis | tensorplan.Sweep", arguments: Namespace) -> int:
    if arguments.csv:
        export_csv(result.to_csv(), arguments.csv)
    print_result(result, arguments)
    enforce(result.over_budget)
    return 0


def _analyze(
    arguments: Namespace, devices: list[Any], options: dict[str, Any]
) -> "tensorplan.Analysis":
    options["dims"] = {name: size for name, (size,) in options["dims"].items()}
    model = load_model(arguments)
    with working("analyzing"):
        analysis = tensorplan.analyze(
            model, device=devices[0], measure=arguments.measure, **limits(arguments), **options
        )
        export_html(analysis, arguments.html)
    return analysis


def _sweep(arguments: Namespace, devices: list[Any], options: dict[str, Any]) -> "tensorplan.Sweep":
    for name in ("html", "measure", *limits(arguments)):
        if getattr(arguments, name):
            raise UsageError(
                f"{option(name)} shows one case: give one --device, and one size for each --dim"
            )
    model = load_model(arguments)
    with working("analyzing"):
        return tensorplan.sweep(model, devices=devices, largest=arguments.largest, **options)
