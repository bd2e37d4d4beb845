"""`quantize` for TFLite, beside TensorFlow's converter and ai-edge-quantizer: [MODEL ...]

All are fitted to the same samples, and the peers get the float32 model after our rewrites, as they
take neither float16 weights nor ONNX. An error is the relative L2 distance from the original over
all the fresh samples, in the output where that is largest. Every file runs on LiteRT,
without XNNPACK where that refuses it.
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import tensorplan
from benchmarks.harness import print_table
from corpus import MODELS
from corpus.samples import music, photograph, planes
from tensorplan.api.models import load_runnable
from tensorplan.engines.base import RunError
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.sessions import opened
from tensorplan.inference import Pins
from tensorplan.quantization.integers.tflite_simulation import with_float_products
from tensorplan.targets.tflite_models import float_model

FITTED, FRESH = 64, 64
ANY_ERROR = 1e6
ONE_THREAD = EngineConfig(threads=1)


def pixels(size, low):
    return lambda random: np.float32(photograph(random, size))[None] / 255 * (1 - low) + low


CASES = {  # how to draw a sample, and the target
    "face-detection": (pixels(128, -1), "ethos-u55"),
    "palm-detection": (pixels(192, 0), "ethos-u55"),
    "selfie-segmentation": (pixels(256, 0), "ethos-u55"),
    "basic-pitch-tflite": (music, "litert"),
    "hf://microsoft/resnet-18": (lambda random: planes(photograph(random)), "ethos-u55"),
}


def stock_converter(path, samples):
    """The steps that TFLiteConverter takes once it has a float file."""
    from tensorflow.lite.python.convert import mlir_quantize
    from tensorflow.lite.python.optimize.calibrator import Calibrator

    return mlir_quantize(Calibrator(path.read_bytes()).calibrate(lambda: ([x] for x in samples)))


def edge_quantizer(path, samples):
    from ai_edge_litert.interpreter import Interpreter
    from ai_edge_quantizer import quantizer, recipe

    ((key, ends),) = Interpreter(str(path)).get_signature_list().items()
    made = quantizer.Quantizer(str(path), recipe.static_wi8_ai8())
    ranges = made.calibrate({key: [{ends["inputs"][0]: x} for x in samples]}, num_threads=1)
    return made.quantize(ranges, enable_progress_report=False).quantized_model


PEERS = {"TensorFlow int8": stock_converter, "ai-edge-quantizer int8": edge_quantizer}


def save_with_signature(model, path):
    """ai-edge-quantizer needs one."""
    from tensorplan.formats.tflite.schema import tables

    tensorplan.save(model, path)
    model = tensorplan.load(path)
    if not model.source.root.signatureDefs:
        signature = tables.SignatureDefT()
        signature.signatureKey = "serving_default"
        signature.inputs, signature.outputs = (
            [tables.TensorMapT(value.name, value.source.position) for value in values]
            for values in (model.graph.inputs, model.graph.outputs)
        )
        model.source.root.signatureDefs = [signature]
        tensorplan.save(model, path)


def outputs(model, samples, ports=(), config=ONE_THREAD):
    """As floats, by position, each with the samples stacked."""
    axes = {port.name: port.axes for port in ports if port.axes}
    (x,), found = model.graph.inputs, []

    def packed(array):
        array = array.transpose(axes[x.name]) if x.name in axes else array
        if not x.quantization:
            return array
        ((scale,), (zero,), _), dtype = x.quantization, x.declared.dtype
        return (
            (np.rint(array / scale) + zero).clip(dtype.range.lo, dtype.range.hi).astype(dtype.numpy)
        )

    def unpacked(y, array):
        (scale,), (zero,), _ = y.quantization or ((1,), (0,), 0)
        array = (np.float32(array) - zero) * scale
        return array.transpose(np.argsort(axes[y.name])) if y.name in axes else array

    is_tflite = model.dialect.name == "tflite"
    with opened(with_float_products(model) if is_tflite else model, config) as run:
        for sample in samples:
            results = run({x.name: packed(sample)})
            found.append([unpacked(y, results[y.name]) for y in model.graph.outputs])
    return [np.stack(each) for each in zip(*found, strict=True)]


def compare(name, folder):
    (draw, target), source = CASES[name], MODELS[name].path if name in MODELS else name
    random, original = np.random.default_rng(0), load_runnable(source)
    fitted, fresh = ([draw(random) for _ in range(count)] for count in (FITTED, FRESH))
    expected, (x,) = outputs(original, fresh), original.graph.inputs

    def error(model, ports=()):
        try:
            found = outputs(model, fresh, ports)
        except RunError:
            found = outputs(model, fresh, ports, replace(ONE_THREAD, optimize=False))
        pairs = zip(found, expected, strict=True)
        return f"{max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs):.2%}"

    floats = float_model(original, Pins({x.name: fitted[0].shape}), is_static=True)
    save_with_signature(floats, path := folder / "float.tflite")
    for peer, quantized in PEERS.items():
        try:
            (written := folder / f"{peer}.tflite").write_bytes(quantized(path, fitted))
            yield peer, error(tensorplan.load(written)), ""
        except Exception as failure:  # each peer has errors of its own
            yield peer, "fails", " ".join(str(failure).split())[:100]
    for precision in ("int8", "int8-dynamic" if target == "litert" else "int16"):
        made = tensorplan.quantize(
            original,
            target,
            inputs=[{x.name: sample} for sample in fitted],
            precision=precision,
            max_error=ANY_ERROR,
            metric=lambda *_: 0,
            threads=1,
            seconds=120,
        )
        findings = "; ".join(f"{each.by}: {each.finding}" for each in made.confirmations)
        yield f"tensorplan {precision}, for {target}", error(made.model, made.ports), findings


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        with TemporaryDirectory() as folder:
            print_table([name, "Error", "Notes"], list(compare(name, Path(folder))))
