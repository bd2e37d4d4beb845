"""The stages of input pipelines, which tf.data pays for with every element."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from tensorplan.editing import MatchFailure
from tensorplan.ir import Graph, Node, Op, Operand, Request, Value
from tensorplan.ops.datasets import (
    AUTOTUNE,
    Applying,
    Batch,
    Filter,
    Map,
    MapAndBatch,
    Prefetch,
    Repeat,
    Skip,
    Stage,
    Take,
)
from tensorplan.ops.views import Identity
from tensorplan.rewrite.rewriter import Match, Rewriter
from tensorplan.rewrite.rule import Replacement, rule

_IDLE_COUNTS = {Prefetch: 0, Repeat: 1, Skip: 0, Take: -1}


@rule(*_IDLE_COUNTS, Filter, Map)
def drop_idle_stages(rewriter: Rewriter, match: Match[Stage]) -> Replacement:
    """Removes take(-1), skip(0), repeat(1), prefetch(0), and maps and filters that do nothing."""
    spec = match.spec
    if not isinstance(spec, Applying):
        return match.x if match.facts[1].item == _IDLE_COUNTS[type(spec)] else None
    function = rewriter.function_copy(match.node.bodies[0])
    results = list(map(_origin, function.outputs))
    if isinstance(spec, Filter):
        is_idle = [value.data and value.data.fact.value for value in results] == [(True,)]
    else:
        is_idle = results == function.inputs[: spec.ports[0].parameters.count(None)]
    return match.x if is_idle else None


def _origin(value: Value) -> Value:
    while (node := value.producer) and isinstance(node.spec, Identity) and node.inputs[0]:
        value = node.inputs[0]
    return value


@rule(Map)
def fuse_maps(rewriter: Rewriter, match: Match[Map]) -> Replacement:
    """Joins two maps in a row into one, which is parallel if either was."""
    first = rewriter.source(match.x, Map, sole=True)
    if first is None:
        return None
    calls = [_calls(each) for each in (first, match) if each.operands[1] is not None]
    is_synchronous = first.spec.is_synchronous or match.spec.is_synchronous
    if calls and is_synchronous:
        return None
    most = np.array(AUTOTUNE if AUTOTUNE in calls else max(calls), np.int64) if calls else None
    operands = [first.x, most, *_captured(first), *_captured(match)]
    function = _composed(rewriter, first, match)
    return _built(
        rewriter,
        Map(ports=(), is_synchronous=is_synchronous),
        operands,
        function,
        [first.node, match.node],
    )


def _composed(rewriter: Rewriter, first: Match[Map], second: Match[Map]) -> Graph:
    inner, outer = (rewriter.function_copy(match.node.bodies[0]) for match in (first, second))
    components = second.spec.ports[0].parameters.count(None)
    if components != len(inner.outputs) or inner.feedback or outer.feedback:
        raise MatchFailure
    bound = dict(zip(outer.inputs, inner.outputs, strict=False))
    for node in outer.nodes:
        node.inputs = [value and bound.get(value, value) for value in node.inputs]
    outputs = [bound.get(value, value) for value in outer.outputs]
    for value, part in zip(outputs, second.result.parts, strict=True):
        value.declared = value.declared or part.like(None)
    inputs, nodes = inner.inputs + outer.inputs[components:], inner.nodes + outer.nodes
    return Graph(
        f"fused_{inner.name.removeprefix('fused_')}", inputs, outputs, nodes, is_function=True
    )


@rule(Batch)
def fuse_map_and_batch(rewriter: Rewriter, match: Match[Batch]) -> Replacement:
    """Joins a map and the batch after it, so that results are written straight into the batch."""
    mapping = rewriter.source(match.x, Map, sole=True)
    if mapping is None or mapping.spec.is_synchronous or isinstance(match.spec, MapAndBatch):
        return None
    _, size, drops = match.operands
    # tf.data would have made a plain map without state parallel, and a count of 1 would stop it.
    calls = np.array(AUTOTUNE if mapping.operands[1] is None else _calls(mapping), np.int64)
    operands = [mapping.x, size, np.array(False) if drops is None else drops, calls]
    function, merged = mapping.node.bodies[0], [mapping.node, match.node]
    return _built(
        rewriter, MapAndBatch(ports=()), [*operands, *_captured(mapping)], function, merged
    )


@rule(MapAndBatch, minds_effects=True, on_request=True)
def numa_map_and_batch(rewriter: Rewriter, match: Match[MapAndBatch]) -> Replacement:
    """Makes each map-and-batch NUMA-aware. tensorplan runs the result; TensorFlow 2 does not."""
    if match.spec.is_numa_aware:
        return None
    result = _respecified(rewriter, match, replace(match.spec, is_numa_aware=True))
    taken = {node.name for node in rewriter.model.graph.nodes}
    names = (f"{match.node.name}_numa{number or ''}" for number in count())
    rewriter.nodes[-1].name = next(name for name in names if name not in taken)
    rewriter.nodes[-1].source = match.node.source  # so that all its attributes are written again
    return result


@rule(MapAndBatch, minds_effects=True)
def upgrade_map_and_batch(rewriter: Rewriter, match: Match[MapAndBatch]) -> Replacement:
    """Replaces TensorFlow 1's MapAndBatchDatasetV2 by the op that TensorFlow 2 runs."""
    is_outdated = match.spec.is_retired and not match.spec.is_numa_aware
    return _respecified(rewriter, match, match.spec) if is_outdated else None


def _respecified(rewriter: Rewriter, match: Match[MapAndBatch], spec: MapAndBatch) -> Value:
    operands = [*match.operands, *_captured(match)]
    return _built(rewriter, spec, operands, match.node.bodies[0], [match.node])


def _calls(match: Match[Map]) -> int:
    if not isinstance(calls := match.facts[1].item, int):
        raise MatchFailure
    return calls


def _captured(match: Match[Applying]) -> list[Operand]:
    (ports,) = match.spec.ports
    return [match.node.inputs[index] for index in ports.parameters if index is not None]


def _built(
    rewriter: Rewriter,
    spec: Op,
    operands: Sequence[Operand],
    function: Graph,
    merged: Sequence[Node],
) -> Value:
    from tensorplan.formats.tensorflow.stages import stage_op  # only that format has pipelines

    results = [rewriter.fact(merged[-1].outputs[0])]
    request = Request(spec, operands, list(map(rewriter.fact, operands)), results)
    if (form := stage_op(request, merged)) is None:
        raise MatchFailure
    return rewriter.native(form, results, [function])[0]
