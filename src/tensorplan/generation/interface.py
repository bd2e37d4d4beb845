"""Which of a decoder's inputs are its tokens and its cache, found from the graph's structure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tensorplan.errors import UsageError, blaming
from tensorplan.formats.folders import CONFIG, GENAI_CONFIG
from tensorplan.formats.pytorch.checkpoint import Checkpoint
from tensorplan.inference import Inference, Pins, infer
from tensorplan.ir import (
    ABSENT,
    NOTHING_KNOWN,
    UNKNOWN,
    Dim,
    DType,
    Graph,
    Model,
    Node,
    Shape,
    Value,
)
from tensorplan.ir.dims import substitute, symbol
from tensorplan.ops.attention import Attention, ProjectedAttention
from tensorplan.ops.control import Control
from tensorplan.ops.einsum import Einsum
from tensorplan.ops.experts import MixtureOfExperts
from tensorplan.ops.matmul import MatMul, PackedMatMul
from tensorplan.ops.sources import Measure
from tensorplan.records import Record

BATCH, SEQ, PAST = symbol("batch"), symbol("seq"), symbol("past")
_OPEN_WIDTH = symbol("head_width")
_MIXING = (MatMul, PackedMatMul, Einsum, MixtureOfExperts, Measure)


@dataclass(frozen=True, eq=False)
class Interface:
    model: Model
    tokens: Value  # ids, or their embeddings
    logits: Value
    states: Mapping[Value, Value]  # each input of the cache, and the output that replaces it
    shapes: Mapping[Value, Shape]  # of the inputs, over BATCH, SEQ and PAST
    switch: Value | None  # of a merged decoder: whether the cache holds anything yet
    masks: Sequence[Value] = ()
    shares_buffer: bool = False  # the runtime writes each output of the cache over its input
    positions: int | None = None  # the longest context that its configuration states

    @property
    def takes_prompts(self) -> bool:
        """Whether one run takes many tokens."""
        return self.shapes[self.tokens][1] == SEQ

    def shapes_at(self, batch: Dim, seq: Dim, past: Dim, room: int = 0) -> dict[Value, Shape]:
        """`room` is the length of a shared buffer."""
        sizes = {"batch": batch, "seq": seq, "past": past}
        whole = sizes | {"past": room} if room and self.shares_buffer else sizes
        return {
            value: tuple(substitute(dim, whole if value in self.states else sizes) for dim in dims)
            for value, dims in self.shapes.items()
        }

    def infer(
        self, batch: Dim = BATCH, seq: Dim = SEQ, past: Dim = PAST, room: int = 0
    ) -> Inference:
        """Of one step: `seq` new tokens after `past` cached ones."""
        shapes = {
            value.name: [dim if isinstance(dim, int) else str(dim) for dim in dims]
            for value, dims in self.shapes_at(batch, seq, past, room).items()
        }
        values = {self.switch.name: past != 0} if self.switch else {}
        is_traced = isinstance(self.model.source, Checkpoint)  # whose stored shapes are formulas
        return infer(self.model, Pins(shapes, {}, values, ignore_stored_shapes=not is_traced))


def size_at(formula: Dim, batch: int, seq: int, past: int) -> int:
    size = substitute(formula, {"batch": batch, "seq": seq, "past": past})
    if not isinstance(size, int):
        raise UsageError(f"a size in this decoder is {size}; `shapes` shows where that begins")
    return size


def interface_of(model: Model) -> Interface:
    with blaming(model.origin):
        found = _configured(_from_graph(model))
    return _with_widths(found) if any(_OPEN_WIDTH in s for s in found.shapes.values()) else found


def _configured(found: Interface) -> Interface:
    """With what the graph cannot say, from the configuration beside it."""
    model = found.model
    if isinstance(model.source, Checkpoint):
        return replace(found, positions=model.source.positions)
    is_fixed = not any(PAST in found.shapes[state] for state in found.states)
    shares = is_fixed and all(
        v.producer and isinstance(v.producer.spec, Attention) for v in found.states.values()
    )
    positions = 0
    if model.path and (path := model.path.with_name(GENAI_CONFIG)).is_file():
        config = Record.of_json(path)
        shares |= config.table("search").get("past_present_share_buffer", bool, False)
        positions = config.table("model").get("context_length", int, 0)
    elif model.path and (path := model.path.with_name(CONFIG)).is_file():
        positions = Record.of_json(path).get("max_position_embeddings", int, 0)
    return replace(found, shares_buffer=shares, positions=positions or None)


def _from_graph(model: Model) -> Interface:
    graph = model.graph
    states = _states(graph)
    others = [value for value in graph.inputs if value not in states and not value.data]
    results = [value for value in graph.outputs if value not in states.values()]
    if not states:
        raise UsageError(
            "this model has no cache: none of its outputs carries an input on to the next step. "
            "Name a decoder that was exported with its past keys and values, or use `analyze`"
        )
    tokens = next((value for value in others if len(_dims(value)) in (2, 3)), None)
    if tokens is None or not results:
        raise UsageError("this model keeps a state, but takes no tokens [batch, length] to logits")
    switch = next(
        (value for value in others if _dtype(value) is DType.BOOL and _is_one(value)), None
    )
    if isinstance(model.source, Checkpoint):
        shapes = {value: _dims(value) for value in graph.inputs}
    else:
        shapes = {value: _state_shape(value) for value in states}
        shapes[tokens] = _sized(_dims(tokens), BATCH, SEQ)
        rest = (value for value in others if value not in (tokens, switch))
        shapes |= {value: _other_shape(value, tokens) for value in rest}
    masks = [value for value in others if value is not tokens and _is_mask(value, tokens)]
    return Interface(model, tokens, results[0], states, shapes, switch, masks)


def _dims(value: Value) -> Shape:
    return (value.open_type or NOTHING_KNOWN).shape or ()


def _dtype(value: Value) -> DType:
    return (value.declared or NOTHING_KNOWN).dtype


def _is_one(value: Value) -> bool:
    return _dims(value) in ((), (1,))


def _states(graph: Graph) -> dict[Value, Value]:
    """An output is an input's next state if it holds that input, unmixed, in a shape like its."""
    inputs = [v for v in graph.inputs if len(_dims(v)) > 1 and _dtype(v).bits < 64 and not v.data]
    holds = {v: frozenset([v]) for v in inputs if _dtype(v) not in (DType.INT32, DType.BOOL)}
    _follow(graph, holds)
    places, states = {value: place for place, value in enumerate(inputs)}, dict[Value, Value]()
    for output in graph.outputs:
        held = sorted(holds.get(output, frozenset()) - states.keys(), key=places.__getitem__)
        if state := next((value for value in held if _may_replace(output, value)), None):
            states[state] = output
    return states


