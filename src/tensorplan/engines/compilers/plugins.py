"""Asking one of ONNX Runtime's plug-in execution providers which nodes it takes."""

import re
from pathlib import Path
from typing import Any

from tensorplan.editing.editor import subgraphs
from tensorplan.engines.compilers import CompileError, CompilerReport, UnavailableError
from tensorplan.engines.compilers.calling import LoggedCall, logged_call
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.onnxruntime import start
from tensorplan.engines.providers import Plugin
from tensorplan.formats.scratch import written
from tensorplan.ir import Model, Node

_MARK = re.compile(r"<node (\d+)>")  # it survives in the names that ONNX Runtime's rewrites make
_CANNOT_START = re.compile("CreateProvider|register_execution_provider|offers no device")
_PREAMBLE = re.compile(r"^.*\[ONNXRuntimeError\] : \d+ : \w+ : |\S*\.(cc|h):\d+ ")


def compile_with(plugin: Plugin, model: Model) -> CompilerReport:
    """Maps the nodes that are left after ONNX Runtime's own rewrites back to the model's."""
    nodes = model.graph.nodes
    for index, own in enumerate(nodes):
        _mark(own, f"<node {index}>")
    with written(model) as path:
        outcome = logged_call(plugin.title, _assignment, plugin, path)
    if outcome.result is None:
        raise CompileError(f"{plugin.title} fails: {_cause(plugin, outcome)}")
    taken, refused, untraced = set[Node](), dict[Node, str](), ""
    for name, op, is_taken in outcome.result:
        node = nodes[int(found[1])] if (found := _MARK.search(name)) else None
        if node is None:
            untraced = untraced if is_taken else f"{plugin.title} leaves a {op} on the CPU for it"
        elif is_taken:
            taken.add(node)
        else:
            refused[node] = f"{plugin.title} refuses this {node.op}"
    return CompilerReport(taken.difference(refused), refused, untraced)


def _mark(node: Node, mark: str) -> None:
    node.name = mark
    for number, inner in enumerate(inner for body in subgraphs(node) for inner in body.nodes):
        _mark(inner, f"{mark}/{number}")


def _cause(plugin: Plugin, outcome: LoggedCall[Any]) -> str:
    cause = _MARK.sub("", _PREAMBLE.sub("", outcome.error))
    if _CANNOT_START.search(outcome.error):
        last = cause.rpartition(". ")[2]
        raise UnavailableError(f"{plugin.title} does not start on this machine: {last:.200}")
    return cause[:300]


def _assignment(plugin: Plugin, path: Path) -> list[tuple[str, str, bool]]:
    """Runs in the child. Gives the name and op of each node, and whether the provider takes it."""
    session = start(path, EngineConfig(), plugin, ["session.record_ep_graph_assignment_info"])
    return [
        (node.name, node.op_type, part.ep_name != "CPUExecutionProvider")
        for part in session.get_provider_graph_assignment_info()
        for node in part.get_nodes()
    ]
