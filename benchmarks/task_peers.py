"""The race of `benchmarks.tasks`, in the peers' environment: TASK [--prepare] [--no-search]"""

import logging
import os
import sys
import time
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np

import corpus
from benchmarks.harness import print_table
from corpus import raw

os.environ |= {"NNCF_CI": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "TOKENIZERS_PARALLELISM": "false"}
os.environ["USE_TF"] = "0"
sys.modules["openvino_telemetry"] = None
ROUNDS, PASSAGES = 3, 20
NNCF_RERANKING_SECONDS = 150  # of processor time
NNCF_INT8, NNCF_SEARCHED = "intermediate_model.xml", "nncf.xml"  # NNCF itself names the first
ROUNDING = 1e-4  # a relative L2 distance
NNCF_STEERED_BY = 12  # samples
ONE_THREAD = {"INFERENCE_NUM_THREADS": "1", "PERFORMANCE_HINT": "LATENCY"}


class NncfSamples(NamedTuple):
    """The most that NNCF gets for each purpose."""

    fitted: int = 300
    held_out: int = 300
    ranked_on: int = 6


class Task(NamedTuple):
    repository: str
    kind: str
    metric: str
    target: float
    samples: int
    fresh: int
    timed: int  # of the fresh ones
    nncf: NncfSamples = NncfSamples()


TASKS = {
    "minilm": Task(
        "sentence-transformers/all-MiniLM-L6-v2", "text", "cosine", 0.999, 500, 512, 512
    ),
    "ms-marco": Task(
        "cross-encoder/ms-marco-MiniLM-L6-v2", "pairs", "spearman", 0.99, 600, 600, 200
    ),
    "resnet-50": Task("microsoft/resnet-50", "image", "top1", 0.98, 400, 200, 24, NncfSamples(64)),
    "vit": Task(
        "google/vit-base-patch16-224", "image", "top1", 0.98, 400, 200, 6, NncfSamples(24, 100, 2)
    ),
}


def folder_of(name):
    (folder := corpus.FOLDER / "stock" / "tasks" / name).mkdir(parents=True, exist_ok=True)
    return folder


