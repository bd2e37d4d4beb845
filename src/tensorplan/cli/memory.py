"""Size a model's RAM and flash on a microcontroller, and cut them."""

from argparse import ArgumentParser, Namespace

import tensorplan
from tensorplan.cli.budgets import add_limit_options, enforce, limits
from tensorplan.cli.exports import add_html_option, export_html
from tensorplan.cli.options import (
    add_model_options,
    add_verify_option,
    load_model,
    pins,
    print_result,
    working,
)
from tensorplan.heap import gc_paused


def configure(parser: ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="write a model that needs less, with the same outputs"
    )
    parser.add_argument(
        "--kernels",
        metavar="LIBRARY",
        help="to plan for: reference (the default), cmsis-nn, cmsis-nn-helium or esp-nn",
    )
    parser.add_argument(
        "--pointer-bits", type=int, choices=(32, 64), default=32, help="of the target (default: 32)"
    )
    add_verify_option(parser)
    add_html_option(parser)
    parser.add_argument(
        "--device", metavar="D", help="to time the work that strips add (default: a nominal core)"
    )
    add_limit_options(parser)


def run(arguments: Namespace) -> int:
    with gc_paused(until_exit=arguments.ends_process):
        return _run(arguments)


def _run(arguments: Namespace) -> int:
    model = load_model(arguments)
    with working("planning"):
        memory = tensorplan.memory(
            model,
            kernels=arguments.kernels,
            pointer_bits=arguments.pointer_bits,
            output=arguments.output,
            verify=arguments.verify,
            device=arguments.device,
            **limits(arguments),
            **pins(arguments),
        )
        export_html(memory, arguments.html)
    print_result(memory, arguments)
    enforce(memory.over_budget)
    return 0
