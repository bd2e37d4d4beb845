"""Weights and ranges as integers and scales."""

import numpy as np
from scipy.linalg import cholesky

from tensorplan.ir import Array

_TINY = np.float32(1e-20)
_PAIR_LIMIT = 128  # 255 times this still fits in int16
_MOST_SCALING = 30  # a channel that was quiet on the samples may not be on other inputs
_DAMPING = 0.1  # of the inputs' mean variance: a few samples show their covariance only roughly
_BLOCK = 32
_FEWEST_EXAMPLES = 64


def balance(inputs: Array, weights: Array) -> Array:
    """What to divide each input channel by, and multiply its weights by, to even them out."""
    inputs, weights = (
        np.maximum(sizes, np.float32(sizes.mean() / _MOST_SCALING or 1))
        for sizes in (inputs, weights)
    )
    return np.asarray(np.sqrt(inputs / weights), np.float32)


def feedback_of(rows: Array | None) -> Array | None:
    """For `by_output`, from examples of a product's centred input: the Cholesky factor of their
    covariance, with a diagonal of 1. None if they are too few to show one."""
    if rows is None or len(rows) < _FEWEST_EXAMPLES:
        return None
    covariance = rows.T @ rows
    covariance.flat[:: len(covariance) + 1] += _DAMPING * covariance.diagonal().mean() or 1
    factor = cholesky(covariance, lower=True, overwrite_a=True, check_finite=False)
    return np.asarray(factor / factor.diagonal())


def by_output(
    matrix: Array, feedback: Array | None, least: Array | float = 0
) -> tuple[Array, Array]:
    """int8 for a matrix of [inputs, outputs], with a scale for each output.

    With `feedback`, each input's weights make up for the errors of those that were rounded before,
    as far as the inputs move together. That is GPTQ (Frantar et al., 2023), in the form that needs
    no inverse (Chee et al., 2023).
    """
    scales = np.maximum(abs(matrix).max(0) / 127, np.maximum(least, _TINY, dtype=np.float32))
    if feedback is None:
        return np.rint(matrix / scales).astype(np.int8), scales
    exact = np.ascontiguousarray(matrix / scales)
    wanted, slips = exact.copy(), np.empty_like(exact)

    def settle(first: int, end: int) -> None:
        """From the last input to the first. Halving leaves most of the work to large products."""
        if end - first > _BLOCK:
            settle(middle := (first + end) // 2, end)
            wanted[first:middle] += feedback[middle:end, first:middle].T @ slips[middle:end]
            return settle(first, middle)
        for at in range(end - 1, first - 1, -1):
            row = wanted[at] + feedback[at + 1 : end, at] @ slips[at + 1 : end]
            wanted[at] = np.minimum(np.maximum(np.rint(row), -127), 127)
            slips[at] = exact[at] - wanted[at]
        return None

    settle(0, len(exact))
    return wanted.astype(np.int8), scales


def mean_error(matrix: Array, rounded: Array, means: Array, depth: int) -> Array:
    """What rounding its weights adds to each output on average, which its bias can take back.

    The matrices are [inputs, outputs]. An output's inputs are the `depth` channels of its group,
    at one tap after another. `means` are those of all the groups' channels.
    """
    by_group = means.reshape(-1, 1, depth)
    slips = (rounded - matrix).T.reshape(len(by_group), -1, len(matrix) // depth, depth)
    return np.asarray((slips.sum(2) * by_group).sum(2).ravel())


def by_channel(weights: Array, axis: int, least: Array | float = 0) -> tuple[Array, Array]:
    """int8, with a scale for each entry of an axis. The scales broadcast over the weights."""
    others = tuple(np.delete(np.arange(weights.ndim), axis))
    scales = np.maximum(
        abs(weights).max(others, keepdims=True) / 127, np.maximum(least, _TINY, dtype=np.float32)
    )
    return np.rint(weights / scales).astype(np.int8), scales


def for_products(
    matrix: Array, channels: int | None = None, least: Array | float = 0
) -> tuple[Array, Array]:
    """int8 for a matrix of [inputs, outputs], with a scale for each output.

    x86 without VNNI adds the products of neighbouring inputs in 16 bits, which saturate. A file may
    be copied to such a processor, so this holds wherever it is written. The usual cure is weights
    of 7 bits. Bounding each pair's sum is enough, and keeps about half a bit more.

    A convolution's inputs are its `channels` at one tap after another. Where those are odd in
    number, engines differ in which neighbours they pair, so all neighbours are bounded.
    """
    scales = np.maximum(
        np.maximum(matrix.max(0), -matrix.min(0)) / 127, np.maximum(least, _TINY, dtype=np.float32)
    )
    if len(matrix) > 1:
        step = 1 if channels and channels % 2 else 2
        pairs = matrix[:-1:step] + matrix[1::step]
        # Rounding may raise a pair's sum by 1.
        scales = np.maximum(scales, np.maximum(pairs.max(0), -pairs.min(0)) / (_PAIR_LIMIT - 1))
    scaled = matrix / scales
    return np.ascontiguousarray(np.rint(scaled, out=scaled), np.int8), scales


def by_block(matrix: Array, bits: int, size: int) -> tuple[Array, Array]:
    """As ONNX Runtime's MatMulNBits takes them: [outputs, blocks, bytes], with a scale a block."""
    rows = np.pad(matrix.T, ((0, 0), (0, -len(matrix) % size)))
    blocks, middle = rows.reshape(len(rows), -1, size), 1 << (bits - 1)
    low, high = blocks.min(-1), blocks.max(-1)
    # The integers reach one further below zero than above, so the extreme is put there.
    scales = np.where(-low > high, low, high) / -middle
    scales[scales == 0] = 1
    codes = np.clip(np.rint(blocks / scales[..., None]) + middle, 0, 2 * middle - 1).astype(
        np.uint8
    )
    return (codes[..., ::2] | codes[..., 1::2] << 4 if bits == 4 else codes), scales


def for_range(low: float, high: float) -> tuple[Array, Array]:
    """The scale and the zero point of uint8."""
    low, high = min(low, 0), max(high, 0)
    scale = (high - low) / 255 or 1
    return np.asarray(scale, np.float32), np.asarray(round(-low / scale), np.uint8)