def items_of(name, *, fresh=False):
    task = TASKS[name]
    count = task.fresh if fresh else task.samples
    if task.kind == "text":
        return raw.sentences(count, fresh=fresh)
    if task.kind == "pairs":
        return raw.pairs(count // PASSAGES, PASSAGES, fresh=fresh)
    if not (folder := folder_of(name) / ("fresh" if fresh else "photos")).exists():
        folder.mkdir()
        for at, photograph in enumerate(raw.photographs(count, fresh=fresh)):
            photograph.save(folder / f"{at:04}.jpg", quality=90)
    return sorted(folder.iterdir())


def agreement(task, expected, found):
    """Written apart from tensorplan's metrics, so that it checks them."""
    if task.metric == "cosine":
        norms = np.linalg.norm(expected, axis=1) * np.linalg.norm(found, axis=1)
        return float(np.mean((expected * found).sum(1) / norms))
    if task.metric == "top1":
        return float(np.mean(expected.argmax(1) == found.argmax(1)))
    from scipy.stats import spearmanr

    rankings = zip(expected.reshape(-1, PASSAGES), found.reshape(-1, PASSAGES), strict=True)
    return float(np.mean([spearmanr(a, b)[0] for a, b in rankings]))


def sentence_transformers_ways(name):
    import nncf
    import onnxruntime
    import openvino
    import sentence_transformers as st
    import torch

    task, folder = TASKS[name], folder_of(name) / "sentence-transformers"
    load, saved = st.SentenceTransformer, str(folder)
    if not (int8 := folder / "openvino/openvino_int8.xml").exists():
        (on_onnx := load(task.repository, backend="onnx")).save_pretrained(saved)
        st.export_optimized_onnx_model(on_onnx, "O3", saved)
        st.export_dynamic_quantized_onnx_model(on_onnx, "avx512_vnni", saved, file_suffix="int8")
        load(task.repository, backend="openvino").save_pretrained(saved)
        # Its own static quantizer fits to a data set of the Hub. This has the user's samples.
        model = openvino.Core().read_model(int8.with_name("openvino_model.xml"))
        samples = [{**on_onnx.tokenizer([x], return_tensors="np")} for x in items_of(name)[:300]]
        kind = nncf.ModelType.TRANSFORMER
        openvino.save_model(nncf.quantize(model, nncf.Dataset(samples), model_type=kind), int8)

    def onnx(file):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        settings = {"file_name": f"onnx/{file}", "provider": "CPUExecutionProvider"}
        return load(saved, backend="onnx", model_kwargs=settings | {"session_options": options})

    def on_openvino(file):
        settings = {"file_name": f"openvino/{file}", "ov_config": {**ONE_THREAD}}
        return load(saved, backend="openvino", model_kwargs=settings)

    models = {
        "default": load(task.repository),
        "PyTorch bfloat16": load(task.repository, model_kwargs={"dtype": torch.bfloat16}),
        "ONNX": onnx("model.onnx"),
        "ONNX O3": onnx("model_O3.onnx"),
        "ONNX int8": onnx("model_int8.onnx"),
        "OpenVINO": on_openvino("openvino_model.xml"),
        "OpenVINO int8": on_openvino("openvino_int8.xml"),
    }
    ways = {way: model.encode for way, model in models.items()}
    for way in ("OpenVINO", "OpenVINO int8"):  # the fastest; their usual batches of 32 pad more
        for size in (1, 4):
            ways[f"{way}, batches of {size}"] = partial(ways[way], batch_size=size)
    return ways


def own_batches(task):
    """The repository's processor. Pairs are sorted by length, and padded in batches of 8."""
    import transformers
    from PIL import Image

    if task.kind == "image":
        process = transformers.AutoImageProcessor.from_pretrained(task.repository)
        prepare = partial(process, return_tensors="np")
        return lambda paths: [([at], {**prepare(Image.open(p))}) for at, p in enumerate(paths)]
    tokenize = transformers.AutoTokenizer.from_pretrained(task.repository)

    def batches(pairs):
        order = np.argsort([len(a) + len(b) for a, b in pairs])
        parts = np.array_split(order, len(pairs) // 8)
        prepare = partial(tokenize, padding=True, truncation=True, return_tensors="np")
        return [(part, {**prepare([pairs[at] for at in part])}) for part in parts]

    return batches


def answers(run, batches):
    places = np.concatenate([part for part, _ in batches])
    return np.concatenate([run(feeds) for _, feeds in batches])[np.argsort(places)]


class Validation:
    """Scores a model for NNCF's search, which returns layers to floats until the target is kept.

    A model that misses the target is scored by its error on a few samples, which tells layers apart
    better than top-1 does. Each dip in the score makes NNCF rank all the layers again, which takes
    minutes. So after `NNCF_RERANKING_SECONDS` the score no longer dips.
    """

    def __init__(self, task, count):
        self.task, self.count, self.best, self.steps = task, count, -np.inf, 0
        self.deadline = time.process_time() + NNCF_RERANKING_SECONDS

    def __call__(self, compiled, cases):
        lost, errors, allowed = 0, [], (1 - self.task.target) * self.count
        for group, expected in cases:
            found = answers(lambda feeds: compiled(feeds)[0], group)
            lost += 1 - agreement(self.task, expected, found)
            errors.append(np.linalg.norm(found - expected) / np.linalg.norm(expected))
            if len(errors) >= NNCF_STEERED_BY and (lost > allowed or max(errors) < ROUNDING):
                break
        each = [self.task.target - float(error) for error in errors]
        score = float(np.mean(each[:NNCF_STEERED_BY]))
        if len(errors) < NNCF_STEERED_BY:  # it is ranking
            return score, each
        if max(errors) < ROUNDING:  # the original
            return 1.0, each
        self.steps, self.best = self.steps + 1, max(self.best, score)
        print(f"NNCF's model {self.steps}: {lost:.3g} lost of {len(errors)}", flush=True)
        if lost <= allowed:
            return 1.0, each
        return self.best if time.process_time() > self.deadline else score, each


def write_nncf(name, batches_of, original, *, searches):
    """NNCF's int8 model, and the one that its accuracy-aware search makes of that."""
    import nncf
    import openvino

    task, folder = TASKS[name], folder_of(name)
    items, size = items_of(name), 1 if task.kind == "image" else PASSAGES
    groups = [batches_of(items[at : at + size]) for at in range(0, len(items), size)]
    fitted = [feeds for group in groups[::2] for _, feeds in group][: task.nncf.fitted]
    model_type = None if "resnet" in name else nncf.ModelType.TRANSFORMER
    settings = {"subset_size": len(fitted), "model_type": model_type}
    if not searches:
        model = nncf.quantize(for_openvino(name), nncf.Dataset(fitted), **settings)
        openvino.save_model(model, folder / NNCF_INT8, compress_to_fp16=False)
        return
    held_out = [(group, answers(original, group)) for group in groups[1::2][: task.nncf.held_out]]
    model = nncf.quantize_with_accuracy_control(
        for_openvino(name),
        nncf.Dataset(fitted),
        nncf.Dataset(held_out, lambda case: case[0][0][1]),
        Validation(task, len(held_out)),
        max_drop=1 - task.target,
        advanced_accuracy_restorer_parameters=nncf.AdvancedAccuracyRestorerParameters(
            ranking_subset_size=task.nncf.ranked_on,
            num_ranking_workers=1,
            intermediate_model_dir=str(folder),
        ),
        **settings,
    )
    openvino.save_model(model, folder / NNCF_SEARCHED, compress_to_fp16=False)


def for_openvino(name):
    """It is faster with fixed sizes, and images come one at a time."""
    import openvino

    model = openvino.Core().read_model(folder_of(name) / "model.onnx")
    if TASKS[name].kind == "image":
        model.reshape([1, *(dim.get_length() for dim in model.input().partial_shape[1:])])
    return model


def nncf_ways(name):
    """All start from tensorplan's export, which is checked against PyTorch."""
    import onnxruntime
    import openvino

    task, folder = TASKS[name], folder_of(name)
    batches_of, options = own_batches(task), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)

    def original(feeds):
        return session.run(None, feeds)[0]

    def on_openvino(model):
        compiled = openvino.Core().compile_model(model, "CPU", ONE_THREAD)
        return lambda feeds: compiled(feeds)[0]

    files = {"NNCF int8": folder / NNCF_INT8, "NNCF, accuracy-aware": folder / NNCF_SEARCHED}
    searches = "--no-search" not in sys.argv
    if not (folder / (NNCF_SEARCHED if searches else NNCF_INT8)).exists():
        write_nncf(name, batches_of, original, searches=searches)
    runs = {"default": original, "OpenVINO": on_openvino(for_openvino(name))}
    runs |= {way: on_openvino(path) for way, path in files.items() if path.exists()}
    return {
        way: lambda items, run=run: answers(run, batches_of(items)) for way, run in runs.items()
    }


def race(name, ways):
    import tensorplan

    task, fresh = TASKS[name], items_of(name, fresh=True)
    ways = {**ways, "tensorplan": tensorplan.Session(folder_of(name) / "plan", threads=1).predict}
    outputs = {way: np.float64(run(fresh)) for way, run in ways.items()}  # which warms them up
    kept = {way: agreement(task, outputs["default"], found) for way, found in outputs.items()}
    times = {way: [] for way in ways}
    for _ in range(ROUNDS):
        for way, run in ways.items():
            start = time.perf_counter()
            run(fresh[: task.timed])
            times[way].append(time.perf_counter() - start)
    rates = {way: task.timed / median(each) for way, each in times.items()}
    print_table(
        [name, "A second", task.metric, f"Keeps {task.target}", "tensorplan's lead"],
        (
            [
                way,
                f"{rate:,.1f}",
                f"{kept[way]:.5f}",
                "yes" if kept[way] >= task.target else "no",
                f"{rates['tensorplan'] / rate:.2f}",
            ]
            for way, rate in rates.items()
        ),
    )


if __name__ == "__main__":
    import torch

    logging.disable()
    torch.set_num_threads(1)
    name = sys.argv[1]
    ways = (sentence_transformers_ways if TASKS[name].kind == "text" else nncf_ways)(name)
    if "--prepare" not in sys.argv:
        race(name, ways)
