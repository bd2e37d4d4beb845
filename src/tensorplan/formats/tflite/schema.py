"""LiteRT's generated schema classes, and its enums in our terms."""

from typing import Any, TypeAlias

from tensorplan.errors import needing
from tensorplan.ir import DType

with needing("tflite", "a .tflite file"):
    from ai_edge_litert import schema_py_generated

Record: TypeAlias = Any
"""One of the schema's unpacked tables, such as a `TensorT`."""

tables: Any = schema_py_generated
IDENTIFIER = b"TFL3"
VERSION = 3
ETHOS_U = "ethos-u"  # the custom op that holds what Arm's Vela compiled


def names_of(enum: type) -> dict[int, str]:
    return {code: name for name, code in vars(enum).items() if not name.startswith("_")}


def listed(vector: Any) -> list[Any]:
    """A vector as a list. The schema's classes give arrays, lists, or None if it is left out."""
    return [] if vector is None else vector if isinstance(vector, list) else vector.tolist()


def text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


def dtype_named(name: str) -> DType:
    return DType.OPAQUE if name == "VARIANT" else DType.__members__.get(name, DType.UNKNOWN)


_BUILTINS = names_of(tables.BuiltinOperator)
_BUILTIN_CODES = {name: code for code, name in _BUILTINS.items()}
_FIRST_VERSIONS = {"BROADCAST_TO": 2}  # the runtime has no kernel for an earlier one
DTYPES = {code: dtype_named(name) for code, name in names_of(tables.TensorType).items()}
TYPE_CODES = {dtype: code for code, dtype in DTYPES.items() if dtype is not DType.UNKNOWN}


def op_of(record: Record) -> tuple[str, str]:
    """An operator code's domain and op. Only a custom op with a builtin's name has a domain."""
    code = max(record.builtinCode, record.deprecatedBuiltinCode)  # old files fill only the second
    if code != _BUILTIN_CODES["CUSTOM"]:
        return "", _BUILTINS.get(code, f"BUILTIN_{code}")
    name = text(record.customCode)
    return "custom" if name in _BUILTIN_CODES else "", name


def code_record(domain: str, op: str) -> Record:
    record, is_builtin = tables.OperatorCodeT(), op in _BUILTIN_CODES and not domain
    record.builtinCode = code = _BUILTIN_CODES[op if is_builtin else "CUSTOM"]
    record.deprecatedBuiltinCode = min(code, _BUILTIN_CODES["PLACEHOLDER_FOR_GREATER_OP_CODES"])
    record.customCode = None if is_builtin else op.encode()
    record.version = _FIRST_VERSIONS.get(op, 1)
    return record
