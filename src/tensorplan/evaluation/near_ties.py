"""The error that a classifier would have on an input that it is unsure of.

A confident answer hides a change in its logits: 0.999999 stays 1.000. Most samples are such, so
their distances say nothing of the few fresh inputs that are near a tie. Their log-odds do.
"""

from collections.abc import Mapping

import numpy as np

from tensorplan.engines.base import Tensors
from tensorplan.evaluation.metrics import FEW_ELEMENTS
from tensorplan.ir import Array, Model
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.norm import Softmax

_FAINTEST = {"softmax": 1e-30, "sigmoid": 1e-4}  # below these, odds are the engine's own rounding


def probability_outputs(model: Model) -> dict[str, str]:
    """Each output that a "softmax" or a "sigmoid" gives, and which of those."""
    found = {}
    for output in model.graph.outputs:
        node = output.producer
        while node and node.spec.is_view and node.inputs and node.inputs[0]:
            node = node.inputs[0].producer
        match node and node.spec:
            case Softmax():
                found[output.name] = "softmax"
            case Elementwise("sigmoid"):
                found[output.name] = "sigmoid"
    return found


def distance_at_a_tie(kinds: Mapping[str, str], expected: Tensors, found: Tensors) -> float:
    """The relative distance by which the same change in log-odds would move an even chance.

    An output with many answers, such as a map, has near ties in every sample, and is left out.
    """
    worst = 0.0
    for name, kind in kinds.items():
        if name not in expected or np.shape(expected[name]) != np.shape(found.get(name, ())):
            continue
        p, q = (_rows(np.asarray(y[name], np.float64), kind) for y in (expected, found))
        if 0 < len(p) <= FEW_ELEMENTS and p.shape[1] > 1 and np.allclose(p.sum(1), 1, 0, 1e-3):
            best = np.argsort(p, 1)[:, -2:]
            p, q = (np.take_along_axis(y, best, 1) for y in (p, q))
            with np.errstate(all="ignore"):
                shifts = abs(np.diff(np.log(q / p), axis=1))[p[:, :1] > _FAINTEST[kind]]
            worst = max(worst, float(np.tanh(np.nanmax(shifts, initial=0) / 2)))
    return worst


def _rows(y: Array, kind: str) -> Array:
    """[answers, classes]."""
    if kind == "sigmoid":
        return np.stack([y.ravel(), 1 - y.ravel()], 1)
    y = np.atleast_1d(y.squeeze())
    return y.reshape(-1, y.shape[-1]) if y.size else y.reshape(0, 0)
