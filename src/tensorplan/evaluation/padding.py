"""The positions of an output that stand for padding, which nobody reads."""

import re

import numpy as np

from tensorplan.engines.base import Tensors
from tensorplan.ir import UNKNOWN, Array, Dim, Model

# Other masks, such as `key_padding_mask`, may mark the padding and not the tokens.
_MASK = re.compile(r"(attention|input)_mask", re.IGNORECASE)


def token_masks(model: Model | None, feeds: Tensors, outputs: Tensors) -> dict[str, Array]:
    """For each output that has a row for each token, which of its [batch, tokens] are real."""
    name = next(filter(_MASK.search, feeds), "")
    mask = np.asarray(feeds.get(name, ()))
    if mask.ndim != 2 or not np.isin(mask, (0, 1)).all() or not mask.any(1).all():
        return {}
    lengths = _second_dims(model) if model else {}

    def follows_tokens(key: str, output: object) -> bool:
        if not isinstance(output, np.ndarray) or output.shape[:2] != mask.shape:
            return False
        own, tokens = lengths.get(key, UNKNOWN), lengths.get(name, UNKNOWN)
        if output.ndim == 2:  # which may be an embedding that is as long as the text by chance
            return own is not UNKNOWN and not isinstance(own, int)
        return isinstance(tokens, int) or not isinstance(own, int)

    return {key: mask.astype(bool) for key, y in outputs.items() if follows_tokens(key, y)}


def length_extremes(sample: Tensors) -> list[Tensors]:
    """A padded text as it would be with two tokens, and with no padding. Empty for other samples.

    Ranges are fitted to these too, as a mask or a sum over tokens must fit at any length.
    """
    name = next(filter(_MASK.search, sample), "")
    mask = np.asarray(sample.get(name, ()))
    if mask.ndim != 2 or not np.isin(mask, (0, 1)).all() or not mask[0].any():
        return []
    tokens = np.resize(np.flatnonzero(mask[0]), mask.shape[1])
    full = {
        key: np.tile(x[:1, tokens], (len(x), 1)) if np.shape(x) == mask.shape else x
        for key, x in sample.items()
    }
    return [full, full | {name: full[name] * (np.arange(mask.shape[1]) < 2).astype(mask.dtype)}]


def blanked(output: Array, mask: Array) -> Array:
    """Floats keep their shape, with zeros for the padding. Other types lose the padding."""
    if output.shape[:2] != mask.shape or mask.all():
        return output
    if output.dtype.kind != "f":
        return np.asarray(output[mask])
    (copy := output.copy())[~mask] = 0
    return copy


def _second_dims(model: Model) -> dict[str, Dim]:
    values = (*model.graph.inputs, *model.graph.outputs)
    shapes = {value.name: value.declared.shape or () for value in values if value.declared}
    return {name: shape[1] for name, shape in shapes.items() if shape[1:]}
