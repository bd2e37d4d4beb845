"""A float TFLite model, rewritten so that it quantizes well."""

from dataclasses import replace

import numpy as np

from tensorplan.analyses.quantized import is_quantized
from tensorplan.errors import UsageError
from tensorplan.formats.tflite.container import Container
from tensorplan.formats.tflite.options import CUSTOM_OPTIONS
from tensorplan.formats.tflite.parts import without_metadata
from tensorplan.inference.assumptions import Assumption, Assumptions
from tensorplan.ir import ArrayData, Cloner, Data, DType, Model, NativeOp, Op
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.pool import Pool
from tensorplan.ops.reduce import Reduce
from tensorplan.rewrite import Match, Replacement, Rewriter, rewrite, rule
from tensorplan.rewrite.rules import select

_ALLOWS_FLOAT16 = b"reduced_precision_support"  # XNNPACK may then compute in it, on Arm
_PADDINGS = {1: "SAME", 2: "VALID"}  # TfLitePadding
_MUL = Elementwise("mul")


def with_plain_weights(model: Model) -> Model:
    """A copy in which weights that were stored sparse, or as float16, are float32 constants."""
    if is_quantized(model):
        raise UsageError("it is quantized already; give the float model that it was made from")
    assert isinstance(model.source, Container)
    source = without_metadata(model.source, _ALLOWS_FLOAT16)
    model = replace(Cloner().model(model), source=source)
    graph, kept = model.graph, []
    for node in graph.nodes:
        unpacks = node.op in ("DENSIFY", "DEQUANTIZE") and node.outputs[0] not in graph.outputs
        if unpacks and (x := node.inputs[0]) and x.data and (y := node.outputs[0]):
            y.data, y.producer = ArrayData(x.data.array().astype(np.float32)), None
            y.declared = None
            graph.initializers.append(y)
        else:
            kept.append(node)
    graph.nodes = kept
    graph.drop_unread_constants()
    return model


@rule("Convolution2DTransposeBias", reads_spec=False, minds_effects=True)
def standard_transposed_conv(rewriter: Rewriter, match: Match[Op]) -> Replacement:
    """Replaces MediaPipe's custom op by TRANSPOSE_CONV, which has since got a bias."""
    options = match.node.attributes.get(CUSTOM_OPTIONS)
    if not (isinstance(options, Data) and options.nbytes >= 12 and len(match.node.inputs) == 3):
        return None
    padding, stride_w, stride_h = np.frombuffer(options.array(), "<i4", 3).tolist()
    x, weights, bias = match.node.inputs
    declared = match.output and match.output.declared
    if not (padding in _PADDINGS and declared and declared.is_static):
        return None
    window = {"padding": _PADDINGS[padding], "stride_h": stride_h, "stride_w": stride_w}
    inputs = [np.array(declared.shape, np.int32), weights, x, bias]
    return rewriter.native(NativeOp("TRANSPOSE_CONV", inputs, window), [declared])


@rule(Pool, reads_spec=False)
def pool_as_mean(rewriter: Rewriter, match: Match[Pool]) -> Replacement:
    """Makes a MEAN of a global average, as a pool must keep its input's coarser grid."""
    x, spec = match.facts[0], match.spec
    is_global = x.rank == 4 and (x.dim(1), x.dim(2)) == spec.kernel
    if not (spec.function == "average" and is_global and not spec.window.same):
        return None
    return rewriter.build(Reduce("mean", keep_dims=True), match.x, np.array([1, 2]))


@rule("DIV")
def multiply_for_divide(rewriter: Rewriter, match: Match[Elementwise]) -> Replacement:
    """Multiplies in place of dividing by a constant or a square root, as integers cannot divide."""
    if match.result.dtype is not DType.FLOAT32:
        return None
    x, divisor = match.operands
    if root := rewriter.function(divisor, "sqrt", sole=False):
        return rewriter.build(_MUL, x, rewriter.build(Elementwise("rsqrt"), root.x))
    if (stored := rewriter.constant(divisor)) is None:
        return None
    with np.errstate(all="ignore"):
        inverse = np.asarray(1 / stored, np.float32)
    return rewriter.build(_MUL, x, inverse) if np.isfinite(inverse).all() else None


def for_integers(model: Model) -> Model:
    """Applies the rules above, and those of `optimize`, to a model with plain weights."""
    rules = select(add=[standard_transposed_conv, pool_as_mean, multiply_for_divide])
    return rewrite(model, rules, assumptions=Assumptions.of(Assumption.STORED_SHAPES)).model
