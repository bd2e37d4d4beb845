"""ONNX Runtime's plug-in execution providers: which nodes one takes, and running on it.

Both happen in the child process, as a provider may abort, and prints on standard output.
"""

import os
import re
import weakref
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from tensorplan.editing.editor import subgraphs
from tensorplan.errors import warn
from tensorplan.ir import Model, Node
from tensorplan.runtime.backends import RunError, Session, Tensors, written
from tensorplan.runtime.compilers import Compilation, CompileError, UnavailableError
from tensorplan.runtime.compilers.calling import Outcome, logged_call

_ERRORS_ONLY = 3
_MARK = re.compile(r"<node (\d+)>")  # it survives in the names that ONNX Runtime's rewrites make
_CANNOT_START = re.compile("CreateProvider|register_execution_provider|offers no device")
_PREAMBLE = re.compile(r"^.*\[ONNXRuntimeError\] : \d+ : \w+ : |\S*\.(cc|h):\d+ ")


class Plugin(NamedTuple):
    title: str
    package: str  # as it is imported
    options: Mapping[str, str]
    environment: Mapping[str, str] = {}  # that it reads on loading


def compile_with(plugin: Plugin, model: Model) -> Compilation:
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
    return Compilation(taken.difference(refused), refused, untraced)


def _mark(node: Node, mark: str) -> None:
    node.name = mark
    for number, inner in enumerate(inner for body in subgraphs(node) for inner in body.nodes):
        _mark(inner, f"{mark}/{number}")


def _cause(plugin: Plugin, outcome: Outcome[Any]) -> str:
    cause = _MARK.sub("", _PREAMBLE.sub("", outcome.error))
    if _CANNOT_START.search(outcome.error):
        last = cause.rpartition(". ")[2]
        raise UnavailableError(f"{plugin.title} does not start on this machine: {last:.200}")
    return cause[:300]


_keys = count()
_unused_keys: list[int] = []  # of sessions that the child may drop


def open_with(plugin: Plugin, path: Path) -> Session:
    """A session in which the provider must take every node."""
    key = next(_keys)

    def call(function: Any, *arguments: object) -> Any:
        unused = [_unused_keys.pop() for _ in range(len(_unused_keys))]
        outcome = logged_call(plugin.title, function, (key, plugin, path, unused), *arguments)
        if outcome.error:
            raise RunError(f"{plugin.title} cannot run the model: {_cause(plugin, outcome)}")
        return outcome.result

    def run(inputs: Tensors) -> Tensors:
        return dict(call(_run, dict(inputs)))

    if call(_is_simulated):
        warn(f"{plugin.title} is simulated on this machine's CPU, so its times mean nothing")
    weakref.finalize(run, _unused_keys.append, key)
    return run


# The rest runs in the child.

_sessions: dict[int, Any] = {}
_Handle = tuple[int, Plugin, Path, list[int]]


def _assignment(plugin: Plugin, path: Path) -> list[tuple[str, str, bool]]:
    """The name and op of each node, and whether the provider takes it."""
    session = _start(plugin, path, "session.record_ep_graph_assignment_info")
    return [
        (node.name, node.op_type, part.ep_name != "CPUExecutionProvider")
        for part in session.get_provider_graph_assignment_info()
        for node in part.get_nodes()
    ]


def _session(handle: _Handle) -> Any:
    """A child that was started afresh, after a crash, opens it again."""
    key, plugin, path, unused = handle
    for other in unused:
        _sessions.pop(other, None)
    if key not in _sessions:
        _sessions[key] = _start(plugin, path, "session.disable_cpu_ep_fallback")
    return _sessions[key]


def _is_simulated(handle: _Handle) -> bool:
    _session(handle)
    return all(device.device.type.name == "CPU" for device in _devices(handle[1].package))


def _run(handle: _Handle, inputs: Tensors) -> Tensors:
    session = _session(handle)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def _start(plugin: Plugin, path: Path, switch: str) -> Any:
    import onnxruntime

    os.environ.update(plugin.environment)
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = _ERRORS_ONLY
    settings.add_session_config_entry(switch, "1")
    settings.add_provider_for_devices(_devices(plugin.package), dict(plugin.options))
    return onnxruntime.InferenceSession(path, settings, enable_fallback=0)


@cache
def _devices(package: str) -> list[Any]:
    import onnxruntime

    module = import_module(package)
    name = module.get_ep_name()
    onnxruntime.register_execution_provider_library(name, module.get_library_path())
    if not (found := [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]):
        raise RunError("it offers no device")
    return [device for device in found if device.device.type.name == "NPU"] or found[:1]
