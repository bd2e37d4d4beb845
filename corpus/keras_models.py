"""Keras's mobile networks and two transformer blocks, as TensorFlow's converter writes them.

The weights are seeded. A converted model is kept in the corpus's folder, as converting is slow.
"""

from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from corpus import FOLDER

NAMES = ("mobilenet-v1", "mobilenet-v2", "mobilenet-v3", "efficientnet", "convnext", "attention")
FOR_MICROCONTROLLERS = ("mobilenet-v2", "mobilenet-v3")
PRECISIONS = ("float", "float16", "dynamic", "int8")
_IMAGE = (96, 96, 3)


def converted(name: str, precision: str) -> Path:
    path = FOLDER / "keras" / f"{name}-{precision}.tflite"
    if not path.exists():
        with redirect_stdout(None):  # Keras lists every variable
            contents = _convert(name, precision)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
    return path


def _convert(name, precision):
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    model = _build(name)
    samples = np.random.default_rng(0).random((8, *model.input.shape[1:]), np.float32)
    # Untrained batch norms would let the activations die out, and every output look alike.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(samples, training=True)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if precision != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if precision == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if precision == "int8":
        converter.representative_dataset = lambda: ([x[None]] for x in samples)
        converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def _build(name):
    import keras
    from keras import applications, layers

    untrained = {"input_shape": _IMAGE, "weights": None, "classes": 10}
    match name:
        case "mobilenet-v1":
            return applications.MobileNet(alpha=0.25, **untrained)
        case "mobilenet-v2":
            return applications.MobileNetV2(alpha=0.35, **untrained)
        case "mobilenet-v3":
            return applications.MobileNetV3Small(**untrained)
        case "efficientnet":
            return applications.EfficientNetB0(**untrained)
        case "convnext":
            x = keras.Input((32, 32, 3))
            stem = layers.Conv2D(32, 4, strides=4)(x)
            y = layers.LayerNormalization()(layers.Conv2D(32, 7, padding="same", groups=32)(stem))
            y = stem + layers.Dense(32)(layers.Dense(128, "gelu")(y))
            return keras.Model(x, layers.Dense(10)(layers.GlobalAveragePooling2D()(y)))
    x = keras.Input((16, 64))
    y = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16)(x, x))
    y = y + layers.Dense(64)(layers.Dense(128, "relu")(y))
    return keras.Model(x, layers.Dense(10)(layers.GlobalAveragePooling1D()(y)))
