"""Element types, under NumPy's names (and ml_dtypes' for those that NumPy lacks)."""

from __future__ import annotations

from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from tensorplan.ir.intervals import ANY, BOOLEAN, Interval


class DType(StrEnum):
    bits: int  # 0 where elements have no fixed width

    def __new__(cls, name: str, bits: int = 0) -> DType:
        member = str.__new__(cls, name)
        member._value_, member.bits = name, bits
        return member

    BOOL = "bool", 8
    INT2 = "int2", 2
    INT4 = "int4", 4
    INT8 = "int8", 8
    INT16 = "int16", 16
    INT32 = "int32", 32
    INT64 = "int64", 64
    UINT2 = "uint2", 2
    UINT4 = "uint4", 4
    UINT8 = "uint8", 8
    UINT16 = "uint16", 16
    UINT32 = "uint32", 32
    UINT64 = "uint64", 64
    FLOAT4_E2M1FN = "float4_e2m1fn", 4
    FLOAT6_E2M3FN = "float6_e2m3fn", 6
    FLOAT6_E3M2FN = "float6_e3m2fn", 6
    FLOAT8_E4M3FN = "float8_e4m3fn", 8
    FLOAT8_E4M3FNUZ = "float8_e4m3fnuz", 8
    FLOAT8_E5M2 = "float8_e5m2", 8
    FLOAT8_E5M2FNUZ = "float8_e5m2fnuz", 8
    FLOAT8_E8M0FNU = "float8_e8m0fnu", 8
    BFLOAT16 = "bfloat16", 16
    FLOAT16 = "float16", 16
    FLOAT32 = "float32", 32
    FLOAT64 = "float64", 64
    COMPLEX64 = "complex64", 64
    COMPLEX128 = "complex128", 128
    STRING = "object"

    # Containers. `Fact.parts` describes what they hold.
    SEQUENCE = "sequence"
    OPTIONAL = "optional"
    RESOURCE = "resource"
    DATASET = "dataset"
    OPAQUE = "opaque"  # maps, sparse tensors and the like

    ABSENT = "absent"  # an optional operand that was left out
    UNKNOWN = "unknown"

    @staticmethod
    @lru_cache  # NumPy works a type's name out anew each time, in Python
    def of_numpy(dtype: np.dtype[Any]) -> DType:
        return DType.STRING if dtype.kind in "OSU" else DType(dtype.name)

    @cached_property
    def is_integer(self) -> bool:
        return self.startswith(("int", "uint"))

    @cached_property
    def is_float(self) -> bool:
        return "float" in self

    @cached_property
    def is_container(self) -> bool:
        return not self.bits and self not in (DType.STRING, DType.ABSENT, DType.UNKNOWN)

    @cached_property
    def is_native(self) -> bool:
        """Whether NumPy itself computes with this type."""
        return self.bits >= 8 and "_" not in self and self is not DType.BFLOAT16

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if not self.is_native:
            import ml_dtypes  # noqa: F401  (registers its types with NumPy)
        return np.dtype(self.value)

    @cached_property
    def range(self) -> Interval:
        if not self.is_integer:
            return BOOLEAN if self is DType.BOOL else ANY
        if self.startswith("u"):
            return Interval(0, 2**self.bits - 1)
        return Interval(-(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1)
