"""`quantize --for qnn-htp` beside ONNX Runtime's recipe for QNN: [MODEL ...] [--only int8|metric]

Both get the same samples, and one rule scores their files on fresh ones: the mean L2 error of the
first output, and the task's metric. The files run as they are written, without ONNX Runtime's own
int8 kernels, which saturate on some processors. The stock recipe is given a scale for each
tensor, as is its default, or for each channel, and the better of the two counts.
"""

import logging
import warnings
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from time import monotonic
from typing import NamedTuple

import numpy as np
import onnx

import corpus
import tensorplan
from benchmarks.harness import print_table
from corpus import raw
from corpus.samples import MAKERS
from tensorplan.api.models import load_runnable
from tensorplan.api.raw import preprocessing_of, samples_of
from tensorplan.inference import Pins
from tensorplan.rewrite.specializing import specialized
from tests import oracle

GIVEN, FRESH = 260, 200
FOR_RANGES, FOR_ERRORS = 48, 32  # of those, with 8 bits everywhere


class Case(NamedTuple):
    source: str | Path
    make: Callable  # of a count and `fresh`: raw samples, or arrays
    shape: tuple[int, ...]  # of each input
    metric: str
    target: float


def pages(count, *, fresh=False):
    random = np.random.default_rng(int(fresh))
    return [{"x": MAKERS["ocr-det"](random)} for _ in range(count // 4)]


IMAGE = 1, 3, 224, 224
CASES = {
    "resnet-50": Case("hf://microsoft/resnet-50", raw.photographs, IMAGE, "top1", 0.95),
    "vit": Case("hf://google/vit-base-patch16-224", raw.photographs, IMAGE, "top1", 0.95),
    "minilm": Case(
        "hf://sentence-transformers/all-MiniLM-L6-v2", raw.sentences, (1, 128), "cosine", 0.99
    ),
    "ocr-det": Case(corpus.MODELS["ocr-det"].path, pages, (1, 3, 320, 320), "cosine", 0.99),
}


def prepared(case, path):
    """Writes the model with fixed sizes, and gives its samples and fresh ones as arrays."""
    model = load_runnable(case.source)
    pins = Pins({value.name: case.shape for value in model.graph.inputs})
    tensorplan.save(specialized(model, pins), path)
    made = list(case.make(GIVEN)), list(case.make(FRESH, fresh=True))
    preprocessing = preprocessing_of(model)
    return [[*map(dict, samples_of(model, x, pins, preprocessing=preprocessing))] for x in made]


def stock(model, samples, path, *, per_channel):
    """As ONNX Runtime's pages say: preprocess, and quantize to uint8 with QNN's settings."""
    from onnxruntime.quantization import CalibrationDataReader, quant_pre_process, quantize
    from onnxruntime.quantization.execution_providers import qnn

    class Reader(CalibrationDataReader):
        left = iter(samples)

        def get_next(self):
            return next(self.left, None)

    folded, fused = path.with_name("folded.onnx"), path.with_name("fused.onnx")
    if (loaded := onnx.load(model)).opset_import[0].version < 13:  # it has no scales by channel
        loaded = onnx.version_converter.convert_version(loaded, 13)
    onnx.save(loaded, whole := path.with_name("whole.onnx"))  # with its weights inside
    quant_pre_process(whole, folded, skip_symbolic_shape=True)
    del (plain := onnx.load(folded)).metadata_props[:]  # on which the next step fails
    onnx.save(plain, folded)
    source = fused if qnn.qnn_preprocess_model(folded, fused, fuse_layernorm=True) else folded
    quantize(source, path, qnn.get_qnn_qdq_config(source, Reader(), per_channel=per_channel))


def outputs(path, samples):
    session = oracle.session(path)
    return np.float64([session.run(None, feeds)[0].ravel() for feeds in samples])


def mean_error(expected, found):
    return np.mean(np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1))


def agreement(metric, expected, found):
    if metric == "top1":
        return np.mean(expected.argmax(1) == found.argmax(1))
    norms = np.linalg.norm(expected, axis=1) * np.linalg.norm(found, axis=1)
    return np.mean((expected * found).sum(1) / norms)


def in_8_bits(model, given, fresh):
    """Our error, and the stock recipe's by tensor and by channel. We fit to half of the samples."""
    given, fresh, path = given[:FOR_RANGES], fresh[:FOR_ERRORS], model.with_name("int8.onnx")
    any_error = {"metric": lambda *_: 0, "max_error": 1}
    tensorplan.quantize(model, "qnn-htp", inputs=given, precision="int8", output=path, **any_error)
    expected = outputs(model, fresh)
    errors = [mean_error(expected, outputs(path, fresh))]
    for per_channel in (False, True):
        stock(model, given, path := model.with_name(f"{per_channel}.onnx"), per_channel=per_channel)
        errors.append(mean_error(expected, outputs(path, fresh)))
    return errors


def to_a_target(case, model, given, fresh):
    start, path, keep = monotonic(), model.with_name("npu.onnx"), {case.metric: case.target}
    made = tensorplan.quantize(model, "qnn-htp", inputs=given, keep=keep, output=path)
    seconds, kept = (
        monotonic() - start,
        agreement(case.metric, outputs(model, fresh), outputs(path, fresh)),
    )
    narrow = sum(layer.cost_share for layer in made.layers if layer.precision == "int8")
    findings = "; ".join(each.finding for each in made.confirmations)
    return f"{case.metric}={case.target}", f"{kept:.4f}", f"{narrow:.0%}", findings, round(seconds)


def main():
    parser = ArgumentParser()
    parser.add_argument("models", nargs="*", default=list(CASES))
    parser.add_argument("--only", choices=["int8", "metric"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    errors, targets = {}, {}
    for name in arguments.models:
        with TemporaryDirectory() as folder:
            samples = prepared(CASES[name], model := Path(folder, "model.onnx"))
            if arguments.only != "metric":
                errors[name] = in_8_bits(model, *samples)
            if arguments.only != "int8":
                targets[name] = to_a_target(CASES[name], model, *samples)
    if errors:
        ratios = {name: ours / min(theirs) for name, (ours, *theirs) in errors.items()}
        rows = [[name, *(f"{x:.3f}" for x in (*errors[name], ratios[name]))] for name in errors]
        rows.append(["Geometric mean", "", "", "", f"{geometric_mean(ratios.values()):.3f}"])
        print_table(["8 bits everywhere", "Ours", "Stock", "Stock, by channel", "Ratio"], rows)
    if targets:
        headings = ["Model", "Asked", "On fresh samples", "Work in 8 bits", "QNN", "Seconds"]
        print_table(headings, ([name, *row] for name, row in targets.items()))


if __name__ == "__main__":
    main()
