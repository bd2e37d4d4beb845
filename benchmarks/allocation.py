"""The arena planner on MiniMalloc's `challenging` problems, beside greedy and OmniMalloc.

ARENA_PROBLEMS names a folder of their CSV files. Each is known to fit in 1,048,576 bytes.
"""

import os
from pathlib import Path
from time import perf_counter

import numpy as np
import omnimalloc
from omnimalloc.allocators import SupermallocAllocator

from benchmarks.harness import print_table
from tensorplan.arena.allocation import allocate
from tensorplan.arena.buffers import Buffers, first_fit

KNOWN_HEIGHT = 2**20
SECONDS = 3
MANY = 100_000


def ours(buffers):
    return buffers.height(allocate(buffers))


def greedy(buffers):
    return buffers.height(first_fit(buffers, np.argsort(-buffers.size, kind="stable")))


def supermalloc(buffers):
    rows = zip(buffers.first.tolist(), buffers.last.tolist(), buffers.size.tolist(), strict=True)
    requests = [
        omnimalloc.Allocation(id=n, size=size, start=first, end=last + 1)
        for n, (first, last, size) in enumerate(rows)
    ]
    pool = omnimalloc.Pool(id="arena", allocations=tuple(requests))
    return omnimalloc.allocate(pool, SupermallocAllocator(timeout=SECONDS)).size


def timed(planner, buffers):
    start = perf_counter()
    return planner(buffers), perf_counter() - start


def read(path):
    _, lower, upper, size = np.loadtxt(path, np.int64, delimiter=",", skiprows=1).T.copy()
    return Buffers(lower, upper - 1, size)


def public_problems(paths):
    ours(read(paths[0]))  # Numba compiles the search once, and keeps it on disk
    planners = ours, greedy, supermalloc
    results = np.array([[timed(planner, read(path)) for planner in planners] for path in paths])
    labelled = [
        *zip((path.stem for path in paths), results, strict=True),
        ("Mean", results.mean(0)),
    ]
    print_table(
        ["Problem", "tensorplan", "Greedy by size", "OmniMalloc"],
        [
            [name, *(f"{height / KNOWN_HEIGHT:.3f} in {seconds:.1f} s" for height, seconds in row)]
            for name, row in labelled
        ],
    )


def many_tensors():
    random, rows = np.random.default_rng(0), []
    for mean_steps in (3, 50, 5000):
        first = np.arange(MANY)
        last = first + random.geometric(1 / mean_steps, MANY)
        buffers = Buffers(first, last, 16 * random.integers(1, 4096, MANY))
        height, seconds = timed(ours, buffers)
        rows.append(
            [f"{MANY:,}", mean_steps, f"{height / buffers.lower_bound:.3f}", f"{seconds:.1f}"]
        )
    print_table(["Tensors", "Mean lifetime, steps", "Height over the bound", "Seconds"], rows)


if __name__ == "__main__":
    if folder := os.environ.get("ARENA_PROBLEMS"):
        public_problems(sorted(Path(folder).glob("*.csv")))
    else:
        print("Set ARENA_PROBLEMS to a folder of MiniMalloc's benchmarks to compare planners.\n")
    many_tensors()
