"""Walk through tensorplan on a built-in model, offline."""

from argparse import ArgumentParser, Namespace

import tensorplan
from tensorplan.cli.options import print_json
from tensorplan.errors import CheckError


def configure(parser: ArgumentParser) -> None:
    """This command has no options of its own."""


def run(arguments: Namespace) -> int:
    from tensorplan.formats.onnx.sample import sample_model
    from tensorplan.report.documents import document
    from tensorplan.report.terminal import line, page, show

    model, one = sample_model(), {"batch": 1}
    optimization = tensorplan.optimize(model, dims=one)
    plan = tensorplan.partition(optimization.model, "qnn-htp", rewrite_to_fit=True)
    trial = tensorplan.run(plan, check=model)
    steps = {
        "analyze demo.onnx --dim batch=1": tensorplan.analyze(model, dims=one),
        "analyze demo.onnx --dim batch=1,8,32 --device t4 --device h100": tensorplan.sweep(
            model, dims={"batch": [1, 8, 32]}, devices=["t4", "h100"]
        ),
        "optimize demo.onnx --dim batch=1 -o small.onnx": optimization,
        "partition small.onnx --delegate qnn-htp --rewrite-to-fit -o plan": plan,
        "run plan --against demo.onnx": trial,
    }
    if arguments.json:
        print_json(document(steps={command: result.to_dict() for command, result in steps.items()}))
    else:
        titles = (line(f"$ tensorplan {command}", "bold cyan") for command in steps)
        show(page(*zip(titles, steps.values(), strict=True)))
    if trial.mismatches:
        raise CheckError("\n".join(trial.mismatches))
    return 0
