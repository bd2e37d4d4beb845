"""`pipeline.run` beside tf.data with its default optimizations, each drained from Python."""

from collections import deque
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tensorflow as tf

import tensorplan
from benchmarks.harness import print_table
from tensorplan.evaluation.timing import in_turns

AUTOTUNE = tf.data.AUTOTUNE
Dataset = tf.data.Dataset


def affine(x):
    return x * 3 + 1


def cast(image):
    return tf.cast(image, tf.float32)


def scaled(image):
    return cast(image) / 255


def cropped(image):
    return image[8:-8, 8:-8]


def normalized(image):
    return (scaled(image) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]


def centered(image):
    return (scaled(image) - 0.5) / 0.25


def images(count, side):
    pixels = np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)
    return Dataset.from_tensor_slices(pixels)


def cases():
    yield "`range(200_000).map(x*3+1).batch(256)`", Dataset.range(200_000).map(affine).batch(256)
    large, small = images(512, 224), images(8192, 32)
    for function in (normalized, centered, scaled, cast, cropped):
        dataset = large.map(function, AUTOTUNE).batch(32).prefetch(AUTOTUNE)
        yield f"512 images of 224x224x3, {function.__name__}, in batches of 32", dataset
    yield "The same, scaled, without batches", large.map(scaled, AUTOTUNE)
    for function in (normalized, centered):
        dataset = large.batch(32).map(function, AUTOTUNE).prefetch(AUTOTUNE)
        yield f"The same, batched first and then {function.__name__}", dataset
    dataset = small.map(normalized, AUTOTUNE).batch(128).prefetch(AUTOTUNE)
    yield "8,192 images of 32x32x3, normalized, in batches of 128", dataset


def drain(make):
    deque(make(), maxlen=0)


def race(dataset, path: Path):
    """Ours is timed from the loaded graph, with its planning. tf.data's tensors stay its own."""
    path.write_bytes(dataset._as_serialized_graph().numpy())
    ours = partial(tensorplan.pipeline.run, tensorplan.load(path))
    for a, b in zip(ours(), dataset, strict=True):
        assert np.allclose(a, b, atol=1e-5)
    calls = [partial(drain, ours), partial(drain, dataset.__iter__)]
    turns = in_turns(calls, seconds=0, rounds=5, is_warm=True)
    return *(f"{turns.ns(at) / 1e6:,.1f}" for at in range(2)), f"{turns.speedup(0, over=1):.1f}"


def main() -> None:
    print("Milliseconds a pass.\n")
    with TemporaryDirectory() as folder:
        paths = (Path(folder) / f"{number}.pb" for number in range(100))
        rows = [(name, *race(dataset, next(paths))) for name, dataset in cases()]
    print_table(["Pipeline", "tensorplan", "tf.data", "Lead"], rows)


if __name__ == "__main__":
    main()
