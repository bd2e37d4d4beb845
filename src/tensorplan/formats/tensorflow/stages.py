"""tf.data's nodes for the stages that rewrites ask for."""

from collections.abc import Sequence

from tensorplan.formats.tensorflow.bindings.datasets import NUMA_OP
from tensorplan.ir import Attribute, BodyRef, DType, Fact, NativeOp, Node, Request
from tensorplan.ops.datasets import Map, MapAndBatch


def stage_op(request: Request, merged: Sequence[Node]) -> NativeOp | None:
    spec, operands = request.spec, request.operands
    dataset, settings, captured = operands[0], operands[1 : spec.arity], operands[spec.arity :]
    if isinstance(spec, MapAndBatch):
        size, drops, calls = settings
        inputs = [dataset, *captured, size, calls, drops]
        if spec.is_numa_aware:
            return NativeOp(NUMA_OP, inputs, merged[0].attributes)
    attributes = _attributes(request.results[0], merged)
    if attributes is None or not isinstance(spec, Map | MapAndBatch):
        return None
    if isinstance(spec, MapAndBatch):
        return NativeOp("MapAndBatchDataset", inputs, attributes)
    if settings[0] is None:
        attributes |= {"force_synchronous": True} if spec.is_synchronous else {}
        return NativeOp("MapDataset", [dataset, *captured], attributes)
    if any(node.attributes.get("deterministic") == "true" for node in merged):
        attributes["deterministic"] = "true"
    return NativeOp("ParallelMapDatasetV2", [dataset, *captured, *settings], attributes)


def _attributes(result: Fact, merged: Sequence[Node]) -> dict[str, Attribute] | None:
    """The attributes that every stage with a function has."""
    if not result.parts or any(part.dtype is DType.UNKNOWN for part in result.parts):
        return None
    with_functions = [node.attributes for node in merged if node.bodies]
    captured = (given.get("Targuments") for given in with_functions)
    return {
        "f": BodyRef(0),
        "Targuments": tuple(kind for kinds in captured if type(kinds) is tuple for kind in kinds),
        "output_types": tuple(Fact(part.dtype) for part in result.parts),
        "output_shapes": tuple(Fact(shape=part.shape) for part in result.parts),
        "preserve_cardinality": all(given.get("preserve_cardinality") for given in with_functions),
    }
