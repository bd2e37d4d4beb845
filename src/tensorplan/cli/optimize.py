"""Simplify a model's graph, and check that its outputs stay the same."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path

import tensorplan
from tensorplan.cli.options import (
    add_input_options,
    add_verify_option,
    load_runnable_model,
    pins,
    print_json,
    print_result,
)
from tensorplan.errors import UsageError, blaming, printable
from tensorplan.heap import gc_paused


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", nargs="?", help="a model's path, or hf://owner/repo/path"
    )
    parser.add_argument("-o", "--output", metavar="OUT", help="where to write it; may be MODEL")
    add_input_options(parser)
    parser.add_argument("--opset", metavar="N", type=int, help="raise an ONNX model's opset first")
    parser.add_argument(
        "--freeze", action="store_true", help="inline a SavedModel's variables and calls"
    )
    parser.add_argument(
        "--assume",
        metavar="FACT,...",
        action="append",
        help="let rewrites rely on: nonempty, nonempty=DIM, named-dims, small-sizes, stored-shapes",
    )
    add_verify_option(parser)
    parser.add_argument("--inputs", metavar="F.npz", help="check on these (default: seeded ones)")
    parser.add_argument("--device", metavar="D", help="to time both on (default: this machine)")
    group = parser.add_argument_group("rules")
    group.add_argument("--list-rules", action="store_true", help="show them, and do nothing else")
    for flag, summary in {
        "--only": "run just these",
        "--add": "also run these, which are off by default",
        "--skip": "leave these out",
    }.items():
        group.add_argument(flag, metavar="RULE,...", type=_names, action="extend", help=summary)
    group.add_argument("--trace", action="store_true", help="print each rewrite on stderr")


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def run(arguments: Namespace) -> int:
    if arguments.list_rules:
        return _list_rules(arguments)
    if not (arguments.model and arguments.output):
        raise UsageError("name the model and where to write it: optimize MODEL -o OUT")
    # A check that fails rewrites many times over, and each copy's weights must then be freed.
    with nullcontext() if arguments.verify else gc_paused(until_exit=arguments.ends_process):
        return _optimize(arguments)


def _optimize(arguments: Namespace) -> int:
    from tensorplan.formats import check_name

    model = load_runnable_model(arguments)
    with blaming(arguments.output):  # before the work, which may take minutes
        check_name(model, Path(arguments.output))
    result = tensorplan.optimize(
        model,
        verify=arguments.verify,
        inputs=arguments.inputs,
        only=arguments.only,
        add=arguments.add,
        skip=arguments.skip,
        assume=arguments.assume,
        opset=arguments.opset,
        freeze=arguments.freeze,
        device=arguments.device,
        **pins(arguments),
    )
    for step in result.steps if arguments.trace else ():
        print(printable(str(step)), file=sys.stderr)
    result.save(arguments.output)
    print_result(result, arguments)
    return 0


def _list_rules(arguments: Namespace) -> int:
    from tensorplan.report.optimization import rules_document, rules_page
    from tensorplan.report.terminal import show
    from tensorplan.rewrite.rules import RULES

    if arguments.json:
        print_json(rules_document(RULES))
    else:
        show(rules_page(RULES))
    return 0
