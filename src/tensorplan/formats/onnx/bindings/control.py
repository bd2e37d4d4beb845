"""Control flow, sequences and optionals."""

from tensorplan.errors import ModelError
from tensorplan.formats.binding import Native
from tensorplan.formats.onnx.bindings.registry import dtype_attribute, standard
from tensorplan.ir import NOTHING_KNOWN, DType, Fact, Op
from tensorplan.ops import containers
from tensorplan.ops.control import Branch, Loop, Ports, leading
from tensorplan.ops.sources import SizeOf

standard.fixed(
    OptionalGetElement=containers.Unwrap(),
    OptionalHasElement=containers.HasElement(),
    SequenceAt=containers.SequenceAt(),
    SequenceConstruct=containers.SequenceOf(),
    SequenceErase=containers.SequenceErase(),
    SequenceInsert=containers.SequenceInsert(),
    SequenceLength=SizeOf(),
)


@standard("If")
def if_(node: Native) -> Op:
    if node.node.bodies != (node.body("then_branch"), node.body("else_branch")):
        raise ModelError("its bodies must be then_branch and else_branch, in that order")
    return Branch((Ports.in_order(0, node.outputs),) * 2)


@standard("Loop")
def loop(node: Native) -> Op:
    """Inputs are (limit, start, *carried). The body gives (go on, *carried, *stacked)."""
    carried = range(2, node.inputs)
    results = leading(node.outputs, len(node.body("body").outputs) - 1)
    return Loop(
        (Ports((None, None, *carried), (None, *results)),),
        carried=tuple((index, index - 1) for index in carried),
        limit=0,
        start=1,
        condition=(0, 0),
        counter=0,
        stacked=tuple((output, 0) for output in range(len(carried), node.outputs)),
    )


@standard("Scan")
def scan(node: Native) -> Op | None:
    if node.version < 9:  # which had a batch axis of its own
        return None
    states = node.inputs - node.integer("num_scan_inputs")
    inputs, outputs = range(states, node.inputs), range(states, node.outputs)
    input_axes = node.integers("scan_input_axes") or (0,) * len(inputs)
    output_axes = node.integers("scan_output_axes") or (0,) * len(outputs)
    if (
        states < 0
        or not inputs
        or len(input_axes) != len(inputs)
        or len(output_axes) < len(outputs)
    ):
        raise ModelError("its scan inputs, scan outputs and their axes do not match")
    return Loop(
        (Ports(tuple(range(node.inputs)), leading(node.outputs, len(node.body("body").outputs))),),
        carried=tuple((state, state) for state in range(states)),
        sliced=tuple(zip(inputs, input_axes, strict=True)),
        stacked=tuple(zip(outputs, output_axes, strict=False)),
    )


@standard("SequenceMap")
def sequence_map(node: Native) -> Op:
    return Loop((Ports.in_order(node.inputs, node.outputs),), over_sequences=True)


@standard("SequenceEmpty")
def sequence_empty(node: Native) -> Op:
    return containers.SequenceOf(dtype_attribute(node, "dtype", DType.FLOAT32))


@standard("SplitToSequence")
def split_to_sequence(node: Native) -> Op:
    return containers.SplitToSequence(node.integer("axis", 0), node.flag("keepdims", True))


@standard("ConcatFromSequence")
def concat_from_sequence(node: Native) -> Op:
    return containers.ConcatFromSequence(node.integer("axis"), node.flag("new_axis"))


@standard("Optional")
def optional(node: Native) -> Op:
    declared = node.node.attributes.get("type")
    return containers.Wrap(declared if isinstance(declared, Fact) else NOTHING_KNOWN)
