"""Find the fastest way to run a model on this machine, within an error."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

import tensorplan
from tensorplan.cli.exports import add_html_option, check_html, export_html
from tensorplan.cli.options import add_model_options, load_model, pins, print_result


def configure(parser: ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="for the plan")
    parser.add_argument(
        "--max-error",
        metavar="E",
        type=_share,
        help="the relative L2 distance allowed, such as 0.01 or 1%% (default: rounding only)",
    )
    parser.add_argument(
        "--inputs",
        metavar="F.npz",
        nargs="+",
        action="extend",
        help="real samples, stacked along a first axis (default: seeded ones)",
    )
    parser.add_argument("--goal", choices=["speed", "size"], help="default: speed")
    parser.add_argument("--threads", metavar="N", type=int, help="default: what is fastest")
    parser.add_argument("--seconds", metavar="S", type=float, help="for the search (default: 240)")
    parser.add_argument(
        "--backend",
        metavar="B",
        dest="backends",
        action="append",
        help="try only this engine; may be repeated (default: all that are installed)",
    )
    add_html_option(parser)


def _share(text: str) -> float:
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise ArgumentTypeError(f"expected a number such as 0.01 or 1%, found {text!r}") from None


def run(arguments: Namespace) -> int:
    keys = ("output", "max_error", "inputs", "goal", "threads", "seconds", "backends")
    given = {key: item for key in keys if (item := getattr(arguments, key)) is not None}
    sizes = {key: pins(arguments)[key] for key in ("shapes", "dims", "values")}
    check_html(arguments.html)
    tuning = tensorplan.tune(load_model(arguments), **given, **sizes)
    export_html(tuning, arguments.html)
    print_result(tuning, arguments)
    return 0
