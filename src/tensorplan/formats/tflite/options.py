"""An operator's options as attributes, under the schema's names and with its enums spelt out."""

import re
from collections.abc import Callable, Mapping
from copy import copy
from functools import cache
from typing import Any

import numpy as np

from tensorplan.errors import ModelError
from tensorplan.formats.tflite.schema import Record, listed, names_of, tables, text
from tensorplan.ir import Attribute, BodyRef, Node, Op

CUSTOM_OPTIONS = "custom_options"

# The generated classes hold enums as plain integers. These are their types, by field.
_ENUMS = {
    name: names_of(getattr(tables, enum))
    for enum, names in {
        "ActivationFunctionType": "fused_activation_function",
        "CombinerType": "combiner",
        "FullyConnectedOptionsWeightsFormat": "weights_format",
        "LSHProjectionType": "type",
        "LSTMKernelType": "kernel_type",
        "MirrorPadMode": "mode",
        "Padding": "padding",
        "StablehloComparisonDirection": "comparison_direction",
        "StablehloComparisonType": "compare_type",
        "TensorType": "in_data_type out_data_type output_type out_type idx_out_type key_dtype "
        "value_dtype quantized_bias_type",
    }.items()
    for name in names.split()
}
_SUBGRAPH_FIELD = re.compile(r"subgraph|\w+_subgraph_ind(ex|ices)|called_computations")
_UNIONS = {
    "builtinOptions": names_of(tables.BuiltinOptions),
    "builtinOptions2": names_of(tables.BuiltinOptions2),
}
# An op's options are named after it, but for these.
_OPTIONS_OF = {
    op: options
    for options, ops in {
        "Conv3D": "CONV_3D_TRANSPOSE",
        "L2Norm": "L2_NORMALIZATION",
        "Pool2D": "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
        "Random": "MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM",
        "Reducer": "MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM",
        "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
    }.items()
    for op in ops.split()
}


def decode(operator: Record, body: Callable[[int], BodyRef]) -> dict[str, Attribute]:
    attributes: dict[str, Attribute] = {}
    for union in _UNIONS:
        options = getattr(operator, union)
        for field, stored in vars(options).items() if options else ():
            if stored is not None:
                attributes[_schema_name(field)] = _attribute(_schema_name(field), stored, body)
    return attributes


def _attribute(name: str, stored: Any, body: Callable[[int], BodyRef]) -> Attribute:
    if _SUBGRAPH_FIELD.fullmatch(name):
        return body(stored) if isinstance(stored, int) else tuple(map(body, listed(stored)))
    if isinstance(stored, np.ndarray):
        return stored.tobytes() if stored.dtype == np.uint8 else tuple(stored.tolist())
    if isinstance(stored, bytes):
        return text(stored)
    number: int | float = stored
    return _ENUMS.get(name, {}).get(stored, number)


def encode(node: Node, source: Record | None, subgraph: Callable[[BodyRef], int]) -> Record:
    """An operator with the node's options: those of its source, if it has one."""
    attributes = {name: item for name, item in node.attributes.items() if name != CUSTOM_OPTIONS}
    if source is None:
        operator = _blank(node, attributes)
    else:
        operator = copy(source)
        attributes = {k: item for k, item in attributes.items() if _SUBGRAPH_FIELD.fullmatch(k)}
    for union, known in _UNIONS.items():
        if getattr(operator, f"{union}Type") not in known:
            raise ModelError(f"{node} has options that ai-edge-litert does not know; upgrade it")
        if attributes and (options := copy(getattr(operator, union))):
            setattr(operator, union, options)
            fields = {_schema_name(field): field for field in vars(options)}
            for name, item in attributes.items():
                if name not in fields:
                    raise ModelError(f"{node} cannot have an attribute '{name}'")
                setattr(options, fields[name], _stored(name, item, subgraph))
    return operator


def field_names(op: str) -> list[str] | None:
    """The attributes that an op's options hold. None if it has no options of its name."""
    operator = _blank(Node("", op, "", [], [], {}, Op()), {})
    found = next(filter(None, (getattr(operator, union) for union in _UNIONS)), None)
    return found and [_schema_name(field) for field in vars(found)]


def _blank(node: Node, attributes: Mapping[str, Attribute]) -> Record:
    operator = tables.OperatorT()
    wanted = f"{_OPTIONS_OF.get(node.op, node.op)}options".replace("_", "").lower()
    for union, known in _UNIONS.items():
        for code, name in known.items():
            if name.lower() == wanted:
                setattr(operator, f"{union}Type", code)
                setattr(operator, union, getattr(tables, f"{name}T")())
                return operator
    if attributes:
        raise ModelError(f"{node} cannot have an attribute '{next(iter(attributes))}'")
    return operator


def _stored(name: str, item: Attribute, subgraph: Callable[[BodyRef], int]) -> Any:
    if isinstance(item, BodyRef):
        return subgraph(item)
    if isinstance(item, tuple):
        return [_stored(name, element, subgraph) for element in item]
    if isinstance(item, str) and name in _ENUMS:
        return {spelt: code for code, spelt in _ENUMS[name].items()}[item]
    return item


@cache
def _schema_name(field: str) -> str:
    return re.sub("[A-Z]", r"_\g<0>", field).lower()
