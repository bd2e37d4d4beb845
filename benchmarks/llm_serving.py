"""`llm` against whole models that vLLM served. Nothing was fitted to these timings.

LLM_TIMINGS names a folder with serving.csv and configs/, selected from NVIDIA's measurements
(github.com/ai-dynamo/aiconfigurator, commit 095f58a, Apache-2.0).
"""

import csv
import os
import sys
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from time import perf_counter
from unittest.mock import patch

import tensorplan
from benchmarks.harness import ENVIRONMENT, TENSORPLAN, print_table, usage
from tensorplan.cost.catalog import find_device, serving_devices

SIZES = ("gpus", "prompt", "generate", "batch")
load = cache(tensorplan.load)


def errors(folder: Path, device_of=lambda name: name) -> dict[str, list[tuple[float, float]]]:
    """The relative errors of the time for each token and to the first, by group of rows."""
    groups = defaultdict(list)
    with (folder / "serving.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            found = tensorplan.llm(
                load(folder / "configs" / row["model"]),
                device=device_of(f"{row['gpu']}-vllm"),
                weights=row["weights"],
                cache=row["cache"],
                **{size: int(row[size]) for size in SIZES},
            )
            misses = tuple(getattr(found, ms) / float(row[ms]) - 1 for ms in ("tpot_ms", "ttft_ms"))
            groups["experts" if found.active_parameters < found.parameters else "dense"] += [misses]
            groups[f"{row['model']}, {row['weights']}, {row['gpu']}"] += [misses]
    return groups


def print_errors(groups) -> None:
    def cells(name):
        each, first = zip(*groups[name], strict=True)
        sizes = mean(map(abs, each)), mean(map(abs, first)), median(map(abs, first))
        return (
            name,
            len(each),
            f"{sizes[0]:.1%}",
            f"{mean(each):+.1%}",
            *(f"{s:.0%}" for s in sizes[1:]),
        )

    headings = "Rows", "Count", "TPOT, mean error", "Bias", "TTFT, mean error", "Median"
    print_table(headings, map(cells, sorted(groups, key=lambda name: ("," in name, name))))


def as_if_untimed(folder: Path) -> dict[str, list[tuple[float, float]]]:
    """Each GPU is estimated from its peaks and the other GPUs' rates."""
    others = serving_devices()[:]

    def bare(name):
        others[:] = [device for device in serving_devices() if device.name != name]
        return replace(find_device(name), serving=None)

    with patch("tensorplan.generation.rates.serving_devices", lambda: others):
        return errors(folder, bare)


def answer_seconds(model: Path) -> list[str]:
    """Of a first command, which traces the model, and of a second."""
    times = []
    with TemporaryDirectory() as traces, patch.dict(ENVIRONMENT, TENSORPLAN_CACHE=traces):
        for _ in range(2):
            start = perf_counter()
            usage(*TENSORPLAN, "llm", model, "--device", "h100-vllm", "--gpus", 4)
            times.append(f"{perf_counter() - start:.1f} s")
    return times


if __name__ == "__main__":
    if "LLM_TIMINGS" not in os.environ:
        print("Skipped: LLM_TIMINGS names no folder.\n")
        sys.exit()
    timings = Path(os.environ["LLM_TIMINGS"])
    print_errors(errors(timings))
    print("Each GPU from its peaks and the others' efficiencies:\n")
    print_errors(as_if_untimed(timings))
    large = [timings / "configs" / name for name in ("Meta-Llama-3.1-70B", "DeepSeek-V3")]
    print_table(("Model", "First answer", "Later"), [(m.name, *answer_seconds(m)) for m in large])
