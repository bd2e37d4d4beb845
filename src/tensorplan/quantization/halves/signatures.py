"""Which of a node's float32 inputs and outputs may take a 16-bit type, by its op's schema."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from onnx import defs

from tensorplan.ir import DType, Node

_TYPED_BY_ATTRIBUTE = ("Cast", "ConstantOfShape")


class Signature(NamedTuple):
    """The type variable of each input and output. The last of each stands for any that follow."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    types: Mapping[str, Sequence[str]]  # that each variable allows

    def allows(self, variable: str, dtype: DType) -> bool:
        return f"tensor({dtype})" in self.types.get(variable, ())


def signature_of(node: Node, opsets: Mapping[str, int]) -> Signature | None:
    return _signature(node.domain, node.op, opsets.get(node.domain, 1))


def convertible(
    node: Node, signature: Signature, floats: Sequence[int], data: Sequence[int], half: DType
) -> tuple[list[int], list[int]]:
    """The positions of the inputs and of the outputs that change their type together.

    `floats` are the inputs in float32, and `data` those that are no settings, as Resize's are.
    """
    inputs = _padded(signature.inputs, len(node.inputs))
    outputs = _padded(signature.outputs, len(node.outputs))
    variables = {inputs[at] for at in floats if at in data}
    if node.op in _TYPED_BY_ATTRIBUTE:
        variables.add(outputs[0])
    variables = {variable for variable in variables if signature.allows(variable, half)}
    return (
        [at for at in floats if inputs[at] in variables],
        [at for at, variable in enumerate(outputs) if variable in variables],
    )


def _padded(variables: Sequence[str], length: int) -> Sequence[str]:
    return [*variables, *[variables[-1] if variables else ""] * length][:length]


@cache
def _signature(domain: str, op: str, version: int) -> Signature | None:
    schema: Any
    if defs.has(op, version, domain):
        schema, field = defs.get_schema(op, version, domain), "type_str"
    else:
        known = [s for s in _runtime_schemas().get((domain, op), ()) if s.since_version <= version]
        if not known:
            return None
        schema, field = max(known, key=lambda each: each.since_version), "typeStr"
    names = [[getattr(each, field) for each in side] for side in (schema.inputs, schema.outputs)]
    types = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    return Signature(names[0], names[1], types)


@cache
def _runtime_schemas() -> Mapping[tuple[str, str], Sequence[Any]]:
    """ONNX Runtime's, which cover its contrib ops."""
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    schemas: dict[tuple[str, str], list[Any]] = {}
    for schema in get_all_operator_schema():
        schemas.setdefault((schema.domain, schema.name), []).append(schema)
    return schemas
