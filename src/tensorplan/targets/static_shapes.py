"""One size for each input, for a target that cannot leave a dim open."""

import numpy as np

from tensorplan.errors import UsageError
from tensorplan.evaluation.samples import Samples
from tensorplan.preprocessing.text import TextProcessor

_TOKENS_STEP = 32


def sizes_vary(samples: Samples) -> bool:
    first, *others = _shapes(samples)
    return any(other != first for other in others)


def static_shapes(samples: Samples, text: TextProcessor | None) -> dict[str, tuple[int, ...]]:
    """Those of the samples. Texts are padded to a round length that holds the longest."""
    first, *others = shapes = _shapes(samples)
    if not sizes_vary(samples):
        return first
    name = next(name for name in first if any(other[name] != first[name] for other in others))
    if not text:
        unlike = next(other[name] for other in others if other[name] != first[name])
        raise UsageError(
            f"this target needs static shapes, and '{name}' is {list(first[name])} in one sample "
            f"and {list(unlike)} in another; give samples of one size"
        )
    length = -(-max(each[name][-1] for each in shapes) // _TOKENS_STEP) * _TOKENS_STEP
    length = min(length, text.max_length or length)
    return {
        key: (*shape[:-1], length) if shape == first[name] else shape
        for key, shape in first.items()
    }


def _shapes(samples: Samples) -> list[dict[str, tuple[int, ...]]]:
    every = (*samples.fitted, *samples.held_out)
    return [{name: np.shape(x) for name, x in feeds.items()} for feeds in every]
