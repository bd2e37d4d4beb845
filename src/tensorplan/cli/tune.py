"""Find the fastest way to run a model here, within an error."""

from argparse import ArgumentParser, Namespace

import tensorplan
from tensorplan.cli.exports import add_html_option, export_html
from tensorplan.cli.options import (
    add_keep_option,
    add_max_error_option,
    add_model_options,
    add_preprocessing_options,
    add_samples_option,
    print_result,
    search_arguments,
)

_KEYWORDS = ("goal", "clients", "backends", "provider")


def configure(parser: ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="for the plan")
    add_max_error_option(parser, "rounding only")
    add_keep_option(parser)
    add_samples_option(parser, "default: seeded ones")
    parser.add_argument(
        "--goal",
        choices=["speed", "size", "tail"],
        help="tail is the 99th percentile of latency (default: speed)",
    )
    parser.add_argument("--clients", metavar="N", type=int, help="callers at once, to tune for")
    parser.add_argument("--threads", metavar="N", type=int, help="default: what is fastest")
    parser.add_argument("--seconds", metavar="S", type=float, help="for the search (default: 240)")
    parser.add_argument(
        "--backend",
        metavar="B",
        dest="backends",
        action="append",
        help="try only this engine; may be repeated (default: all that are installed)",
    )
    parser.add_argument(
        "--provider", metavar="P", help="a device to search on, such as cuda or GPU"
    )
    add_preprocessing_options(parser)
    add_html_option(parser)


def run(arguments: Namespace) -> int:
    tuning = tensorplan.tune(**search_arguments(arguments, _KEYWORDS))
    export_html(tuning, arguments.html)
    print_result(tuning, arguments)
    return 0
