"""Write one quantized file for a target, within an error."""

from argparse import ArgumentParser, Namespace

import tensorplan
from tensorplan.cli.budgets import add_limit_options
from tensorplan.cli.options import (
    add_keep_option,
    add_max_error_option,
    add_model_options,
    add_preprocessing_options,
    add_samples_option,
    print_result,
    search_arguments,
)

_KEYWORDS = ("target", "precision", "chip", "max_ram", "max_flash")


def configure(parser: ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument(
        "--for",
        metavar="T",
        dest="target",
        required=True,
        help="qnn-htp, ethos-u55, ethos-u85, tflite-micro, litert, float16 or bfloat16",
    )
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="the file to write")
    add_samples_option(parser, "ranges are fitted to some, and the error is judged on the others")
    add_max_error_option(parser, "10%% for integers, 1%% for float16")
    add_keep_option(parser)
    parser.add_argument(
        "--precision", metavar="P", help="for every layer, such as int8 (default: one for each)"
    )
    parser.add_argument("--chip", metavar="NAME", help="as in `partition`; for float16, webgpu")
    parser.add_argument("--threads", metavar="N", type=int, help="on which candidates run here")
    parser.add_argument("--seconds", metavar="S", type=float, help="for the search (default: 600)")
    add_limit_options(parser)
    add_preprocessing_options(parser)


def run(arguments: Namespace) -> int:
    print_result(tensorplan.quantize(**search_arguments(arguments, _KEYWORDS)), arguments)
    return 0