def _may_replace(output: Value, state: Value) -> bool:
    return not (output.declared and output.declared.contradicts(state.declared or NOTHING_KNOWN))


def _follow(graph: Graph, holds: dict[Value, frozenset[Value]]) -> None:
    for node in graph.nodes:
        for source, result in _passed_on(node, holds):
            if result and source in holds:
                holds[result] = holds.get(result, frozenset()) | holds[source]


def _passed_on(
    node: Node, holds: dict[Value, frozenset[Value]]
) -> Iterator[tuple[Value | None, Value | None]]:
    """Each input, with each output that its elements may go on into."""
    spec = node.spec
    if isinstance(spec, Control):
        for body, ports in zip(node.bodies, spec.ports, strict=True):
            parameters = zip(ports.parameters, body.inputs, strict=False)
            yield from ((node.inputs[at], inner) for at, inner in parameters if at is not None)
            _follow(body, holds)
            results = zip(body.outputs, ports.results, strict=False)
            yield from ((inner, node.outputs[at]) for inner, at in results if at is not None)
    elif isinstance(spec, Attention | ProjectedAttention):
        pasts = (3, 4) if isinstance(spec, Attention) else (2,)
        yield from zip((_operand(node, past) for past in pasts), node.outputs[1:], strict=False)
    elif not isinstance(spec, _MIXING):
        yield from ((x, y) for x in node.inputs if x in holds for y in node.outputs)


def _operand(node: Node, operand: int) -> Value | None:
    at = node.spec.input_of(operand)
    return node.inputs[at] if at is not None and at < len(node.inputs) else None


def _sized(dims: Shape, *sizes: Dim) -> Shape:
    """With `sizes` in the axes that have no fixed size, where the last of `sizes` repeats."""
    return tuple(
        dim if isinstance(dim, int) else sizes[min(axis, len(sizes) - 1)]
        for axis, dim in enumerate(dims)
    )


def _state_shape(state: Value) -> Shape:
    """Its open axes are the batch, the length and the width, in that order."""
    dims = _dims(state)
    has_fixed_batch = dims[0] == 1
    sizes = iter([PAST] if has_fixed_batch else [BATCH, PAST])
    return tuple(dim if isinstance(dim, int) else next(sizes, _OPEN_WIDTH) for dim in dims)


def _other_shape(value: Value, tokens: Value) -> Shape:
    """Positions have an entry for each new token, and a mask has one for each cached token too."""
    dims, (_, new, *_) = _dims(value), _dims(tokens)
    if (_dtype(value).is_float and "mask" not in value.name) or len(dims) < 2:
        raise UsageError(
            f"input '{value.name}' is {value.declared}, and is none of a decoder's tokens, "
            "positions, mask or cache. To set it yourself, use `analyze`"
        )
    lengths = [SEQ if dim == new else BATCH for dim in dims[:-1]]
    return _sized(
        dims, *lengths, PAST + (new if new == 1 else SEQ) if _is_mask(value, tokens) else SEQ
    )


def _is_mask(value: Value, tokens: Value) -> bool:
    """Where a file names the two lengths alike, or neither, only the input's name tells."""
    return "mask" in value.name or not {_dims(tokens)[1], UNKNOWN}.issuperset(_dims(value)[-1:])


def _with_widths(interface: Interface) -> Interface:
    """ONNX Runtime GenAI leaves the cache's width open. It is that of the new keys."""
    shapes = {**interface.shapes}
    for frame in interface.infer().root.walk():
        for node in frame.graph.nodes:
            if isinstance(spec := node.spec, Attention):
                operands = spec.operands([frame.facts[v] if v else ABSENT for v in node.inputs])
                for operand, new in zip((3, 4), spec.heads_of(operands)[1:], strict=True):
                    if (state := _operand(node, operand)) in shapes:
                        shapes[state] = (*shapes[state][:-1], new.width)
    if unsized := next((value for value, dims in shapes.items() if _OPEN_WIDTH in dims), None):
        raise UsageError(f"cannot tell the size of the cache '{unsized.name}', {unsized.declared}")
    return replace(interface, shapes=shapes)
