"""A detector's outputs as boxes, scores and classes, and how many of them two models share."""

import re
from typing import NamedTuple

import numpy as np
import scipy  # which loads `special` on first use, as that takes 0.2 s

from tensorplan.engines.base import Tensors
from tensorplan.ir import Array

_LEAST_OVERLAP = 0.5  # intersection over union
_OTHER_THINGS = re.compile("hidden|embed|logit", re.IGNORECASE)
_MOST_BOXES = 0.8  # a share
_FEWEST_ANCHORS = 256  # of a head that gives all its anchors, as YOLO's does


class Detections(NamedTuple):
    boxes: Array  # [n, 4]
    scores: Array
    classes: Array


def detector_outputs(outputs: Tensors) -> list[str]:
    """The outputs that hold detections: boxes, scores and perhaps classes; or one table of all."""
    arrays = {name: y for name, y in outputs.items() if isinstance(y, np.ndarray) and y.ndim}
    floats = {name: y for name, y in arrays.items() if y.dtype.kind == "f"}
    for name in sorted(floats, key=lambda name: "box" not in name.lower()):
        if _holds_boxes(name, boxes := floats[name]):
            lead = boxes.shape[:-1]
            beside = [k for k, y in arrays.items() if k != name and y.shape[: len(lead)] == lead]
            by_box = [key for key in beside if arrays[key].shape == lead]
            classes = [key for key in by_box if _names_classes(key, arrays[key])]
            if not classes and beside[1:]:  # TFLite's SSD gives them as floats, under no such name
                classes = [key for key in by_box if _is_whole(arrays[key])][:1]
            if scores := [key for key in beside if key in floats and key not in classes]:
                return [name, scores[0], *classes[:1]]
    return [name for name, y in floats.items() if _is_table(name, y)][:1]


def _names_classes(name: str, array: Array) -> bool:
    return array.dtype.kind in "iu" or any(word in name.lower() for word in ("class", "label"))


def _is_whole(array: Array) -> bool:
    return np.array_equal(array, array.round())


def _holds_boxes(name: str, array: Array) -> bool:
    is_named = "box" in name.lower() or (array.ndim == 3 and not _OTHER_THINGS.search(name))
    return is_named and array.ndim > 1 and array.shape[-1] == 4


def _is_table(name: str, array: Array) -> bool:
    """Of a box and its scores, for each detection or anchor. No score is below 0."""
    if array.ndim != 3 or not array.size or _OTHER_THINGS.search(name):
        return False
    narrow, wide = sorted(array.shape[1:])
    has_anchors = narrow > 4 and wide >= max(_FEWEST_ANCHORS, 8 * narrow)
    rows = array.swapaxes(1, 2) if has_anchors and array.shape[1] == narrow else array
    is_shaped = has_anchors or array.shape[2] == 6
    return bool(is_shaped and rows[..., 4:].min() >= 0 and rows[..., 4].max() <= 1 < rows.max())


def detections_in(outputs: Tensors, names: list[str]) -> list[Detections]:
    """For each image of the batch. `names` are those of `detector_outputs`."""
    arrays = [np.asarray(outputs[name]) for name in names]
    if not arrays[1:]:
        return list(map(_from_table, arrays[0]))
    if arrays[0].ndim == 2:
        arrays = [array[None] for array in arrays]
    return [_from_parts(*image) for image in zip(*arrays, strict=True)]


def _from_parts(boxes: Array, scores: Array, classes: Array | None = None) -> Detections:
    boxes = boxes.reshape(-1, 4)
    if not len(boxes):
        return Detections(boxes, np.zeros(0), np.zeros(0))
    scores = _class_probabilities(scores.reshape(len(boxes), -1))
    return Detections(
        boxes, scores.max(1), scores.argmax(1) if classes is None else classes.ravel()
    )


def _class_probabilities(scores: Array) -> Array:
    """From logits or probabilities, [boxes, classes]. The class for no object gets 0.

    A head with a softmax has that class first, as SSD does, or last, as DETR does. Nearly every box
    has it as its best class or, in a crowd, as its second best. A head with sigmoids has no such
    class, and the logits of its empty boxes are all negative.
    """
    if scores.min() < 0 or scores.max() > 1:
        if scores.shape[1] == 1 or np.median(scores.max(1)) < 0:
            return np.asarray(scipy.special.expit(scores))
        shares, otherwise = scipy.special.softmax(scores, 1), scipy.special.expit(scores)
    elif scores.shape[1] > 1 and np.allclose(scores.sum(1), 1, atol=0.02):
        shares = otherwise = scores
    else:
        return scores
    ends = [0, scores.shape[1] - 1]
    ranks = np.array([(shares > shares[:, [end]]).sum(1) for end in ends])
    is_usual = np.mean(ranks <= 1, axis=1) > _MOST_BOXES
    if not is_usual.any():
        return np.asarray(otherwise)
    background = max(np.compress(is_usual, ends), key=lambda end: shares[:, end].mean())
    return np.where(np.arange(scores.shape[1]) == background, 0, shares)


def _from_table(table: Array) -> Detections:
    if table.shape[1] == 6 and _is_whole(table[:, 5]):
        return Detections(table[:, :4], table[:, 4], table[:, 5])
    if len(table) < table.shape[1]:  # a column for each anchor, as from YOLOv8 on
        return _from_parts(table[:4].T, table[4:].T)
    objectness = table[:, 4:5]
    return _from_parts(
        table[:, :4], objectness * table[:, 5:] if table.shape[1] > 5 else objectness
    )


def shared_detections(a: Detections, b: Detections, least_score: float) -> tuple[int, int]:
    """How many detections, of both sides, the other side has too; and how many there are."""
    are_corners = bool((a.boxes[:, 2:] >= a.boxes[:, :2]).all())
    a, b = (Detections(*(part[side.scores >= least_score] for part in side)) for side in (a, b))
    first, second = (side.boxes if are_corners else _corners(side.boxes) for side in (a, b))
    matches = (_overlaps(first, second) >= _LEAST_OVERLAP) & (a.classes[:, None] == b.classes)
    return int(matches.any(1).sum() + matches.any(0).sum()), len(first) + len(second)


def _corners(boxes: Array) -> Array:
    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    return np.concatenate([centres - halves, centres + halves], 1)


def _overlaps(a: Array, b: Array) -> Array:
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    shared = sides.clip(0).prod(-1)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(-1) for boxes in (a, b)]
    union = areas[0][:, None] + areas[1] - shared
    are_same = (a[:, None] == b).all(-1)  # which holds for empty boxes too
    return np.asarray(np.where(are_same, 1, shared / np.where(union > 0, union, 1)))
