"""The corpus's CNNs, as ONNX Runtime's static quantizer writes them in QDQ form."""

from pathlib import Path

import numpy as np

import tensorplan
from corpus import FOLDER, MODELS

NAMES = ("ocr-cls", "ocr-det")


def quantized(name: str) -> Path:
    """It is calibrated on seeded noise, and kept in the corpus's folder."""
    from onnxruntime import quantization

    entry, path = MODELS[name], FOLDER / "qdq" / f"{name}.onnx"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    samples = (
        {key: random.standard_normal(shape, np.float32) for key, shape in entry.inputs.items()}
        for _ in range(4)
    )

    class Samples(quantization.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    pinned = path.with_suffix(".float.onnx")
    tensorplan.optimize(entry.path, verify=False, **entry.pins).save(pinned)
    quantization.quantize_static(
        pinned, path, Samples(), activation_type=quantization.QuantType.QUInt8
    )
    pinned.unlink()
    return path
