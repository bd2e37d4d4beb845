"""Predicted beside measured latency, after a fresh calibration: [onnxruntime] [litert]

Models that are not on disk are left out; see docs/development.md.
"""

import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import corpus
import tensorplan
from benchmarks.harness import print_table
from corpus import others
from tensorplan.cost.host import host_cpu
from tensorplan.inference import Pins
from tensorplan.runtime.backends import Options, open_file
from tensorplan.runtime.calibration.machine import TIMING_SHARE
from tensorplan.runtime.feeds import seeded_feeds
from tensorplan.runtime.stopwatch import default_threads, run_times_ns

SUFFIXES = {"onnxruntime": ".onnx", "litert": ".tflite"}
PASSES = {"onnxruntime": 5, "litert": 11}  # over all the models
OTHER_SIZES = {
    "minilm": [(1, 16), (8, 64), (1, 512)],
    "minilm-int8": [(4, 32)],
    "bert-base": [(1, 16)],
    "distilgpt2": [(1, 1), (2, 32)],
    "smollm2": [(1, 8)],
    "resnet50": [(4, 3, 224, 224)],
    "ocr-det": [(1, 3, 640, 480)],
    "ocr-cls": [(6, 3, 48, 192)],
}


class Case(NamedTuple):
    group: str
    name: str
    path: Path
    shapes: dict
    values: dict


def cases(suffix: str) -> Iterator[Case]:
    entries = [entry for entry in corpus.with_suffix(suffix) if entry.name != "piper"]
    for entry in entries:
        yield Case("Corpus", entry.name, entry.path, entry.inputs, entry.values)
    for entry in entries:
        for shape in OTHER_SIZES.get(entry.name, ()):
            name, shapes = "x".join(map(str, shape)), dict.fromkeys(entry.inputs, shape)
            yield Case("Other sizes", f"{entry.name} {name}", entry.path, shapes, entry.values)
    for group, models in (("Studied", others.STUDIED), ("Unseen", others.UNSEEN)):
        for name, other in models.items():
            if other.suffix == suffix:
                shapes = {"x": other.shape} if other.shape else {}
                yield Case(group, name, others.path_of(name), shapes, {})


def measured_ms(case: Case, threads: int) -> float:
    model = tensorplan.load(case.path)
    feeds = seeded_feeds(model, Pins(case.shapes, {}, case.values))
    call = partial(open_file(model, case.path, options=Options(threads)), feeds)
    return median(run_times_ns(call, 0.3, 3)) / 1e6


def calibrate_and_measure(backend: str, found: list[Case]):
    """Models are timed between the probes, since a shared machine's pace drifts within minutes."""
    times, turns = [], found * PASSES[backend]

    def catch_up(step: str, done: float) -> None:
        due = len(turns) if step == "fitting" else int(len(turns) * done / TIMING_SHARE)
        times.extend(measured_ms(c, default_threads(backend)) for c in turns[len(times) : due])

    device = tensorplan.calibrate(backend, progress=catch_up).device
    return device, [times[first :: len(found)] for first in range(len(found))]


def compare(backend: str) -> None:
    found = [case for case in cases(SUFFIXES[backend]) if case.path.exists()]
    device, measurements = calibrate_and_measure(backend, found)
    runtime = device.calibration.runtime
    print(f"{runtime.hardware}, {runtime}, noise {runtime.noise:.1%}\n")

    rows, groups = [], defaultdict(list)
    for case, times in zip(found, measurements, strict=True):
        analyze = partial(tensorplan.analyze, case.path, shapes=case.shapes, values=case.values)
        ours, roofline = (analyze(device=d).totals for d in (device, host_cpu(runtime.threads)))
        ms = median(times)
        errors = [totals.latency_ms / ms - 1 for totals in (ours, roofline)]
        is_inside = ours.latency_low_ms <= ms <= ours.latency_high_ms
        groups[case.group].append((*map(abs, errors), is_inside))
        spread = f"{(max(times) - min(times)) / ms:.0%}"
        figures = f"{ms:.3g}", spread, f"{ours.latency_ms:.3g}", *(f"{e:+.0%}" for e in errors)
        rows.append([case.group, case.name, *figures, "yes" if is_inside else "no"])
    headings = ["Group", "Model", "Measured ms", "Spread", "Predicted ms", "Error", "Roofline's"]
    print_table([*headings, "In range"], rows)
    print_table(
        ["Group", "Mean error", "Largest", "Roofline's mean", "In range"],
        ([group, *summary(results)] for group, results in groups.items()),
    )


def summary(results) -> list[str]:
    ours, rooflines, inside = zip(*results, strict=True)
    shares = (f"{share:.1%}" for share in (mean(ours), max(ours), mean(rooflines)))
    return [*shares, f"{sum(inside)} of {len(inside)}"]


if __name__ == "__main__":
    warnings.simplefilter("ignore", tensorplan.TensorplanWarning)
    with TemporaryDirectory() as folder:
        os.environ["TENSORPLAN_PROFILES"] = folder  # this machine's own profiles stay as they are
        for name in sys.argv[1:] or SUFFIXES:
            compare(name)
