"""The version of an op that a new node needs, and the first runtime that has that version.

The facts are those of TensorFlow Lite's `op_version.cc` and `runtime_version.cc`, for the forms of
the ops that rewrites build.
"""

from tensorplan.ir import NOTHING_KNOWN, DType, Fact, Node, Value

_FIRST_RUNTIMES = {
    "1.5.0": "ADD CAST CONCATENATION CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MUL PAD RELU "
    "RELU6 RESHAPE",
    "1.6.0": "DIV MEAN SQUEEZE SUB TRANSPOSE",
    "1.7.0": "EXP",
    "1.8.0": "PRELU",
    "1.9.0": "NEG",
    "1.10.0": "EXPAND_DIMS RSQRT SHAPE SQRT SUM",
    "1.11.0": "REDUCE_MAX REDUCE_MIN",
    "1.12.0": "SQUARE",
    "1.13.0": "ABS",
    "1.14.0": "LOG LOGISTIC MAXIMUM MINIMUM SLICE TANH",
    "1.15.0": "HARD_SWISH",
    "2.3.0": "BATCH_MATMUL",
    "2.9.0": "GELU",
}
_FIRST_RUNTIME = {op: runtime for runtime, ops in _FIRST_RUNTIMES.items() for op in ops.split()}
_BY_DTYPE = {
    ("CONCATENATION", DType.INT8): (2, "1.14.0"),
    ("CONCATENATION", DType.INT16): (3, "2.3.0"),
    ("CONCATENATION", DType.UINT32): (4, "2.14.0"),
    ("PAD", DType.INT8): (2, "1.14.0"),
    ("PAD", DType.INT16): (3, "2.4.0"),
    ("SLICE", DType.INT8): (2, "1.14.0"),
    ("SLICE", DType.INT16): (4, "2.4.0"),
    ("SQUEEZE", DType.STRING): (2, "2.5.0"),
    ("TRANSPOSE", DType.INT8): (2, "1.14.0"),
    ("TRANSPOSE", DType.BOOL): (3, "1.15.0"),
    ("TRANSPOSE", DType.INT16): (5, "2.4.0"),
}
_PAST_FOUR_AXES = {
    "DIV": (2, "2.3.0"),
    "MAXIMUM": (3, "2.3.0"),
    "MINIMUM": (3, "2.3.0"),
    "PAD": (4, "2.6.0"),
    "SUB": (3, "2.3.0"),
    "TRANSPOSE": (4, "2.3.0"),
}


def needed_by(node: Node) -> tuple[int, str] | None:
    """None for an op, or a quantized form of one, that no rewrite builds."""
    op, facts = node.op, list(map(_type, node.inputs))
    is_quantized = any(value and value.quantization for value in node.inputs)
    only_moves = node.spec.is_view or op in ("CONCATENATION", "PAD", "SLICE", "TRANSPOSE")
    if op not in _FIRST_RUNTIME or not facts or (is_quantized and not only_moves):
        return None
    needs = [(1, _FIRST_RUNTIME[op]), _BY_DTYPE.get((op, facts[0].dtype))]
    has_one_shape = op not in ("PAD", "TRANSPOSE") and len({fact.shape for fact in facts}) == 1
    if max(fact.rank or 0 for fact in facts) > 4 and not has_one_shape:
        needs.append(_PAST_FOUR_AXES.get(op))
    dilations = {node.attributes.get(f"dilation_{axis}_factor", 1) for axis in "hw"}
    if op == "DEPTHWISE_CONV_2D" and dilations != {1}:
        needs.append((2, "1.12.0"))
    elif op == "CONV_2D" and facts[0].rank and facts[0].dim(-1) != facts[1].dim(-1):  # in groups
        needs.append((6, "2.9.0"))
    elif op == "FULLY_CONNECTED" and node.attributes.get("keep_num_dims"):
        needs.append((5, "2.0.0"))
    return max(filter(None, needs))


def _type(value: Value | None) -> Fact:
    return (value and (value.data.fact if value.data else value.declared)) or NOTHING_KNOWN


def release(version: str) -> list[int]:
    """A runtime's version, in a form that sorts."""
    return [int(part) for part in version.split(".") if part.isdecimal()]
