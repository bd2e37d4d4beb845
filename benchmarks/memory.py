"""TFLite Micro's arena before and after `memory`, with what strips cost and what Vela needs."""

import csv
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import corpus
import tensorplan
from benchmarks.harness import TENSORPLAN, big_graph, print_table, usage
from corpus.keras_models import FOR_MICROCONTROLLERS, converted
from tests.arena import micro

RUNS = 9


def vela_sram(path, folder):
    """Of an Ethos-U55, which has the activations but none of the interpreter's own bytes."""
    folder, plain = Path(folder), Path(folder, "plain.tflite")
    shapes = {v.name: v.declared.shape for v in tensorplan.load(path).graph.inputs}
    tensorplan.optimize(path, shapes=shapes, verify=False).save(plain)  # Vela needs static shapes
    settings = "--accelerator-config", "ethos-u55-128", "--optimise", "Size"
    command = sys.executable, "-m", "ethosu.vela", plain, *settings, "--output-dir", folder
    subprocess.run(command, check=True, capture_output=True)
    with next(folder.glob("plain_summary*.csv")).open() as summary:
        return round(float(next(csv.DictReader(summary))["sram_memory_used"]) * 1024)


def slowdown(before, after):
    """In the real interpreter here. The two take turns, and each one's best run counts."""
    interpreters = [
        micro.Interpreter.from_file(str(p), arena_size=micro.AMPLE) for p in (before, after)
    ]

    def seconds(interpreter):
        start = process_time()
        interpreter.invoke()
        return process_time() - start

    old, new = map(min, zip(*([*map(seconds, interpreters)] for _ in range(RUNS)), strict=True))
    return new / old - 1


def row(name, path, folder):
    def written(**limits):
        memory = tensorplan.memory(path, pointer_bits=64, output=small, **limits)
        assert micro.outputs(small, memory.arena_bytes) == micro.outputs(path)
        arena = micro.allocations(small)["total"]
        return memory, f"{arena:,} ({arena / real - 1:+.1%})"

    small, real = Path(folder, "small.tflite"), micro.allocations(path)["total"]
    found = tensorplan.memory(path, pointer_bits=64, max_ram=1).to_dict()
    _, planned = written()
    memory, least = written(max_ram=found["planned"]["arena_bytes"])
    price, cells = memory.to_dict()["planned"]["price"], ["", "", ""]
    if price:
        changes = [price["after"][key] / price["before"][key] - 1 for key in ("macs", "latency_ms")]
        cells = [f"{change:+.1%}" for change in (*changes, slowdown(path, small))]
    sizes = f"{memory.activation_bytes:,}", f"{vela_sram(path, folder):,}"
    return name, f"{real:,}", f"{found['arena_bytes']:,}", planned, least, *cells, *sizes


if __name__ == "__main__":
    used = usage(*TENSORPLAN, "memory", big_graph(100_000), "--dim", "batch=1", "--dim", "seq=16")
    paths = {name: corpus.MODELS[name].path for name in ("tiny-kws", "tiny-vww")}
    paths |= {name: converted(name, "int8") for name in FOR_MICROCONTROLLERS}
    with TemporaryDirectory() as folder:
        rows = [row(name, path, folder) for name, path in paths.items() if path.exists()]
    headings = "Model, Real arena, Stated, With -o, Least with strips, Its MACs, Its stated time"
    print_table(f"{headings}, Its real time, Its activations, Vela's SRAM".split(", "), rows)
    print(
        f"`memory` on an ONNX model of 100,000 nodes: {used.cpu_s:.1f} s, {used.peak_mb:.0f} MB\n"
    )
