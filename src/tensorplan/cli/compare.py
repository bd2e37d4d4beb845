"""Say whether two models agree, and find the node at which they part."""

import sys
from argparse import ArgumentParser, Namespace

import tensorplan
from tensorplan.cli.exports import add_html_option, export_html
from tensorplan.cli.options import (
    add_input_options,
    add_keep_option,
    add_max_error_option,
    add_preprocessing_options,
    add_samples_option,
    by_name,
    pins,
    print_result,
)
from tensorplan.errors import CheckError, printable, warn

_KEYWORDS = (
    *("max_error", "backend", "provider", "reference_backend", "reference_provider"),
    *("unoptimized_reference", "processor", "image_size", "mean", "std"),
)


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("reference", metavar="REFERENCE", help="the model or plan that is right")
    parser.add_argument("other", metavar="OTHER", help="the model or plan to judge")
    add_samples_option(parser, "default: seeded ones")
    add_max_error_option(parser, "only rounding")
    add_keep_option(parser)
    parser.add_argument("--backend", metavar="B", help="the engine for OTHER")
    parser.add_argument("--provider", metavar="P", help="what that engine runs on, such as CUDA")
    parser.add_argument("--reference-backend", metavar="B", help="the engine for REFERENCE")
    parser.add_argument("--reference-provider", metavar="P", help="what that engine runs on")
    parser.add_argument(
        "--unoptimized-reference",
        action="store_true",
        help="run REFERENCE without its engine's fusions and default delegate",
    )
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="write the smallest part that shows the difference"
    )
    add_preprocessing_options(parser)
    add_html_option(parser)
    add_input_options(parser)


def run(arguments: Namespace) -> int:
    inputs = arguments.inputs or []
    reference, other = (
        tensorplan.load(model, signature=arguments.signature) if arguments.signature else model
        for model in (arguments.reference, arguments.other)
    )
    result = tensorplan.compare(
        reference,
        other,
        inputs=inputs if inputs[1:] else next(iter(inputs), None),
        keep=by_name("--keep", arguments.keep),
        **{key: getattr(arguments, key) for key in _KEYWORDS},
        **pins(arguments),
    )
    export_html(result, arguments.html)
    print_result(result, arguments)
    if arguments.output and result.first_divergence:
        files = ", ".join(map(str, result.save(arguments.output)))
        print(printable(f"wrote {files}"), file=sys.stderr)
    elif arguments.output:
        warn("no node diverges, so no part was written")
    return 0 if result.agrees else CheckError.exit_status
