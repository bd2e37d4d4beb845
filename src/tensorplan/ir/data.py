"""Constant tensors, which are not read until someone asks for their elements."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import suppress
from math import prod
from pathlib import Path

from tensorplan.errors import TensorplanError
from tensorplan.ir.dtypes import DType
from tensorplan.ir.facts import Array, Fact


class MissingDataError(TensorplanError):
    """The file that holds a tensor's elements is not there."""


class Data(ABC):
    """A constant. Each format has subclasses that know where its files keep the elements."""

    __slots__ = ("_fact", "dtype", "shape")

    def __init__(self, dtype: DType, shape: tuple[int, ...]) -> None:
        self.dtype, self.shape = dtype, shape
        self._fact: Fact | None = None

    @abstractmethod
    def array(self) -> Array:
        """The elements. The array may be a read-only, unaligned view of a mapped file."""

    @property
    def storage(self) -> Hashable:
        """Equal for two tensors that the file keeps in the same place."""
        return self

    @property
    def outside_path(self) -> Path | None:
        """The file that holds the elements, if that is not the model's own."""
        return None

    @property
    def is_at_hand(self) -> bool:
        """Whether analysis should read the elements, if they are few."""
        return True

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return (self.size * self.dtype.bits + 7) // 8

    @property
    def stored_bytes(self) -> int:
        """What the file spends on the elements, which is less where it compresses them."""
        return self.nbytes

    @property
    def is_scratch(self) -> bool:
        """Whether this is no constant, but working memory that a compiled op asks for."""
        return False

    @property
    def is_weight(self) -> bool:
        """Whether this could have been learned. Scalars, masks and int64 indices are not."""
        return bool(self.shape) and self.dtype not in (DType.INT64, DType.BOOL, DType.STRING)

    @property
    def fact(self) -> Fact:
        """The type, with the elements if they are few and at hand."""
        if self._fact is None:
            fact = Fact(self.dtype, self.shape)
            self._fact = fact
            if fact.is_small and self.is_at_hand:
                with suppress(MissingDataError):
                    self._fact = fact.holding(self.array().ravel().tolist())
        return self._fact


class ArrayData(Data):
    """A constant held in memory."""

    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        super().__init__(DType.of_numpy(array.dtype), array.shape)
        self._array = array

    def array(self) -> Array:
        return self._array
