"""Keras's MobileNets in int8, as they go onto microcontrollers. Their weights are random."""

from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from corpus import FOLDER

_BUILDERS = {"mobilenet-v2": ("MobileNetV2", 0.35), "mobilenet-v3": ("MobileNetV3Small", 1.0)}
NAMES = tuple(_BUILDERS)


def int8_mobilenet(name: str, pixels: int = 96) -> Path:
    path = FOLDER / "generated" / f"{name}-{pixels}.tflite"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with redirect_stdout(None):  # Keras lists every variable
            path.write_bytes(_converted(*_BUILDERS[name], pixels))
    return path


def _converted(builder: str, alpha: float, pixels: int) -> bytes:
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    shape = (pixels, pixels, 3)
    model = getattr(keras.applications, builder)(shape, alpha=alpha, weights=None, classes=10)
    images = np.random.default_rng(0).uniform(-128, 127, (8, *shape)).astype(np.float32)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images, training=True)  # sets the norms' statistics, without which activations vanish
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None]] for image in images)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()
