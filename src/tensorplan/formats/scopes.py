"""The module that a node came from, as far as its exporter says."""

import re
from itertools import pairwise

from tensorplan.ir import Node

_TORCH_SCOPES = "pkg.torch.onnx.name_scopes"
_MAX_DEPTH = 24


def scope_of(node: Node) -> tuple[str, ...]:
    """The names of the modules around a node, outermost first."""
    if modules := getattr(node.source, "modules", None):  # which only PyTorch's nodes have
        return _relative(["", *modules])[:_MAX_DEPTH]
    for entry in getattr(node.source, "metadata_props", ()):  # which only ONNX's nodes have
        if entry.key == _TORCH_SCOPES and isinstance(entry.value, str):
            return _torch_scope(entry.value)[:_MAX_DEPTH]
    name = node.name or next((value.name for value in node.outputs if value), "")
    # TensorFlow's converters join the names of the nodes that they fuse with ";".
    return tuple(filter(None, name.partition(";")[0].split("/")[:-1]))[:_MAX_DEPTH]


def _torch_scope(listed: str) -> tuple[str, ...]:
    """PyTorch lists the modules' full names and then the op's: `['', 'a', 'a.b.0', 'relu']`."""
    return _relative(re.findall(r"'([^']*)'", listed)[:-1])


def _relative(names: list[str]) -> tuple[str, ...]:
    return tuple(inner.removeprefix(f"{outer}.") for outer, inner in pairwise(names) if inner)
