"""Find whether a language model fits, and how many tokens a second it makes."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

import tensorplan
from tensorplan.cli.budgets import byte_size, enforce
from tensorplan.cli.exports import add_html_option, export_csv, export_html
from tensorplan.cli.options import add_devices_option, print_result, working

_SIZES = {
    "prompt": "tokens in each request (default: 512)",
    "generate": "tokens in each answer (default: 128)",
    "batch": "requests at once (default: 1)",
    "gpus": "GPUs that the model is split among (default: 1)",
}
_OTHERS = ("device", "weights", "cache", "largest", "max_memory", "measure")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a folder or hf://owner/repo with a config.json, or an ONNX decoder or its folder",
    )
    group = parser.add_argument_group("sizes (several, as in 1,8,64, make a sweep)")
    for name, summary in _SIZES.items():
        group.add_argument(f"--{name}", metavar="N", type=_numbers, help=summary)
    add_devices_option(parser)
    parser.add_argument(
        "--weights", metavar="T", help="as if they were a dtype, or fp8, int4, nvfp4 or mxfp4"
    )
    parser.add_argument("--cache", metavar="T", help="likewise for the cached keys and values")
    parser.add_argument("--largest", choices=("batch", "context"), help="find the most that fits")
    parser.add_argument(
        "--max-memory",
        metavar="SIZE",
        type=byte_size,
        help="a budget over all GPUs, such as 2GB; exit 1 if it is exceeded",
    )
    parser.add_argument(
        "--measure",
        action="store_true",
        help="also generate with an ONNX decoder here, and time it",
    )
    add_html_option(parser)
    parser.add_argument("--csv", metavar="FILE", help="write a row for each case")


def run(arguments: Namespace) -> int:
    options = {name: getattr(arguments, name) for name in (*_SIZES, *_OTHERS)}
    model = tensorplan.load(arguments.model)
    with working("generating" if arguments.measure else "analyzing"):
        generation = tensorplan.llm(model, **options)
        export_html(generation, arguments.html)
    if arguments.csv:
        export_csv(generation.to_csv(), arguments.csv)
    print_result(generation, arguments)
    enforce(generation.over_budget)
    return 0


def _numbers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(
            f"expected a number, or several as in 1,8, not {text!r:.40}"
        ) from None
