"""A run's inputs and outputs: .npz files, and whether arrays fit what a model declares."""

import io
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib.format import read_array, write_array

from tensorplan.engines.base import Tensors
from tensorplan.errors import UsageError, blaming, no_such
from tensorplan.files import check_replaceable, write_atomically
from tensorplan.ir import NOTHING_KNOWN, Array, DType, Fact, Value

_CHUNK_ELEMENTS = 1 << 16
_UNREADABLE = (BadZipFile, EOFError, MemoryError, RuntimeError, ValueError, zlib.error)


def read_npz(path: Path) -> dict[str, Array]:
    """Never unpickles."""
    arrays = {}
    with blaming(path):
        try:
            archive = ZipFile(path)
        except BadZipFile as error:
            raise UsageError("this is no .npz file; write one with numpy.savez") from error
        with archive:
            for member in archive.namelist():
                name = member.removesuffix(".npy")
                try:
                    arrays[name] = read_array(archive.open(member), allow_pickle=False)
                except _UNREADABLE as error:
                    raise UsageError(f"cannot read array '{name}': {error}") from error
    return arrays


def write_npz(tensors: Tensors, path: Path) -> None:
    """Under any names, which numpy.savez cannot do. Item 0 of a sequence is NAME/0."""
    contents = io.BytesIO()
    with blaming(path):
        check_replaceable(path, ".npz")
        with ZipFile(contents, "w") as archive:
            for name, array in _flattened(tensors):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    write_array(member, array, allow_pickle=False)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically({path: [contents.getbuffer()]})


def _flattened(tensors: Mapping[Any, Any]) -> Iterator[tuple[str, Array]]:
    for name, tensor in tensors.items():
        if isinstance(tensor, list | dict):
            items = tensor.items() if isinstance(tensor, dict) else enumerate(tensor)
            yield from _flattened({f"{name}/{key}": item for key, item in items})
        elif tensor is not None:
            array = np.asarray(tensor)
            yield name, np.array(array.tolist()) if array.dtype == object else array


def shapes_of(tensors: Tensors) -> dict[str, list[int]]:
    return {name: list(x.shape) for name, x in tensors.items() if hasattr(x, "shape")}


def chunks(array: Array) -> Iterator[Array]:
    """A language model's logits can fill most of memory, so no copy of a whole output is made."""
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    return (flat[at : at + _CHUNK_ELEMENTS] for at in range(0, array.size, _CHUNK_ELEMENTS))


def widened(array: Array) -> Iterator[Array]:
    """`chunks`, in double precision."""
    wide = np.complex128 if array.dtype.kind == "c" else np.float64
    return (chunk.astype(wide) for chunk in chunks(array))


def fitted(inputs: Sequence[Value], given: Tensors) -> dict[str, Any]:
    """`given` as engines take it. Types must match: a cast could hide a wrong input."""
    return {
        value.name: _fitted(value, given[value.name]) for value in inputs if value.name in given
    }


def check_input_names(names: Iterable[str], inputs: Sequence[Value]) -> None:
    known = [value.name for value in inputs]
    for name in names:
        if name not in known:
            raise no_such("input", name, known)


def missing_input(value: Value) -> UsageError:
    return UsageError(f"input '{value.name}' is missing; it must be {value.declared or 'given'}")


def check_pinned(name: str, pinned: Fact, given: object) -> None:
    if (found := pinned.like(getattr(given, "shape", None))).contradicts(pinned):
        raise UsageError(f"input '{name}' is pinned to {pinned}, not {found}")


@lru_cache(maxsize=256)
def _is_ready(fact: Fact, dtype: np.dtype[Any], shape: tuple[int, ...]) -> bool:
    """Remembered, as NumPy takes microseconds to name a type, and so does a small model to run."""
    found = Fact(fact.dtype, shape)
    return fact.dtype.is_native and dtype == fact.dtype.numpy and not found.contradicts(fact)


def _fitted(value: Value, given: Any) -> Any:
    fact = value.declared or NOTHING_KNOWN
    if fact.dtype.is_container:
        return given
    if type(given) is np.ndarray and _is_ready(fact, given.dtype, given.shape):
        return np.asarray(given, order="C")
    array = np.asarray(given)
    is_text = array.dtype.kind in "OSU"
    dtype = DType.STRING.value if is_text else array.dtype.name
    pairs = zip(fact.shape or (), array.shape, strict=False)
    agree = all(dim == size for dim, size in pairs if isinstance(dim, int))
    is_any_rank = fact.rank is None or (value.is_resizable and not fact.rank)  # as TFLite stores it
    fits = (agree or value.is_resizable) and (is_any_rank or fact.rank == array.ndim)
    if not fits or fact.dtype not in (dtype, DType.UNKNOWN):
        cure = f"; convert it with .astype('{fact.dtype}')" if fits else ""
        raise UsageError(
            f"input '{value.name}' must be {fact}, not {dtype}{list(array.shape)}{cure}"
        )
    return array.astype(object) if is_text else np.asarray(array, array.dtype.name, order="C")
