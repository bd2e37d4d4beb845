"""`gather_nd` beside NumPy, TensorFlow, ONNX Runtime and PyTorch, each called from Python.

The reference cases are TensorFlow's GatherNd benchmark. With CuPy and a GPU, they also run there.
Arguments name the parts to run: reference, million, rows, gpu.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

import numpy as np
import onnx.parser
import onnxruntime
import tensorflow as tf
import torch

from benchmarks.harness import print_table
from tensorplan.evaluation.timing import in_turns
from tensorplan.kernels import gather_nd

ROUNDS = 7
DIMS = (10, 100, 1_000, 10_000)
TABLE_BYTES = 256 << 20  # of embeddings: far more than any cache


def reference_case(dim, lookups, dtype):
    generator = np.random.default_rng(0)
    params = generator.random((dim, 8, 16, 32), np.float32)
    return params, generator.integers(params.shape, size=(lookups, 4)).astype(dtype)


def by_indexing(params, indices):
    """NumPy and CuPy. `take` is their fastest way to whole rows."""
    if indices.shape[-1] == 1:
        return params.take(indices[:, 0], axis=0)
    return params[tuple(indices.T)]


def by_torch(params, indices):
    if indices.shape[-1] == 1:
        return params.index_select(0, indices[:, 0])
    return params[indices.unbind(-1)]


def contenders(params, indices):
    """Each gets its own kind of tensor beforehand, so that no conversion is timed."""
    text = f"""<ir_version: 10, opset_import: ["": 20]>
    g (float{list(params.shape)} x, int64{list(indices.shape)} i) => (y) {{ y = GatherND(x, i) }}"""
    session = onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString())
    feeds = {"x": params, "i": indices.astype(np.int64)}  # ONNX has no int32 indices
    return {
        "tensorplan": partial(gather_nd, params, indices),
        "NumPy": partial(by_indexing, params, indices),
        "TensorFlow": partial(tf.gather_nd, tf.constant(params), tf.constant(indices)),
        "ONNX Runtime": lambda: session.run(None, feeds)[0],
        "PyTorch": partial(by_torch, torch.from_numpy(params), torch.from_numpy(indices)),
    }


def gpu_contenders(params, indices):
    import cupy

    def finished(function, *arguments):
        result = function(*arguments)
        cupy.cuda.Device().synchronize()
        return result

    on_gpu = cupy.asarray(params), cupy.asarray(indices)
    calls = {"tensorplan": (gather_nd, *on_gpu), "CuPy": (by_indexing, *on_gpu)}
    if torch.cuda.is_available():
        calls["PyTorch"] = by_torch, *map(torch.from_dlpack, on_gpu)
    return {name: partial(finished, *call) for name, call in calls.items()}


def race(calls) -> dict:
    """Cells for each one's microseconds, and our lead over the fastest peer."""
    ours, *others = (call() for call in calls.values())
    assert all(bool((ours == library_of(ours).asarray(other)).all()) for other in others)
    del ours, others
    turns = in_turns([*calls.values()], seconds=0, rounds=ROUNDS)
    us = {name: turns.ns(at) / 1e3 for at, name in enumerate(calls)}
    return us | {"Lead": min(list(us.values())[1:]) / us["tensorplan"]}


def library_of(array):
    return sys.modules[type(array).__module__]


def reference(make=contenders, dims=DIMS, lookups=2_000):
    for dim in dims:
        for dtype in ("int32", "int64"):
            cells = race(make(*reference_case(dim, lookups, dtype)))
            items_a_us = 4 * lookups / cells["tensorplan"]
            case = {"Case": f"dim {dim:,}, {lookups:,} {dtype} lookups"}
            yield case | cells | {"G items/s": items_a_us / 1e3, "GB/s": 4 * items_a_us / 1e3}


def copy_bytes_a_us(table) -> float:
    """The bandwidth of a plain copy between big buffers, on every core."""
    cores = os.cpu_count()
    parts = np.array_split(table.copy(), cores), np.array_split(table, cores)
    with ThreadPoolExecutor(cores) as pool:
        turns = in_turns([lambda: list(pool.map(np.copyto, *parts))], seconds=0, rounds=ROUNDS)
    return table.nbytes / turns.ns(0) * 1e3


def rows():
    generator = np.random.default_rng(0)
    table = generator.random(TABLE_BYTES // 4, np.float32)
    bandwidth = copy_bytes_a_us(table)
    print(f"A plain copy moves {bandwidth / 1e3:.1f} GB/s.\n")
    for row_bytes in (256, 1024, 4096):
        params = table.reshape(-1, row_bytes // 4)
        for lookups in (2_000, 50_000):
            cells = race(contenders(params, generator.integers(len(params), size=(lookups, 1))))
            share = lookups * row_bytes / cells["tensorplan"] / bandwidth
            case = {"Case": f"{lookups:,} rows of {row_bytes:,} bytes"}
            yield case | cells | {"Share of copy": f"{share:.0%}"}


def gpu():
    if find_spec("cupy") is None:
        print("CuPy is not installed, so nothing ran on a GPU.\n")
        return
    yield from reference(gpu_contenders)
    yield from reference(gpu_contenders, DIMS[-1:], 1_000_000)


PARTS = {
    "reference": reference,
    "million": partial(reference, dims=DIMS[-1:], lookups=1_000_000),
    "rows": rows,
    "gpu": gpu,
}


def main() -> None:
    print("Microseconds a call.\n")
    for part in sys.argv[1:] or PARTS:
        if found := list(PARTS[part]()):
            cells = (
                [f"{x:,.1f}" if isinstance(x, float) else x for x in r.values()] for r in found
            )
            print_table(list(found[0]), cells)


if __name__ == "__main__":
    main()
