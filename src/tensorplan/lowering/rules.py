"""How a runtime turns nodes into kernels, as data. docs/latency.md describes the language."""

from collections.abc import Callable, Iterable
from math import prod
from typing import NamedTuple, TypeAlias

from tensorplan.errors import no_such
from tensorplan.ir import DType
from tensorplan.lowering.graph import Kernel, Tensor

TINY = 16
"""A kernel on no more elements than this is all overhead."""


def _constants(kernel: Kernel) -> list[Tensor]:
    return [tensor for tensor in kernel.operands[1:] if tensor.is_constant and tensor.fact.present]


def _is_vector(kernel: Kernel) -> bool:
    return any(t.is_constant and 1 < prod(t.shape) == max(t.shape) for t in kernel.operands)


def _is_same(kernel: Kernel) -> bool:
    """Whether the result has the type and shape of the first operand, constant or not."""
    result = kernel.y.fact
    return result.is_known and any(t.fact.typed() == result.typed() for t in kernel.operands[:1])


def _is_swap(kernel: Kernel) -> bool:
    order = kernel.operands[-1].fact.ints or tuple(reversed(range(len(kernel.x.shape))))
    return order[:-2] == tuple(range(len(order) - 2)) and order[-2:] > order[:-3:-1]


def _has_unsigned_ends(kernel: Kernel) -> bool:
    """Whether the quantized tensors around it are unsigned, or have one reader and may be."""
    converters = [tensor.producer for tensor in kernel.arguments]
    for quantizer in kernel.readers():
        converters += quantizer.readers()
    return all(
        converter.x.fact.dtype is not DType.INT8 or len(converter.y.users) <= 1
        for converter in converters
        if converter and converter.kind == "dequantize" and not converter.x.is_constant
    )


CONDITIONS: dict[str, Callable[[Kernel], bool]] = {
    "scalar": lambda k: any(t.is_constant and prod(t.shape) == 1 for t in k.operands),
    "rank0": lambda k: any(t.shape == () for t in _constants(k)),
    "vector": _is_vector,
    "constant": lambda k: all(tensor.is_constant for tensor in k.operands[1:]),
    "same": _is_same,
    "alike": lambda k: all(tensor.shape == k.y.shape for tensor in k.operands),
    "declared": lambda k: all(tensor.is_declared for tensor in k.operands),
    "static": lambda k: k.x.is_static,
    "unsigned": _has_unsigned_ends,
    "tiny": lambda k: all(prod(tensor.shape) <= TINY for tensor in k.operands),
    "swap": _is_swap,
    "rank2": lambda k: len(k.x.shape) == 2,
    "rank3": lambda k: len(k.x.shape) == 3,
    "integer": lambda k: k.x.fact.dtype.is_integer,
    "float": lambda k: k.x.fact.dtype.is_float,
    "blocked": lambda k: k.y.is_blocked,
    "bare": lambda k: not k.extras,
    "unfused": lambda k: "activation" not in k.extras,
}


class KernelPattern(NamedTuple):
    """Matches one kernel. It is written `add|mul:vector`."""

    kinds: tuple[str, ...]
    conditions: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "KernelPattern":
        kinds, *conditions = text.split(":")
        for condition in conditions:
            if condition not in CONDITIONS:
                raise no_such("condition", condition, CONDITIONS)
        return cls(tuple(kinds.split("|")), tuple(conditions))

    def matches(self, kernel: Kernel) -> bool:
        return kernel.kind in self.kinds and all(CONDITIONS[c](kernel) for c in self.conditions)

    def __str__(self) -> str:
        return ":".join(["|".join(self.kinds), *self.conditions])


class Fusion(NamedTuple):
    """Kernels that run as one, if each reads the last and no other kernel reads between them."""

    chain: tuple[KernelPattern, ...]
    kind: str = ""  # of the result; by default, the first kernel's
    op: str = ""  # what the runtime calls the result; by default, what it called that kernel
    extra: str = ""  # names the work that the fusion adds to that kernel, unless it is free


def any_matches(patterns: Iterable[KernelPattern], kernel: Kernel) -> bool:
    return any(pattern.matches(kernel) for pattern in patterns)


Patterns: TypeAlias = tuple[KernelPattern, ...]


class LoweringRules(NamedTuple):
    fusions: tuple[Fusion, ...] = ()
    dropped: Patterns = ()  # kernels that only hand on their first operand
    free: Patterns = ()  # kernels that take no time
    unfolded: Patterns = ()  # kernels that run even on constants
    quantized: Patterns = ()  # kernels that take in the conversions on both their sides
    blocked: Patterns = ()  # kernels that keep a blocked layout, if the runtime has one
    late_fusions: tuple[Fusion, ...] = ()  # once the layouts are chosen
    merges_duplicates: bool = False
    knows_shapes: bool = False  # before it runs, even where the file leaves them open
    block: int = 1  # the channels in a block; 0 is all of them, which puts the channels last
    tile: int = 0  # the side of the square that a GPU's core computes; 0: this is not a GPU
