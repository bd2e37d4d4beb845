"""Asking ONNX Runtime about one node that the rules refuse. It is laxer than the specification."""

from collections.abc import Mapping
from functools import lru_cache
from math import prod

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

from tensorplan.formats.onnx.long_tail import lone_node
from tensorplan.formats.onnx.types import type_of
from tensorplan.ir import Array, Fact, Facts, Node
from tensorplan.ir.dims import substitute, symbols
from tensorplan.isolation import CrashError, in_child

_IR_VERSION = 10
_TRIED_SIZES = (64, 1, 1024)  # for the dims that are open
_MAX_ELEMENTS = 1 << 24
_MAX_SECONDS = 20
_FATAL = 4


def probed(node: Node, inputs: Facts, opsets: Mapping[str, int]) -> Facts | None:
    """The outputs of a run on stand-in operands. Dims are kept only if all sizes were known."""
    given = {f"x{index}": fact for index, fact in enumerate(inputs) if fact.present}
    if node.bodies or not all(fact.dtype.is_native and fact.is_known for fact in given.values()):
        return None
    model = _model(node, inputs, given, opsets).SerializeToString()
    fed = {name: fact for name, fact in given.items() if fact.array() is None}
    for size in _TRIED_SIZES:
        sized = tuple((name, _sized(fact, size)) for name, fact in fed.items())
        fits = all(
            fact.is_static and 0 <= prod(fact.static_shape) <= _MAX_ELEMENTS for _, fact in sized
        )
        try:
            outputs = _asked(model, sized) if fits else None
        except CrashError:  # it would crash, or hang, at the other sizes too
            return None
        if outputs is not None:
            is_settled = all(fact.is_static and fact.dtype.is_float for fact in fed.values())
            return outputs if is_settled else [fact.with_unknown_dims() for fact in outputs]
    return None


def _sized(fact: Fact, size: int) -> Fact:
    return fact.typed().map_dims(lambda dim: substitute(dim, dict.fromkeys(symbols(dim), size)))


def _model(
    node: Node, inputs: Facts, given: Mapping[str, Fact], opsets: Mapping[str, int]
) -> ModelProto:
    model = ModelProto(ir_version=_IR_VERSION)
    model.opset_import.extend(helper.make_opsetid(*opset) for opset in opsets.items())
    graph = model.graph
    graph.node.append(lone_node(node.domain, node.op, node.attributes, inputs, len(node.outputs)))
    graph.output.extend(ValueInfoProto(name=name) for name in graph.node[0].output)
    for name, fact in given.items():
        if (array := fact.array()) is None:
            graph.input.append(ValueInfoProto(name=name, type=type_of(fact)))
        else:
            graph.initializer.append(numpy_helper.from_array(array, name))
    return model


@lru_cache(maxsize=256)
def _asked(model: bytes, inputs: tuple[tuple[str, Fact], ...]) -> Facts | None:
    return in_child(_run, model, inputs, seconds=_MAX_SECONDS)


def _run(model: bytes, inputs: tuple[tuple[str, Fact], ...]) -> Facts | None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _FATAL, 1
    try:
        feeds: dict[str, Array] = {k: np.zeros(x.static_shape, x.dtype.numpy) for k, x in inputs}
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        return [Fact.of_array(output).typed() for output in session.run(None, feeds)]
    except Exception:  # its errors have no common base
        return None
