"""Dims and tensor types as JSON has them, in reports and in stored plans."""

from typing import Any

from tensorplan.ir.dims import UNKNOWN, Dim, parse
from tensorplan.ir.dtypes import DType
from tensorplan.ir.facts import Fact
from tensorplan.records import Record


def amount(dim: Dim) -> int | str | None:
    """A number, a Python expression over the symbols, or None if it is unknown."""
    if isinstance(dim, int):
        return int(dim)
    return None if dim is UNKNOWN else str(dim)


def tensor(fact: Fact) -> dict[str, Any]:
    described: dict[str, Any] = {
        "dtype": None if fact.dtype is DType.UNKNOWN else fact.dtype.value,
        "shape": None if fact.shape is None else [amount(dim) for dim in fact.shape],
    }
    return described | {"items": [tensor(part) for part in fact.parts]} if fact.parts else described


def read_tensor(record: Record) -> Fact:
    name = record.get("dtype", str, DType.UNKNOWN.value)
    if name not in list(DType):
        raise record.error("dtype", "a NumPy type")

    def dim(size: object) -> Dim:
        if size is None or isinstance(size, str):
            return parse(size) if size else UNKNOWN
        if type(size) is not int or size < 0:
            raise record.error("shape", "a list of sizes, formulas and nulls")
        return size

    shape = tuple(map(dim, record.items("shape", object))) if "shape" in record else None
    return Fact(DType(name), shape, parts=tuple(map(read_tensor, record.tables("items"))))
