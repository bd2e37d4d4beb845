"""Computing float16 and bfloat16 on a CPU as a GPU does.

ONNX Runtime's CPU provider carries float32 from one float16 op to the next, which hides overflow,
and it has few bfloat16 kernels. A GPU computes each op in float32 and rounds the result. Casts
around each op make the CPU do the same. Other formats' runtimes round after each op by themselves.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any

from tensorplan.engines.base import Tensors
from tensorplan.engines.config import EngineConfig
from tensorplan.errors import TensorplanError
from tensorplan.inference.result import infer_quietly
from tensorplan.ir import NOTHING_KNOWN, Cloner, DType, Graph, Model, Node, Op, Value

HALVES = (DType.FLOAT16, DType.BFLOAT16)
_NAMES_ITS_TYPE = {"to", "dtype", "output_dtype", "value"}  # ONNX's attributes that do so
_COMPUTES_NOTHING = {"CastLike", "BitCast", "Identity", "Shape", "Size"}


def needs_emulation(model: Model, config: EngineConfig) -> bool:
    """Whether the engine would compute this model's 16-bit floats more finely than a GPU."""
    is_cpu = (config.device or "cpu").lower().removesuffix("executionprovider") == "cpu"
    if model.dialect.name != "onnx" or config.backend not in (None, "onnxruntime") or not is_cpu:
        return False
    return any(dtype in HALVES for dtype in _stated_types(model))


def _stated_types(model: Model) -> Iterator[object]:
    from tensorplan.formats.onnx.types import CODES

    by_code = {CODES[dtype]: dtype for dtype in HALVES}
    for graph in model.graphs():
        yield from (
            fact.dtype for value in graph.values() if (fact := value.data or value.declared)
        )
        for node in graph.nodes:
            for name in _NAMES_ITS_TYPE.intersection(node.attributes):
                item = node.attributes[name]
                yield by_code.get(item) if isinstance(item, int) else getattr(item, "dtype", None)


def as_on_gpu(model: Model) -> Model:
    """A copy of an ONNX model in which each 16-bit op computes in float32, and is then rounded.

    Its bfloat16 inputs and outputs are float32, as ONNX Runtime takes no such arrays.
    """
    model = Cloner().model(model)
    rounder = _Rounder(model)
    for graph in model.graphs():
        graph.nodes = [each for node in graph.nodes for each in rounder.rounded(node)]
    rounder.widen_borders(model.graph)
    return model


def without_bfloat16(tensors: Tensors) -> dict[str, Any]:
    """Inputs as the result of `as_on_gpu` takes them."""
    return {
        name: x.astype("float32") if str(getattr(x, "dtype", "")) == DType.BFLOAT16 else x
        for name, x in tensors.items()
    }


class _Rounder:
    def __init__(self, model: Model) -> None:
        self._dialect, self._serial = model.dialect, count()
        self._types = _types_of(model)

    def rounded(self, node: Node) -> list[Node]:
        """The node, with the casts that go before and after it."""
        types = [self._types.get(v, DType.UNKNOWN) for v in (*node.inputs, *node.outputs) if v]
        is_left = node.op in _COMPUTES_NOTHING or _NAMES_ITS_TYPE.intersection(node.attributes)
        if is_left or node.bodies or any(t.is_container or t is DType.UNKNOWN for t in types):
            return [node]
        before, after = list[Node](), list[Node]()
        for at, value in enumerate(node.inputs):
            if value and self._types[value] in HALVES:
                node.inputs[at] = wide = self._beside(value)
                before.append(self._cast(value, wide, DType.FLOAT32))
        for at, value in enumerate(node.outputs):
            if before and value and self._types[value] in HALVES:
                node.outputs[at] = wide = self._beside(value, node)
                after.append(self._cast(wide, value, self._types[value]))
        return [*before, node, *after]

    def widen_borders(self, graph: Graph) -> None:
        """The float32 tensors take the names, and the bfloat16 ones get new ones."""
        wide: dict[Value, Value] = {}
        for value in dict.fromkeys([*graph.inputs, *graph.outputs]):
            if self._types.get(value) is DType.BFLOAT16 and not value.data:
                declared = (value.declared or NOTHING_KNOWN).typed(DType.FLOAT32)
                wide[value] = Value(value.name, declared=declared)
                value.name = self._beside(value).name
                if value.producer:
                    graph.nodes.append(self._cast(value, wide[value], DType.FLOAT32))
                else:
                    graph.nodes.insert(0, self._cast(wide[value], value, DType.BFLOAT16))
        graph.inputs = [wide.get(value, value) for value in graph.inputs]
        graph.outputs = [wide.get(value, value) for value in graph.outputs]

    def _beside(self, value: Value, producer: Node | None = None) -> Value:
        return Value(f"{value.name}/as_on_gpu{next(self._serial)}", producer)

    def _cast(self, source: Value, result: Value, dtype: DType) -> Node:
        from tensorplan.formats.onnx.types import CODES

        result.producer = node = Node(
            "", "Cast", "", [source], [result], {"to": CODES[dtype]}, Op()
        )
        node.spec = self._dialect.bind(node)
        return node


def _types_of(model: Model) -> dict[Value, DType]:
    """Of the values that have the same type at every call site."""
    try:
        frames = infer_quietly(model).root.walk()
    except TensorplanError:  # the engine will say what is amiss, if anything is
        return {}
    found: defaultdict[Value, set[DType]] = defaultdict(set)
    for frame in frames:
        for value, fact in frame.facts.items():
            found[value].add(fact.dtype)
    return {value: types.pop() for value, types in found.items() if len(types) == 1}
