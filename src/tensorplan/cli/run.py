"""Run a model, a plan or an input pipeline, and time it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import tensorplan
from tensorplan.cli.options import (
    add_input_options,
    add_max_error_option,
    load_runnable_model,
    pins,
    print_result,
    working,
)
from tensorplan.errors import CheckError, UsageError
from tensorplan.files import same_file


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL|DIR", help="a model, or a plan's folder")
    add_input_options(parser)
    parser.add_argument(
        "--inputs",
        metavar="S",
        type=Path,
        action="append",
        help="an .npz file, or raw samples for a tuned plan (default: seeded ones)",
    )
    parser.add_argument("--outputs", metavar="F.npz", help="write the outputs")
    parser.add_argument("--backend", metavar="B", help="the engine for a model or delegated pieces")
    parser.add_argument("--provider", metavar="P", help="what that engine runs on, such as CUDA")
    parser.add_argument("--threads", metavar="N", type=int, help="for each engine")
    parser.add_argument(
        "--repeat", metavar="N", type=int, default=1, help="warm up, and give the median of N runs"
    )
    parser.add_argument("--take", metavar="N", type=int, help="of a pipeline's elements")
    parser.add_argument("--check", action="store_true", help="compare with the whole model")
    parser.add_argument("--against", metavar="MODEL", help="--check, with this as the whole model")
    add_max_error_option(parser, "what a plan was tuned to, or rounding")


def run(arguments: Namespace) -> int:
    inputs = arguments.inputs or []
    if arguments.outputs and any(same_file(arguments.outputs, file) for file in inputs):
        raise UsageError("--outputs would replace the inputs; choose another name")
    with working("running"):
        result = tensorplan.run(
            load_runnable_model(arguments) if arguments.signature else arguments.model,
            inputs if inputs[1:] else next(iter(inputs), None),
            backend=arguments.backend,
            provider=arguments.provider,
            threads=arguments.threads,
            repeat=arguments.repeat,
            take=arguments.take,
            check=arguments.against or arguments.check,
            max_error=arguments.max_error,
            **pins(arguments),
        )
    if arguments.outputs:
        result.save(arguments.outputs)
    print_result(result, arguments)
    if result.mismatches:
        raise CheckError("\n".join(result.mismatches))
    return 0
