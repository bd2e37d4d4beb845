"""The forms in which weights and caches are stored."""

from math import ceil
from typing import NamedTuple

from tensorplan.errors import no_such
from tensorplan.ir import DType


class NumberFormat(NamedTuple):
    name: str
    bits: float  # for each element, with its share of the scales
    group: int = 1  # the weights in a row that share a scale, where that is fixed

    @classmethod
    def of(cls, dtype: DType) -> "NumberFormat":
        return cls("fp8" if dtype.startswith("float8") else dtype.value, dtype.bits)

    @classmethod
    def named(cls, name: str) -> "NumberFormat":
        wanted = _ALIASES.get(str(name).lower(), str(name).lower())
        if wanted in _QUANTIZED:
            return cls(wanted, *_QUANTIZED[wanted])
        if wanted not in _PLAIN:
            raise no_such("precision", str(name), dict.fromkeys([*_QUANTIZED, *_PLAIN]))
        return cls.of(DType(wanted))

    @property
    def is_quantized(self) -> bool:
        return self.bits < 16

    def bytes_of(self, elements: int) -> int:
        return ceil(round(elements * self.bits / 8, 3))


_QUANTIZED = {
    "fp8": (8.0, 1),
    "int4": (4 + (16 + 4) / 128, 128),  # a scale and a zero point for each, as in AWQ and GPTQ
    "nvfp4": (4 + 8 / 16, 16),
    "mxfp4": (4 + 8 / 32, 32),
}
_PLAIN = [d.value for d in DType if d.is_float or (d.is_integer and d.bits <= 8)]
_ALIASES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "half": "float16"}
