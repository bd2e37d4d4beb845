"""From a module or an `ExportedProgram` in memory to the JSON that a `.pt2` file would hold."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from torch._export.serde.serialize import serialize

from tensorplan.errors import UsageError
from tensorplan.formats.pytorch.types import Json


def program_of(exported: Any) -> Json:
    """`torch.export.save` would copy every weight."""
    artifact = serialize(
        exported,
        serialize_state_dict=False,
        serialize_constants=False,
        serialize_example_inputs=False,
    )
    program: Json = json.loads(artifact.exported_program)
    return program


def export(module: Any, example_inputs: Any, dynamic_shapes: Any = None) -> Any:
    """`example_inputs` are a tensor, a tuple of arguments, or a dict of keyword arguments."""
    if isinstance(example_inputs, Mapping):
        arguments, keywords = (), dict(example_inputs)
    else:
        is_several = isinstance(example_inputs, tuple | list)
        arguments, keywords = tuple(example_inputs) if is_several else (example_inputs,), {}
    try:
        return torch.export.export(module, arguments, keywords, dynamic_shapes=dynamic_shapes)
    except Exception as error:  # the module is the user's code, and may raise anything
        name = type(module).__name__
        raise UsageError(f"torch.export cannot trace {name}: {first_line(error)}") from error


def first_line(error: Exception) -> str:
    return f"{str(error).strip().partition(chr(10))[0]:.300}" or type(error).__name__
