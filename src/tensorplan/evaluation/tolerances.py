"""How far each of a model's outputs may move by rounding alone.

A rounding that flips in a narrow type moves all that follows by a whole step of that type. So an
output's tolerance is wide only if such a type lies on the way to it. Some models also amplify
rounding. That shows when their inputs change in the last bit, and the engine's own rewrites are
switched on or off.
"""

from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Any

import numpy as np

from tensorplan.analyses.constness import constants_of
from tensorplan.engines.base import Tensors
from tensorplan.errors import TensorplanError, holding_warnings
from tensorplan.evaluation.differences import Difference, Tolerance
from tensorplan.inference import Frame, Pins, infer
from tensorplan.ir import NOTHING_KNOWN, DType, Fact, Model, Node, Value
from tensorplan.ops.attention import ProjectedAttention
from tensorplan.ops.composites import FAKE_QUANTIZE
from tensorplan.ops.conv import Convolution
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.experts import MixtureOfExperts
from tensorplan.ops.matmul import MatMul, PackedMatMul
from tensorplan.ops.recurrent import Recurrent

_HALF, _QUANTIZED = 0.01, 0.05
_WITH_WEIGHTS = (Convolution, MatMul, MixtureOfExperts, PackedMatMul, ProjectedAttention, Recurrent)
SATURATING = ("sigmoid", "tanh", "erf", "gelu", "gelu_tanh", "swish", "softplus", "elu", "mish")

# A change may move the outputs this many times as far as rounding does, up to a limit.
_NOISE_MARGIN = 8
_MAX_NOISE, _MAX_QUANTIZED_NOISE = 0.01, 0.2


def tolerances_of(model: Model) -> dict[str, Tolerance]:
    """The error that each output is allowed, by its name."""
    try:
        with holding_warnings():
            root = infer(model, Pins(trust_defaults=False)).root
    except TensorplanError:  # `run` takes whatever the engine does
        root = Frame(model.graph, facts={v: v.declared for v in model.graph.values() if v.declared})
    behind = _propagated(root)
    return {value.name: behind.get(value, Tolerance()) for value in model.graph.outputs}


def _propagated(frame: Frame[Fact]) -> dict[Value, Tolerance]:
    constants, behind = constants_of(frame.graph), dict[Value, Tolerance]()
    for node in frame.graph.nodes:
        if not any(value in constants for value in node.outputs):
            found = [_own(node, frame), *(behind[v] for v in node.reads() if v in behind)]
            for body in frame.visits[node].active_bodies() if node in frame.visits else ():
                found += _propagated(body).values()
            widest = Tolerance(max(t.step for t in found), any(t.saturates for t in found))
            behind.update(dict.fromkeys(filter(None, node.outputs), widest))
    return behind


def _own(node: Node, frame: Frame[Fact]) -> Tolerance:
    spec = node.spec
    given, made = (
        [frame.facts.get(value, NOTHING_KNOWN).dtype for value in values if value]
        for values in (node.inputs, node.outputs)
    )

    def is_narrow(dtypes: list[DType]) -> bool:
        return any(0 < dtype.bits <= 8 and dtype is not DType.BOOL for dtype in dtypes)

    rounds_floats = is_narrow(made) and any(dtype.is_float for dtype in given)
    is_hybrid = isinstance(spec, _WITH_WEIGHTS) and is_narrow(given)  # it quantizes on the way in
    has_scales = any(value and value.quantization for value in node.outputs)
    if rounds_floats or is_hybrid or has_scales or spec == FAKE_QUANTIZE:
        return Tolerance(_QUANTIZED)
    is_half = any(dtype.is_float and dtype.bits == 16 for dtype in made)
    function = spec.function if isinstance(spec, Elementwise) else spec.activation
    return Tolerance(_HALF if is_half else 0, saturates=function in SATURATING)


def nudged(feeds: Tensors) -> Tensors:
    """Floats, changed in the last bit. An input of whole numbers stays, as it may hold indices."""

    def nudge(x: Any) -> Any:
        is_real = isinstance(x, np.ndarray) and x.dtype.kind == "f" and (x != np.rint(x)).any()
        return np.asarray(np.nextafter(x, np.zeros_like(x))) if is_real else x

    return {name: nudge(x) for name, x in feeds.items()}


def with_noise(
    tolerances: Mapping[str, Tolerance], movements: Iterable[Difference]
) -> dict[str, Tolerance]:
    """`movements` are those of the model's own outputs, on nudged inputs."""
    widened = dict(tolerances)
    for moved in movements:
        own = widened.get(moved.output, Tolerance())
        most = _MAX_QUANTIZED_NOISE if own.step == _QUANTIZED else _MAX_NOISE
        if isfinite(moved.error):
            noise = max(own.noise, min(_NOISE_MARGIN * moved.error, most))
            widened[moved.output] = own._replace(noise=noise)
    return widened


def is_past_noise_limit(movement: Difference) -> bool:
    """Whether rounding moves an output by more than `with_noise` would ever allow."""
    return movement.error > max(_MAX_NOISE, movement.tolerance)
