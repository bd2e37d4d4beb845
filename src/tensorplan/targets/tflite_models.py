"""The float TFLite model that a target quantizes."""

from dataclasses import replace

from tensorplan.arena.micro.kernels import lack
from tensorplan.conversion import to_tflite, with_original_ports
from tensorplan.conversion.refusals import unsupported_error
from tensorplan.errors import UsageError, holding_warnings, option
from tensorplan.inference import Pins, infer
from tensorplan.ir import Cloner, DType, Model, Node
from tensorplan.placement.decomposing import Decomposer
from tensorplan.placement.delegate import Delegate, OpConstraints, op_key
from tensorplan.placement.refit import Refit
from tensorplan.quantization.integers.kernels import IntegerKernels
from tensorplan.quantization.integers.tflite import INTEGER_OPS
from tensorplan.quantization.integers.tflite_encoder import declared_facts
from tensorplan.quantization.integers.tflite_expansions import EXPANSIONS
from tensorplan.quantization.tflite_floats import for_integers, with_plain_weights
from tensorplan.rewrite.specializing import specialized

_ON_INTEGERS = Delegate(
    "integers", sorted(INTEGER_OPS), {op_key(op): [OpConstraints()] for op in INTEGER_OPS}
)


def float_model(model: Model, pins: Pins, *, is_static: bool) -> Model:
    """With `is_static`, each input has the size that is pinned, or else the one that is stored."""
    pins = replace(pins, values={})
    if model.dialect.name != "tflite":
        converted = to_tflite(model, pins)
        return with_original_ports(_rewritten(converted.model), converted)
    model = with_plain_weights(model)
    with holding_warnings():
        model = Refit.of(infer(model, pins), pins).pinned if is_static else specialized(model, pins)
    return _rewritten(model)


def _rewritten(model: Model) -> Model:
    with holding_warnings():
        return for_integers(_decomposed(for_integers(model)))


def _decomposed(model: Model) -> Model:
    """Ops that have no integer kernel, such as NEG and SQUARE, become some that have."""
    model = Cloner().model(model)
    graph = model.graph
    decomposer = Decomposer(infer(model), set(graph.initializers), _ON_INTEGERS)
    nodes = []
    for node in graph.nodes:
        lacks_kernel = node.op not in INTEGER_OPS and node.op not in EXPANSIONS
        if lacks_kernel and len(node.outputs) == 1 and (found := decomposer.replacement(node)):
            for value in filter(None, node.outputs):
                value.producer = found.nodes[-1]
            nodes += found.nodes
            graph.initializers += found.constants
        else:
            nodes.append(node)
    graph.nodes = nodes
    return model


def check_integers(given: Model, model: Model, kernels: IntegerKernels) -> None:
    """Raises UsageError unless every tensor has one size, and every node an integer kernel.

    `model` was prepared from `given`.
    """
    graph, facts = model.graph, declared_facts(model.graph)
    for value in graph.inputs:
        if value.unsized_axes or not facts[value].is_static:
            raise UsageError(
                f"a microcontroller cannot resize input '{value.name}', which is "
                f"{value.open_type}; give it a size with {option('shapes')}"
            )
    refused: dict[Node, str] = {}
    for node in graph.nodes:
        values = filter(None, (*node.inputs, *node.outputs))
        if any(facts[value].dtype.is_float for value in values):
            reasons = [kernels.refusal(node, facts, dtype) for dtype in (DType.INT8, DType.INT16)]
            if all(reasons):
                refused[node] = str(reasons[0])
        elif lacking := lack(node):
            refused[node] = f"TFLite Micro has no {lacking}"
    if refused:
        error = unsupported_error(given, given, refused, "on integers")
        raise UsageError(f"{error}\nThe target litert leaves such nodes in float32.")
