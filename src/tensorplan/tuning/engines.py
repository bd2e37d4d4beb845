"""The engines on this machine that could run a model."""

from collections.abc import Sequence
from importlib.util import find_spec

from tensorplan.errors import no_such
from tensorplan.ir import Model
from tensorplan.placement.engine import Engine
from tensorplan.runtime.backends import openvino, own_backend

# ONNX Runtime's, each with the op that it acts on.
_DOUBTFUL_OPTIMIZERS = {"NchwcTransformer": "Conv", "SkipLayerNormFusion": "LayerNormalization"}


def backends_for(model: Model, named: Sequence[str] | None) -> list[str]:
    """Those that are named, or all that are installed."""
    known = [own_backend(model), "openvino"]
    for name in named or ():
        if name not in known:
            raise no_such(f"backend for {model.dialect.name} models", str(name), known)
    if named and "openvino" in named:
        openvino.narrow_floats()  # which says how to install it
    return [n for n in known if (n in named if named else n != "openvino" or find_spec(n))]


def engines_of(backend: str, threads: int) -> list[Engine]:
    """With its default settings, and then in each 16-bit float that it has."""
    narrow = openvino.narrow_floats() if backend == "openvino" else []
    return [Engine(backend, threads, precision) for precision in (None, *narrow)]


def other_settings(engine: Engine, model: Model) -> list[Engine]:
    """Each turns off one default that is slower on some models."""
    if engine.backend == "litert":
        return [engine._replace(optimize=False)]
    if engine.backend != "onnxruntime":
        return []
    ops = {node.op for node in model.graph.nodes}
    names = [name for name, op in _DOUBTFUL_OPTIMIZERS.items() if op in ops]
    return [engine._replace(disabled_optimizers=(name,)) for name in names]


def other_threads(engine: Engine, cores: int) -> list[Engine]:
    """A small model may lose more by waking threads than it gains."""
    counts = {cores, max(cores // 2, 1), max(cores // 4, 1), 1} - {engine.threads}
    return [engine._replace(threads=count) for count in sorted(counts, reverse=True)]
