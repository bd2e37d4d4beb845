"""TFLite's integer kernels: which there are, and what each asks of its tensors."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorplan.editing import MatchFailure, NodeBuilder
from tensorplan.formats.tflite import LATEST
from tensorplan.ir import DType, Fact, Model, NativeOp, Node, Value
from tensorplan.quantization.integers.kernels import IntegerKernels
from tensorplan.quantization.integers.plan import Grid, IntegerNode, IntegerPlan, Stored
from tensorplan.quantization.integers.tflite_builder import constant, converted, integer_node
from tensorplan.quantization.integers.tflite_encoder import Form, PlanEncoder, declared_facts
from tensorplan.quantization.integers.tflite_expansions import EXPANSIONS, Expansion

Facts: TypeAlias = Mapping[Value, Fact]


def _names(listing: str) -> frozenset[str]:
    return frozenset(listing.split())


PRODUCTS = _names("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV")  # input 1 is weights
# RELU6 is among them, as TFLite Micro's ignores its output's grid.
_ON_ONE_GRID = _names("""AVERAGE_POOL_2D BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION DEPTH_TO_SPACE
    EXPAND_DIMS GATHER GATHER_ND MAXIMUM MAX_POOL_2D MINIMUM MIRROR_PAD PACK PAD PADV2 REDUCE_MAX
    REDUCE_MIN RELU6 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SELECT SELECT_V2
    SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TOPK_V2
    TRANSPOSE UNPACK""")
_RESCALING = _names("""ABS ADD ARG_MAX ARG_MIN BATCH_MATMUL ELU EQUAL EXP GELU GREATER GREATER_EQUAL
    HARD_SWISH L2_NORMALIZATION LEAKY_RELU LESS LESS_EQUAL LOG LOGISTIC LOG_SOFTMAX MEAN MUL
    NOT_EQUAL PRELU RELU RELU_0_TO_1 RELU_N1_TO_1 RSQRT SHAPE SOFTMAX SQUARED_DIFFERENCE SUB SUM
    TANH""")
_INT8_ONLY = _names("""ARG_MAX ARG_MIN DEPTH_TO_SPACE ELU EQUAL GELU GREATER GREATER_EQUAL
    HARD_SWISH L2_NORMALIZATION LESS LESS_EQUAL LOG_SOFTMAX NOT_EQUAL PRELU RELU_0_TO_1 RELU_N1_TO_1
    SELECT SPACE_TO_DEPTH SQUARED_DIFFERENCE TILE TOPK_V2""")
INTEGER_OPS = PRODUCTS | _ON_ONE_GRID | _RESCALING
_COMPARISONS = _names("EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL")

_PROBABILITY = {DType.INT8: (2**-8, -128), DType.INT16: (2**-15, 0)}
_UNIT = {DType.INT8: (2**-7, 0), DType.INT16: (2**-15, 0)}
_FIXED_GRIDS = {
    "L2_NORMALIZATION": _UNIT,
    "LOG_SOFTMAX": {DType.INT8: (2**-4, 127)},
    "LOGISTIC": _PROBABILITY,
    "SOFTMAX": _PROBABILITY,
    "TANH": _UNIT,
}
_CLAMPS = (None, "relu", "relu6", "relu_n1_to_1")
_SUM_HEADROOM = {DType.INT8: 2**18, DType.INT16: 2**13}  # between the scales of a term and a sum


class Draft(NamedTuple):
    """One way to write a node, on made-up grids."""

    form: Form
    nodes: Sequence[Node]
    facts: Facts


class TfliteKernels(IntegerKernels):
    """LiteRT's. A subclass narrows them to those of another runtime."""

    narrow = DType.INT8

    def __init__(self, wide: DType | None = None) -> None:
        self.wide = wide
        self._forms: dict[tuple[Node, DType], Form] = {}

    def encoded(self, model: Model, plan: IntegerPlan) -> Model:
        facts = declared_facts(model.graph)

        def form_of(node: Node, dtype: DType) -> Form:
            if (node, dtype) not in self._forms:
                draft = self.chosen(node, facts, dtype)
                self._forms[node, dtype] = draft.form if draft else own_kernel
            return self._forms[node, dtype]

        return PlanEncoder(model, plan, form_of).encoded()

    def round_trip(self, build: NodeBuilder, x: Value, grid: Grid) -> Value:
        return converted(build, converted(build, x, grid), None)

    def refusal(self, node: Node, facts: Facts, dtype: DType) -> str | None:
        if self.chosen(node, facts, dtype):
            return None
        return _unfit(node, facts, dtype) or f"TFLite has no {node.op} on {dtype}"

    def chosen(self, node: Node, facts: Facts, dtype: DType) -> Draft | None:
        """The way in which the node is written. Where LiteRT lacks a kernel, floats are faster."""
        return next((d for d in drafts(node, facts, dtype) if d.form is own_kernel), None)

    def is_symmetric(self, dtype: DType) -> bool:
        return dtype is DType.INT16

    def shares_grid(self, node: Node) -> bool:
        return node.op in _ON_ONE_GRID

    def fixed_grid(self, node: Node, dtype: DType) -> Grid | None:
        fixed = _FIXED_GRIDS.get(node.op, {}).get(dtype)
        return fixed and Grid.of(dtype, *fixed)

    def scales_by_channel(self, node: Node) -> bool:
        return node.op in PRODUCTS

    def bias_type(self, dtype: DType) -> DType:
        return DType.INT64 if dtype is DType.INT16 else DType.INT32

    def adjusted(self, node: Node, planned: IntegerNode) -> IntegerNode:
        """Kernels abort on some grids: a comparison on a scale of 1 or more, and ADD and SUB on a
        result's grid that is far finer than a term's."""
        if node.op in _COMPARISONS:
            return planned._replace(inputs=[x and _below_one(x) for x in planned.inputs])
        if node.op not in ("ADD", "SUB") or not (result := planned.outputs[0]):
            return planned
        terms = [x.grid if isinstance(x, Stored) else x for x in planned.inputs]
        finest = max(term.scale for term in terms if term) / _SUM_HEADROOM[result.dtype]
        if result.scale >= finest:
            return planned
        return planned._replace(outputs=[Grid.of(result.dtype, finest, result.zero_point)])


