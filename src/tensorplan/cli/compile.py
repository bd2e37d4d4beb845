"""Compile a model or a tuned plan to an object file for C."""

from argparse import ArgumentParser, Namespace

import tensorplan
from tensorplan.cli.options import (
    add_model_options,
    add_verify_option,
    load_model,
    pins,
    print_result,
    working,
)


def configure(parser: ArgumentParser) -> None:
    add_model_options(parser)
    summary = "the processor, such as x86-64-v3, znver4 or cortex-a76 (default: this machine's)"
    parser.add_argument("--cpu", metavar="NAME", help=summary)
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="the folder to write")
    add_verify_option(parser)


def run(arguments: Namespace) -> int:
    with working("compiling"):
        source = load_model(arguments) if arguments.signature else arguments.model
        compiled = tensorplan.compile(source, cpu=arguments.cpu, **pins(arguments))
        compiled.save(arguments.output, verify=arguments.verify)
    print_result(compiled, arguments)
    return 0
