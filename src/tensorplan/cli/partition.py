"""Split a model between host and accelerator, and say if that pays."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

import tensorplan
from tensorplan.cli.budgets import byte_size, enforce
from tensorplan.cli.exports import add_html_option, export_html
from tensorplan.cli.options import (
    add_model_options,
    add_verify_option,
    assignment,
    load_runnable_model,
    pins,
    print_result,
    working,
)


def configure(parser: ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument(
        "--delegate", metavar="D", required=True, help="a name from `delegates`, or a TOML file"
    )
    parser.add_argument("--chip", metavar="NAME", help="one of the delegate's chips to compile for")
    parser.add_argument(
        "--confirm",
        action=BooleanOptionalAction,
        help="insist on the delegate's compiler, or use its table alone; by default it is asked "
        "if it works here",
    )
    parser.add_argument(
        "--measure",
        action=BooleanOptionalAction,
        help="insist on timing both sides, or never do; by default they are timed if both run here",
    )
    parser.add_argument(
        "--strategy",
        choices=("best", "all"),
        default="best",
        help="the least predicted time (the default), or all that the delegate takes",
    )
    parser.add_argument(
        "--rewrite-to-fit",
        action="store_true",
        help="pin, optimize and rewrite the model until the delegate takes all that it can",
    )
    parser.add_argument(
        "--pin",
        metavar="NODE=SIDE",
        type=assignment("NODE=host or NODE=delegate", str),
        action="append",
        default=[],
        help="put a node, an op or a pattern of names on a side, host or delegate; repeatable",
    )
    parser.add_argument(
        "--max-ram",
        metavar="SIZE",
        type=byte_size,
        help="for an Ethos-U's arena, such as 96KiB; exit 1 if no setting of Vela's keeps it",
    )
    parser.add_argument("--device", metavar="D", help="the profile of the delegate's device")
    parser.add_argument("--host", metavar="D", help="the profile of the host")
    parser.add_argument("-o", "--output", metavar="DIR", help="write the pieces and plan.json")
    add_verify_option(parser)
    add_html_option(parser)


def run(arguments: Namespace) -> int:
    model = load_runnable_model(arguments)
    with working("planning"):
        plan = tensorplan.partition(
            model,
            arguments.delegate,
            chip=arguments.chip,
            confirm=arguments.confirm,
            measure=arguments.measure,
            strategy=arguments.strategy,
            rewrite_to_fit=arguments.rewrite_to_fit,
            max_ram=arguments.max_ram,
            pin=dict(arguments.pin),
            device=arguments.device,
            host=arguments.host,
            **pins(arguments),
        )
        if arguments.output and not plan.over_budget:
            plan.save(arguments.output, verify=arguments.verify)
        export_html(plan, arguments.html)
    print_result(plan, arguments)
    enforce(plan.over_budget)
    return 0
