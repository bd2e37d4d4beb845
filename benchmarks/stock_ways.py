"""The stock ways to run a model faster. Their files are kept beside the corpus: [MODEL ...]"""

import logging
import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

import corpus
from benchmarks.harness import python, usage
from corpus.samples import MAKERS, samples

SAMPLES = 24
TRANSFORMERS = ("minilm", "bert-base", "distilgpt2", "whisper-tiny-encoder")
os.environ["NNCF_CI"] = "1"  # which turns its telemetry off

# Each is a program that reads the model, the samples, the file to write and the kind of model.
READ = """
import numpy, onnx
_, source, stacks, target, kind = sys.argv
stacks = dict(numpy.load(stacks))
samples = [dict(zip(stacks, arrays)) for arrays in zip(*stacks.values())]
"""
OPTIMIZE = "import tensorplan; tensorplan.optimize(source, opset=20, verify=False).save(target)"
ORT_INT8 = """
from onnxruntime import quantization
class Reader(quantization.CalibrationDataReader):
    left = iter(samples)
    def get_next(self): return next(self.left, None)
if kind == "transformer": quantization.quantize_dynamic(source, target, per_channel=True)
else: quantization.quantize_static(source, target, Reader(), per_channel=True)
"""
NNCF = """
sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None
import nncf, openvino
model = openvino.Core().read_model(source)
read = [{port.any_name: sample[port.any_name] for port in model.inputs} for sample in samples]
kind = nncf.ModelType.TRANSFORMER if kind == "transformer" else None
model = nncf.quantize(model, nncf.Dataset(read), model_type=kind, subset_size=len(read))
openvino.save_model(model, target, compress_to_fp16=False)
"""
PROGRAMS = {"int8.onnx": ORT_INT8, "nncf.xml": NNCF}


def each_of(path):
    stacks = dict(np.load(path))
    return [dict(zip(stacks, arrays, strict=True)) for arrays in zip(*stacks.values(), strict=True)]


def prepare(entry) -> Path:
    """All start from `optimize --opset 20`, with the same samples. One that fails has no file."""
    folder = corpus.FOLDER / "stock" / entry.name
    if (done := folder / "done").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    usage(*python(f"from corpus.samples import samples; samples({entry.name!r}, {SAMPLES})"))
    given, start = samples(entry.name, SAMPLES), folder / "start.onnx"
    kind = "transformer" if entry.name in TRANSFORMERS else "other"
    usage(*python(READ + OPTIMIZE, entry.path, given, start, kind))
    for name, program in PROGRAMS.items():
        try:
            usage(*python(READ + program, start, given, folder / name, kind))
        except SystemExit as failure:
            print(entry.name, name, str(failure)[-200:], file=sys.stderr)
    done.touch()
    return folder


def stock_sessions(entry, feeds):
    """By name, each way that runs on `feeds`, on one thread."""
    import tensorplan
    from tensorplan.engines.config import EngineConfig
    from tensorplan.engines.registry import find_engine
    from tensorplan.engines.sessions import open_file

    folder, openvino = prepare(entry), find_engine("openvino")
    model = tensorplan.load(start := folder / "start.onnx")
    on_ort, on_openvino = EngineConfig("onnxruntime", 1), EngineConfig("openvino", 1)
    floats = (on_openvino, *openvino.variants(model, on_openvino))
    ways = {
        "optimize": (start, on_ort),
        **{f"OpenVINO {config.precision or 'float32'}": (start, config) for config in floats},
        "ORT int8": (folder / "int8.onnx", on_ort),
        "NNCF": (folder / "nncf.xml", on_openvino),
    }
    sessions = {}
    for name, (path, config) in ways.items():
        with suppress(tensorplan.TensorplanError):
            (session := open_file(model, path, config))(feeds)
            sessions[name] = session
    return sessions


if __name__ == "__main__":
    logging.disable()
    for name in sys.argv[1:] or MAKERS:
        print(prepare(corpus.MODELS[name]), flush=True)
