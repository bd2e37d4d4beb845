"""Walk through tensorplan on a built-in model, offline."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

import tensorplan
from tensorplan.cli.options import print_json, print_result
from tensorplan.errors import CheckError

if TYPE_CHECKING:
    from tensorplan.api.result import Result

_TUNE_SECONDS = 4


def configure(parser: ArgumentParser) -> None:
    """This command has no options of its own."""


def run(arguments: Namespace) -> int:
    from tensorplan.report.documents import document
    from tensorplan.report.terminal import line, show

    documents = {}
    for command, result in _steps():
        if arguments.json:
            documents[command] = result.to_dict()
        else:
            show(line(f"$ tensorplan {command}", "bold cyan"))
            print_result(result, arguments)
            print(flush=True)
    if arguments.json:
        print_json(document(steps=documents))
    return 0


def _steps() -> Iterator[tuple[str, "Result"]]:
    """Each command line with its result, which is made only once the one before has been shown."""
    from tensorplan.formats.onnx.sample import miswritten_model, sample_model

    model, one = sample_model(), {"batch": 1}
    yield "analyze demo.onnx --dim batch=1", tensorplan.analyze(model, dims=one)
    sweep = tensorplan.sweep(model, dims={"batch": [1, 8, 32]}, devices=["t4", "h100"])
    yield "analyze demo.onnx --dim batch=1,8,32 --device t4 --device h100", sweep
    optimization = tensorplan.optimize(model, dims=one)
    yield "optimize demo.onnx --dim batch=1 -o small.onnx", optimization
    comparison = tensorplan.compare(model, miswritten_model(), dims=one)
    yield "compare demo.onnx miswritten.onnx --dim batch=1", comparison
    tuning = tensorplan.tune(model, dims=one, max_error=0.01, threads=1, seconds=_TUNE_SECONDS)
    flags = f"--max-error 1% --threads 1 --seconds {_TUNE_SECONDS}"
    yield f"tune demo.onnx --dim batch=1 {flags} -o fast", tuning
    plan = tensorplan.partition(optimization.model, "qnn-htp", rewrite_to_fit=True)
    yield "partition small.onnx --delegate qnn-htp --rewrite-to-fit -o plan", plan
    trial = tensorplan.run(plan, check=model)
    yield "run plan --against demo.onnx", trial
    if trial.mismatches:
        raise CheckError("\n".join(trial.mismatches))
