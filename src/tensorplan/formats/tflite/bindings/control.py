"""Control flow, variables and tables."""

from tensorplan.formats.binding import Native
from tensorplan.formats.tflite.bindings.registry import builtin, result, result_type
from tensorplan.ir import DType, Fact, Op
from tensorplan.ops.control import Branch, Call, Loop, Ports
from tensorplan.ops.elementwise import Pointwise
from tensorplan.ops.state import (
    OnVariable,
    ReadVariable,
    Stateful,
    Variable,
    WriteVariable,
    held_by,
)

builtin.fixed(
    ASSIGN_VARIABLE=WriteVariable(),
    CALL_ONCE=Stateful(),  # its body sets the model up, and is no part of a run's work
    HASHTABLE=Stateful((Fact(DType.RESOURCE, ()),)),
    HASHTABLE_IMPORT=Stateful(),
    HASHTABLE_SIZE=Stateful((Fact(DType.INT64, (1,)),)),
)


@builtin("IF", "STABLEHLO_CASE")
def branch(node: Native) -> Op | None:
    """Both sides get every input but the first, which picks between them."""
    ports = (Ports.in_order(node.inputs - 1, node.outputs, 1),) * len(node.node.bodies)
    return Branch(ports, by_index=node.op != "IF") if ports and node.inputs else None


@builtin("WHILE", "STABLEHLO_WHILE")
def while_(node: Native) -> Op | None:
    if node.inputs != node.outputs:
        return None
    return Loop.while_(node.inputs)


@builtin("CALL", "STABLEHLO_COMPOSITE")
def call(node: Native) -> Op:
    """A composite names an op that a delegate may know, and its body says what that computes."""
    return Call((Ports.in_order(node.inputs, node.outputs),), is_stand_in=True)


@builtin("VAR_HANDLE")
def variable(node: Native) -> Op:
    return Variable(held_by(result(node)))


@builtin("READ_VARIABLE")
def read_variable(node: Native) -> Op:
    return ReadVariable(result_type(node, DType.UNKNOWN))


@builtin("HASHTABLE_FIND")
def find(node: Native) -> Op:
    return OnVariable(Pointwise(dtype=result_type(node, DType.UNKNOWN), wiring=(1,)))
