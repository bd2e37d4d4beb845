"""Ways to write a model that differ from it by rounding at most."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tensorplan.errors import UsageError
from tensorplan.formats.onnx.dialect import Onnx
from tensorplan.formats.onnx.domains import with_domain
from tensorplan.formats.transforms import upgraded
from tensorplan.heap import gc_paused
from tensorplan.inference import Pins
from tensorplan.ir import Model
from tensorplan.rewrite import Rule, rewrite
from tensorplan.rewrite.rules import select
from tensorplan.rewrite.specializing import specialized
from tensorplan.tuning.attention import drop_nan_guards, fuse_attention
from tensorplan.tuning.precisions import MICROSOFT

_OPSET = 17  # the first with LayerNormalization. Engines find GELU by themselves.
OLDEST_NARROWED_OPSET = 14  # it has scales by channel, and Reshape to an empty tensor


class Form(NamedTuple):
    name: str
    make: Callable[[Model], Model | None]  # None if it would change nothing
    backend: str | None = None  # the only one that it is for


def forms_of(model: Model, pins: Pins) -> Iterator[Form]:
    """Each builds on the one before."""
    is_onnx = isinstance(model.dialect, Onnx)
    sizes = replace(pins, values={})  # a pinned value only fills the samples: inputs stay inputs

    def rewritten(model: Model) -> Model | None:
        raised = _raised(model)
        return _rewritten(raised, *[drop_nan_guards] * is_onnx) or (
            None if raised is model else raised
        )

    def static(model: Model) -> Model:
        pinned = specialized(model, sizes)
        return _rewritten(pinned) or pinned

    def fused(model: Model) -> Model | None:
        found = _rewritten(with_domain(model, MICROSOFT), fuse_attention)
        return (
            found
            if found and any(n.op == "MultiHeadAttention" for n in found.graph.nodes)
            else None
        )

    yield Form("rewritten", rewritten)
    is_open = any(not (v.declared and v.declared.is_static) for v in model.graph.inputs)
    if (sizes.shapes or sizes.dims) and is_open:
        yield Form("static", static)
    if is_onnx:
        yield Form("fused attention", fused, "onnxruntime")


def opset_of(model: Model) -> int:
    """0 for a model that is not ONNX."""
    return model.dialect.opsets.get("", 0) if isinstance(model.dialect, Onnx) else 0


def _raised(model: Model) -> Model:
    if 0 < opset_of(model) < _OPSET:
        with suppress(UsageError):
            return upgraded(model, _OPSET)
    return model


def _rewritten(model: Model, *rules: Rule) -> Model | None:
    with gc_paused():
        result, steps = rewrite(model, select(add=rules))
    return result if steps else None
