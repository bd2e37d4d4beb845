"""Calls and control flow, with functions and as TensorFlow 1 wires it."""

from dataclasses import replace

from tensorplan.errors import ModelError
from tensorplan.formats.binding import Native
from tensorplan.formats.tensorflow.bindings.registry import standard
from tensorplan.ir import BodyRef, Op
from tensorplan.ops import dataflow
from tensorplan.ops.containers import HasElement, Unwrap, Wrap
from tensorplan.ops.control import Branch, Call, Loop, Ports
from tensorplan.ops.state import Assertion, Barrier, Stateful

standard.fixed(
    Assert=Assertion(),
    ControlTrigger=Stateful(),
    Exit=dataflow.Exit(),
    LoopCond=dataflow.LoopCondition(),
    Merge=dataflow.Merge(),
    NextIteration=dataflow.NextIteration(),
    NoOp=Barrier(),
    OptionalHasValue=HasElement(),
    OptionalNone=Wrap(),
    PrintV2=Stateful(),
    RefExit=dataflow.Exit(),
    RefMerge=dataflow.Merge(),
    RefNextIteration=dataflow.NextIteration(),
    _Retval=Stateful(),
)


def _require_functions(node: Native, *names: str) -> None:
    for name in names:
        given = node.node.attributes.get(name)
        for function in given if type(given) is tuple else (given,):
            if isinstance(function, str):
                raise ModelError(f"function '{function}' is not in the file's library")
            if not isinstance(function, BodyRef):
                raise ModelError(f"attribute '{name}' must name a function")


@standard("PartitionedCall", "StatefulPartitionedCall")
def call(node: Native) -> Op:
    _require_functions(node, "f")
    return Call((Ports.in_order(node.inputs, node.outputs),))


@standard("Case", "If", "StatelessCase", "StatelessIf")
def branch(node: Native) -> Op:
    """Every side gets all the inputs but the first, which picks among them."""
    by_index = node.op.endswith("Case")
    _require_functions(node, *(["branches"] if by_index else ["then_branch", "else_branch"]))
    if not (node.inputs and node.node.bodies):
        raise ModelError("it has nothing to pick by, or nothing to pick from")
    ports = (Ports.in_order(node.inputs - 1, node.outputs, 1),) * len(node.node.bodies)
    by_batch_size = node.has("batch_num")  # GraphEngine's mark
    return Branch(ports, by_index, by_batch_size, tests_size=not by_index)


@standard("StatelessWhile", "While")
def while_(node: Native) -> Op:
    _require_functions(node, "cond", "body")
    if node.inputs != node.outputs:
        raise ModelError(f"it has {node.inputs} inputs and {node.outputs} outputs")
    return replace(Loop.while_(node.inputs), tests_size=True)


@standard("OptionalFromValue", "OptionalGetValue")
def optional(node: Native) -> Op | None:
    if node.inputs != 1 or node.outputs != 1:
        return None
    return Wrap() if node.op == "OptionalFromValue" else Unwrap()


@standard("RefSwitch", "Switch", "_SwitchN")
def switch(node: Native) -> Op:
    return dataflow.Switch(node.outputs)


@standard("Enter", "RefEnter")
def enter(node: Native) -> Op:
    return dataflow.Enter(node.text("frame_name"), node.flag("is_constant"))
