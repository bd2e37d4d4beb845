"""LiteRT's GPU accelerator. It names op types and no nodes, so suspects are asked about alone."""

import re
from collections.abc import Hashable
from pathlib import Path

from tensorplan.editing.parts import part_of
from tensorplan.engines.compilers import (
    DYNAMIC_TENSORS,
    CompileError,
    CompilerReport,
    UnavailableError,
)
from tensorplan.engines.compilers.calling import logged_call
from tensorplan.formats.scratch import written
from tensorplan.ir import Model, Node

TITLE, PACKAGE, EXTRA, FORMAT = "LiteRT GPU", "ai-edge-litert", "tflite", "tflite"

_STARTED = re.compile("Created LiteRT GpuEnvironment")
_LISTED = re.compile(r"not supported by GPU delegate:\n(.*?)\n[^\n]*operations will run", re.DOTALL)
_REFUSAL = re.compile(r"^(?:CUSTOM )?([\w-]+): (.*)", re.MULTILINE)
_DYNAMIC = "graph that has dynamic-sized tensors"


def compile(model: Model, chip: str | None) -> CompilerReport:
    nodes = model.graph.nodes
    if (by_op := _refused_ops(model)) is None:
        return CompilerReport(refused=dict.fromkeys(nodes, DYNAMIC_TENSORS))
    reasons: dict[Hashable, str | None] = {}
    refused = {}
    for node in (node for node in nodes if node.op in by_op):
        if (kind := _kind(node)) not in reasons:
            reasons[kind] = _reason_alone(model, node) if nodes[1:] else by_op[node.op]
        if reason := reasons[kind]:
            refused[node] = f"{TITLE} refuses this {node.op}: {reason.rstrip('.')}"
    unfound = by_op.keys() - {node.op for node in refused}
    untraced = f"{TITLE} leaves some {min(unfound)} on the CPU" if unfound else ""
    return CompilerReport(set(nodes).difference(refused), refused, untraced)


def _kind(node: Node) -> Hashable:
    tensors = ((v.declared, v.data and v.data.fact) for v in (*node.inputs, *node.outputs) if v)
    return node.op, repr(node.attributes), *tensors


def _reason_alone(model: Model, node: Node) -> str | None:
    # Weights that are stored as float16 or sparse stay constants if their unpacking comes along.
    sources = (value.producer for value in node.reads() if value.producer)
    unpacking = [source for source in sources if all(x.data for x in source.reads())]
    try:
        found = _refused_ops(part_of(model, [*unpacking, node], filter(None, node.outputs)))
    except CompileError as error:
        return str(error)
    return "its output's shape is computed" if found is None else found.get(node.op)


def _refused_ops(model: Model) -> dict[str, str] | None:
    """The reason by op. None if the whole model is refused for its dynamic tensors."""
    with written(model) as path:
        is_whole, error, log = logged_call(TITLE, _is_fully_accelerated, path)
    if _DYNAMIC in log:
        return None
    if error and not _STARTED.search(log):
        raise UnavailableError(f"{TITLE} finds no GPU and no Vulkan driver on this machine")
    found = dict(pair for listed in _LISTED.findall(log) for pair in _REFUSAL.findall(listed))
    if not (is_whole or found):
        causes = re.findall(r"^ERROR: (?!\[)(.*)", log, re.MULTILINE) or [
            error or "it gives no cause"
        ]
        raise CompileError(f"{TITLE} fails: {causes[0]:.300}")
    return found


def _is_fully_accelerated(path: Path) -> bool:
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.hardware_accelerator import HardwareAccelerator

    wanted = HardwareAccelerator.GPU | HardwareAccelerator.CPU
    return bool(CompiledModel.from_file(str(path), hardware_accel=wanted).is_fully_accelerated())
