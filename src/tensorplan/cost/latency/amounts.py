"""What a kernel asks of a device, as amounts of work that each have a rate in a profile.

The amounts follow what such kernels loop over. Which of them matter on a device is left to the fit.
"""

from math import prod
from typing import NamedTuple, TypeAlias

from tensorplan.cost.counting import least_bytes
from tensorplan.cost.instances import NodeInstance
from tensorplan.ir import Dim
from tensorplan.lowering.graph import Tensor


class Feature(NamedTuple):
    name: str
    amount: float
    size: float = 0  # on which the rate depends, if on any; the name then ends in _by_ and what


CALL = Feature("calls", 1)


class Setting(NamedTuple):
    """What a kernel's time depends on, outside the kernel."""

    block: int
    tile: int
    threads: int
    footprint: int  # the bytes that one run of the model goes through, which decide what is cached


Description: TypeAlias = tuple[str, list[Feature]]  # a class of kernel, and its terms


def size(tensor: Tensor) -> int:
    return prod(tensor.shape)


def nbytes(*tensors: Tensor) -> int:
    return sum(number(least_bytes(tensor.fact)) for tensor in dict.fromkeys(tensors))


def number(dim: Dim) -> int:
    return dim if isinstance(dim, int) else 0


def streamed(*tensors: Tensor, name: str = "bytes") -> list[Feature]:
    moved = nbytes(*tensors)
    return [Feature(f"{name}_by_bytes", moved, moved)]


def counted(instance: NodeInstance) -> list[Feature]:
    """For a kernel whose loops we do not follow."""
    macs, moved = (
        number(n) / (number(instance.runs) or 1)
        for n in (instance.counts.macs, instance.counts.bytes)
    )
    return [Feature("macs_by_macs", macs, macs), Feature("bytes_by_bytes", moved, moved)]