def _below_one(operand: Grid | Stored) -> Grid | Stored:
    """It saturates at about 127, which keeps its order beside any smaller number."""
    old = operand.grid if isinstance(operand, Stored) else operand
    new = old if old.scale < 1 else Grid.of(old.dtype, 0.99, 0)
    return (
        Stored(new.integers(old.reals(operand.integers)), new)
        if isinstance(operand, Stored)
        else new
    )


def drafts(node: Node, facts: Facts, dtype: DType) -> Iterator[Draft]:
    """The ways to compute a node on these integers that LiteRT runs, its own kernel first."""
    if _unfit(node, facts, dtype):
        return
    has_kernel = node.op in INTEGER_OPS and (dtype is DType.INT8 or node.op not in _INT8_ONLY)
    forms: list[Form] = [own_kernel] if has_kernel else []
    if expansion := EXPANSIONS.get(node.op):
        forms.append(partial(_expanded, expansion))
    for form in forms:
        with suppress(MatchFailure):
            yield _draft(form, node, facts, dtype)


def _unfit(node: Node, facts: Facts, dtype: DType) -> str | None:
    """Why no integer kernel takes the node, whatever its op."""
    if node.domain or node.bodies:
        return f"TFLite has no {node.op} on integers"
    if node.spec.activation not in (_CLAMPS[:1] if node.op == "CONCATENATION" else _CLAMPS):
        return f"TFLite's {node.op} on integers cannot end in {node.spec.activation}"
    if node.op in PRODUCTS:
        biases = node.inputs[3 if node.op == "TRANSPOSE_CONV" else 2 :]
        if not all(v.data for v in (node.inputs[1], *biases) if v):
            return f"TFLite's {node.op} on integers needs constant weights"
    if node.op in ("AVERAGE_POOL_2D", "MEAN", "SUM") and _terms(node, facts) << dtype.bits > 2**32:
        return f"so many {dtype} would overflow the sum in TFLite's {node.op}"
    return None


def _terms(node: Node, facts: Facts) -> int:
    """How many elements a pool or a reduction adds up for each result, if that is known."""
    if node.op == "AVERAGE_POOL_2D":
        window = (node.attributes[f"filter_{side}"] for side in ("height", "width"))
        return prod(size for size in window if isinstance(size, int))
    given, made = (facts[v].shape or () for v in (node.inputs[0], node.outputs[0]) if v)
    sizes = [prod(dim for dim in shape if isinstance(dim, int)) for shape in (given, made)]
    return sizes[0] // max(sizes[1], 1)


def _draft(form: Form, node: Node, facts: Facts, dtype: DType) -> Draft:
    build, grid = NodeBuilder(LATEST, ChainMap({}, dict(_own(node, facts)))), Grid.of(dtype, 1, 0)

    def stand_in(position: int, value: Value | None) -> Value | None:
        if value is None or (fact := build.fact(value)).dtype is not DType.FLOAT32:
            return value
        if not value.data:
            like = Value("", quantization=grid.quantization)
            return build.new_value("input", Fact(dtype, fact.shape), like)
        own = DType.INT8 if node.op in PRODUCTS and position == 1 else dtype
        zeros = np.broadcast_to(np.zeros((), own.numpy), value.data.shape)
        return constant(build, Stored(zeros, Grid.of(own, 1, 0)))

    inputs = [stand_in(position, value) for position, value in enumerate(node.inputs)]
    grids = [grid if build.fact(v).dtype is DType.FLOAT32 else None for v in node.outputs]
    form(build, node, inputs, grids)
    return Draft(form, build.nodes, build.facts)


def _own(node: Node, facts: Facts) -> Iterator[tuple[Value, Fact]]:
    return ((v, facts[v]) for v in (*node.inputs, *node.outputs) if v and v in facts)


def own_kernel(
    build: NodeBuilder, node: Node, inputs: Sequence[Value | None], grids: Sequence[Grid | None]
) -> list[Value]:
    attributes = {k: item for k, item in node.attributes.items() if k != "quantized_bias_type"}
    results = [build.fact(value) for value in node.outputs]
    return integer_node(build, NativeOp(node.op, inputs, attributes), results, grids)


def _expanded(
    expansion: Callable[[Expansion], Value],
    build: NodeBuilder,
    node: Node,
    inputs: Sequence[Value | None],
    grids: Sequence[Grid | None],
) -> list[Value]:
    if not (grid := grids[0]):
        raise MatchFailure
    given = [value for value in inputs if value]
    return [expansion(Expansion(build, node, given, build.fact(node.outputs[0]), grid))]
