"""`quantize --for float16` beside the stock converters: [MODEL ...] [--type bfloat16]

Ours gets 24 samples, and the peers take none. One rule scores all the files. A file is good if it
passes onnx's full checker wherever the original does, loads in ONNX Runtime with default settings,
and has at most the usual error on 8 fresh samples, with each op rounded as on a GPU. One fresh
sample of each text model is padded, and one of each sound model is silent.
Models that are not on disk are left out.
"""

import logging
import warnings
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

import corpus
import tensorplan
from benchmarks.harness import print_table
from corpus.samples import MAKERS, music, prose, tokens
from tensorplan.engines.base import RunError
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.isolated import isolated
from tensorplan.evaluation.half_precision import as_on_gpu
from tensorplan.evaluation.metrics import ErrorMeter, largest_error
from tensorplan.targets.base import TargetOptions
from tensorplan.targets.catalog import find_target

GIVEN, FRESH = 24, 8
ONE_THREAD = EngineConfig(threads=1)


def phonemes(random):
    letters = [ord(c) - ord("a") + 14 for c in prose(random, 30).lower() if "a" <= c <= "y"][:24]
    ids = np.int64([[1, *(n for letter in np.resize(letters, 24) for n in (letter, 0)), 2]])
    return {"input": ids, "input_lengths": np.int64([ids.size]), "scales": np.float32([0, 1, 0])}


def chunk_of_sound(random):
    start, state = random.integers(20000, 40000), random.normal(0, 0.3, (2, 1, 128))
    sound = music(random)[:, start : start + 576, 0]
    return {"input": sound, "state": np.float32(state), "sr": np.array(16000)}


ALL_MAKERS = MAKERS | {
    "minilm-int8": MAKERS["minilm"],
    "smollm2": tokens("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "piper": phonemes,
    "silero-vad": chunk_of_sound,
}


def samples_for(entry, count, seed):
    random, first = np.random.default_rng(seed), next(iter(entry.inputs))
    made = (ALL_MAKERS[entry.name](random) for _ in range(count))
    return [each if isinstance(each, dict) else {first: each} for each in made]


def fresh_samples(entry, count=FRESH):
    first, *others = samples_for(entry, count, seed=1)
    if "attention_mask" in first:
        first["attention_mask"][:, 40:] = 0
    if entry.name in ("silero-vad", "basic-pitch-onnx"):
        first[next(iter(entry.inputs))][:] = 0
    return [first, *others]


def error_on(samples, original, converted):
    with isolated(original, ONE_THREAD) as session:
        expected = list(map(session, samples))
    meter = ErrorMeter(original)
    for feeds, outputs in zip(samples, expected, strict=True):
        meter.learn(feeds, outputs)
    with isolated(as_on_gpu(converted), ONE_THREAD) as session:
        pairs = zip(samples, expected, strict=True)
        return largest_error([meter.error(x, y, session(x)) for x, y in pairs])[0]


def ours(entry, half, path):
    """Gives the share of the MACs that is in 16 bits."""
    samples = samples_for(entry, GIVEN, seed=0)
    result = tensorplan.quantize(entry.path, half, inputs=samples, output=path, threads=1)
    return max(each.figures.get("share_of_macs", 0) for each in result.confirmations)


def onnxconverter_common(entry, half, path):
    from onnxconverter_common.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(entry.path), keep_io_types=True), path)


def onnxruntime(entry, half, path):
    """As its `OnnxModel` does, which sorts the nodes afterwards."""
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(entry.path))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(path))


def is_valid(path):
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def score(convert, entry, half, samples, path):
    """Whether the file is good, and what the table says of it."""
    try:
        share = convert(entry, half, path)
    except Exception:  # the peers' errors have no common base
        return False, "no file"
    try:
        converted = tensorplan.load(path)
        if half == "float16":
            with isolated(converted, ONE_THREAD) as session:
                session.opened()
    except (RunError, tensorplan.TensorplanError):
        return False, "does not load"
    error = error_on(samples, tensorplan.load(entry.path), converted)
    is_refused = not is_valid(path) and is_valid(entry.path)
    is_good = error <= find_target(half, TargetOptions()).usual_error and not is_refused
    casts = sum(node.op == "Cast" for graph in converted.graphs() for node in graph.nodes)
    cell = f"{error:.2%}, {casts} casts{', invalid' if is_refused else ''}"
    cell += "" if share is None else f", {share:.0%} of MACs"
    return is_good, f"**{cell}**" if is_good else cell


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--type", default="float16", choices=["float16", "bfloat16"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    entries = [corpus.MODELS[name] for name in arguments.models] or corpus.with_suffix(".onnx")
    ways = [ours, onnxconverter_common, onnxruntime] if arguments.type == "float16" else [ours]
    rows, good = [], np.zeros(len(ways), int)
    for entry in (entry for entry in entries if entry.path.exists()):
        samples = fresh_samples(entry)
        with TemporaryDirectory() as folder:
            paths = [Path(folder, f"{way.__name__}.onnx") for way in ways]
            scores = [
                score(way, entry, arguments.type, samples, path)
                for way, path in zip(ways, paths, strict=True)
            ]
        good += [is_good for is_good, _ in scores]
        rows.append([entry.name, *(cell for _, cell in scores)])
    print_table(["Model", *(way.__name__ for way in ways)], [*rows, ["Good files", *good]])


if __name__ == "__main__":
    main()
