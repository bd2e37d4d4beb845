"""Compare two models' work, memory, time and interface."""

from argparse import ArgumentParser, Namespace

import tensorplan
from tensorplan.cli.budgets import add_budget_options, budget, enforce
from tensorplan.cli.exports import add_html_option, export_html
from tensorplan.cli.options import add_input_options, pins, print_result, working


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="the model to compare with")
    parser.add_argument("b", metavar="B", help="the new model")
    parser.add_argument(
        "--device", metavar="D", help="a name from `devices`, or a profile (default: this machine)"
    )
    add_html_option(parser)
    add_input_options(parser)
    add_budget_options(parser, "exit 1 if B exceeds one")


def run(arguments: Namespace) -> int:
    a, b = (tensorplan.load(m, signature=arguments.signature) for m in (arguments.a, arguments.b))
    with working("comparing"):
        diff = tensorplan.diff(
            a, b, device=arguments.device, **budget(arguments), **pins(arguments)
        )
        export_html(diff, arguments.html)
    print_result(diff, arguments)
    enforce(diff.over_budget)
    return 0
