"""GatherNd: its arguments, its errors, and the choice of a kernel."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from tensorplan.ir import Array
from tensorplan.kernels.layout import layout_of

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


def gather_nd(params: Any, indices: Any, batch_dims: int = 0) -> Any:
    """The elements or slices of `params` that the rows of `indices` pick, in a new array.

    `indices` has shape `[..., d]`, and each row picks `params[i0, ..., i(d-1)]` after `batch_dims`
    leading axes that both share. A negative index counts from the end, and one that is out of
    range raises IndexError. CuPy `params` are gathered on the GPU.
    """
    return gather(params, indices, batch_dims, True)


def gather(params: Any, indices: Any, batch_dims: int, wraps: bool) -> Any:
    """`gather_nd`, which refuses negative indices unless it `wraps`."""
    arrays, kernel = _device_for(params.__class__)
    if arrays is not np and params.device.id != arrays.cuda.Device().id:
        with params.device:  # or the result and the launch would be on another GPU
            return gather(params, indices, batch_dims, wraps)
    params, indices = arrays.asarray(params), arrays.asarray(indices)
    shape, lookups = params.shape, indices.shape
    if (
        not 0 <= batch_dims < len(lookups)
        or batch_dims + lookups[-1] > len(shape)
        or (batch_dims and shape[:batch_dims] != lookups[:batch_dims])
    ):
        raise _mismatch(shape, lookups, batch_dims)
    dtype = params.dtype
    if dtype.hasobject:  # references must be counted, so NumPy copies them
        positions = np.arange(params.size).reshape(shape)
        picked = gather(positions, indices, batch_dims, wraps)
        return params.take(picked.ravel()).reshape(picked.shape)

    layout = layout_of(shape, params.strides, dtype.itemsize, batch_dims, lookups[-1], wraps)
    is_ready = indices.dtype is _INT64 or indices.dtype is _INT32
    result = kernel(params, indices if is_ready else _widened(indices), batch_dims, layout)
    if result is None:
        raise _out_of_range(shape, indices if arrays is np else indices.get(), batch_dims, wraps)
    return result


@cache
def _device_for(kind: type) -> tuple[Any, Callable[..., Any]]:
    """The array library, and the kernel, which returns None if an index is out of range."""
    if any(base.__module__.partition(".")[0] == "cupy" for base in kind.__mro__):
        return import_module("cupy"), import_module("tensorplan.kernels.cuda").gather
    return np, import_module("tensorplan.kernels.cpu").gather


def _widened(indices: Array) -> Array:
    if indices.dtype.kind not in "iu" and indices.size:
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    if indices.dtype.kind == "u" and indices.itemsize == _INT64.itemsize:
        indices = indices.clip(0, np.iinfo(_INT64).max)  # the largest must not turn negative
    return indices.astype(_INT64)


def _mismatch(shape: tuple[int, ...], lookups: tuple[int, ...], batch_dims: int) -> ValueError:
    if not 0 <= batch_dims < len(lookups):
        cause = f"batch_dims must be at least 0 and below the rank of indices, not {batch_dims}"
    elif shape[:batch_dims] != lookups[:batch_dims]:
        cause = f"their first {batch_dims} axes must be the same"
    else:
        cause = f"a row of {lookups[-1]} indices is longer than the axes that are left to index"
    return ValueError(f"indices of shape {lookups} do not fit params of shape {shape}: {cause}")


def _out_of_range(
    shape: tuple[int, ...], indices: Array, batch_dims: int, wraps: bool
) -> IndexError:
    """Kernels only say that there is a bad index. This finds the first."""
    sizes = np.array(shape[batch_dims : batch_dims + indices.shape[-1]])
    is_bad = (indices >= sizes) | (indices < (-sizes if wraps else 0))
    *row, column = position = [int(i) for i in np.unravel_index(is_bad.argmax(), is_bad.shape)]
    return IndexError(
        f"indices{position} = {indices[*row, column]} is out of range "
        f"for axis {batch_dims + column} of params of shape {shape}"
    )
