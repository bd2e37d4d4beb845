"""A plan over OpenVINO and ONNX Runtime, the runner's own cost, and the speed of partitioning.

Usage: python -m benchmarks.partition [tools|engines|overhead]
"""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import corpus
from benchmarks.harness import TENSORPLAN, big_graph, print_table, python, side_by_side

CHECKER = """import runpy
runpy.run_module("onnxruntime.tools.check_onnx_model_mobile_usability", run_name="__main__")"""
# OpenVINO takes all of these models, so an op is pinned to the host to make a cut.
ON_HOST = {"ocr-det": "ConvTranspose", "ocr-cls": "Softmax", "resnet50": "Gemm", "minilm": "Erf"}
PIECES = 200


def tools(folder: Path) -> None:
    rows = []
    for nodes, runs in ((10_000, 3), (100_000, 1)):
        path = big_graph(nodes)
        command = *TENSORPLAN, "partition", path, "--delegate", "coreml", "--dim", "batch=1"
        ours, peer = side_by_side((*command, "--dim", "seq=128"), python(CHECKER, path), runs=runs)
        seconds = ours.cpu_s, peer.cpu_s, ours.cpu_s / peer.cpu_s
        rows.append([f"{nodes:,}", *(f"{x:.2f}" for x in seconds)])
    print_table(["Nodes", "CPU s", "Checker's", "Ratio"], rows)


def runner_for(model, delegate, folder: Path, **options):
    import tensorplan
    from tensorplan.engines.config import EngineConfig
    from tensorplan.formats.folders import PLAN_FILE
    from tensorplan.plans.runner import open_plan
    from tensorplan.plans.schema import read_plan

    tensorplan.partition(model, delegate, strategy="all", measure=False, **options).save(folder)
    return open_plan(read_plan(folder / PLAN_FILE), EngineConfig())


def engines(folder: Path) -> None:
    import tensorplan
    from tensorplan.engines.config import EngineConfig
    from tensorplan.engines.sessions import open_file
    from tensorplan.evaluation.feeds import seeded_feeds
    from tensorplan.evaluation.timing import in_turns
    from tensorplan.inference import Pins

    rows = []
    for name, op in ON_HOST.items():
        if not (entry := corpus.MODELS[name]).path.exists():
            continue
        model = tensorplan.load(entry.path)
        plan = runner_for(model, "openvino", folder / name, pin={op: "host"}, **entry.pins)
        # Pieces have the pinned shapes, so each engine alone gets them too.
        pinned = tensorplan.optimize(model, only=[], verify=False, shapes=entry.inputs)
        pinned.save(folder / "whole.onnx")
        alone = (
            open_file(model, folder / "whole.onnx", EngineConfig(b))
            for b in ("onnxruntime", "openvino")
        )
        feeds = seeded_feeds(model, Pins(**entry.pins))
        turns = in_turns([partial(call, feeds) for call in (*alone, plan)], seconds=6, rounds=7)
        rows.append([name, op, len(plan.stages), *(f"{turns.ns(at) / 1e6:.3g}" for at in range(3))])
    print_table(["Model", "On the host", "Pieces", "ONNX Runtime ms", "OpenVINO", "Plan"], rows)


def overhead(folder: Path) -> None:
    import numpy as np
    import onnx

    from tensorplan.engines.config import EngineConfig
    from tensorplan.engines.onnxruntime import start
    from tensorplan.evaluation.timing import in_turns

    nodes = " ".join(f"t{i + 1} = {('Neg', 'Abs')[i % 2]} (t{i})" for i in range(PIECES))
    header = '<ir_version: 10, opset_import: ["" : 18]>'
    model = onnx.parser.parse_model(f"{header} g (float[4] t0) => (float[4] t{PIECES}) {{{nodes}}}")
    (folder / "toy.toml").write_text('name = "toy"\nops = ["Neg"]')
    runner, x = runner_for(model, folder / "toy.toml", folder / "chain"), np.ones(4, np.float32)
    sessions = [start(stage.piece.path, EngineConfig(takes_turns=True)) for stage in runner.stages]
    steps = [(session.run, f"t{i}", [f"t{i + 1}"]) for i, session in enumerate(sessions)]

    def by_hand() -> None:
        tensor = x
        for run, given, wanted in steps:
            (tensor,) = run(wanted, {given: tensor})

    turns = in_turns([partial(runner, {"t0": x}), by_hand], seconds=3, rounds=7)
    ours, bare = (turns.ns(at) / 1e3 / len(steps) for at in range(2))
    print(f"A piece takes {ours:.1f} us, and {bare:.1f} us in a bare loop over the same sessions.")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        for part in (tools, engines, overhead):
            if sys.argv[1:] in ([], [part.__name__]):
                part(Path(scratch))
