"""Ops that make, measure, move and pick elements."""

from tensorplan.formats.binding import Native
from tensorplan.formats.tflite.bindings.registry import (
    activation,
    builtin,
    given,
    other_result_type,
    result_type,
)
from tensorplan.ir import DType, Fact, Op
from tensorplan.ops import indexing, movement, rearranging, selection, sources, views
from tensorplan.ops.mobile import OffsetSlice
from tensorplan.ops.quantize import QuantizedLookup
from tensorplan.ops.segments import ScatterInto, SegmentReduce
from tensorplan.ops.slicing import MASKS, SizedSlice, StridedSlice

builtin.fixed(
    BATCH_TO_SPACE_ND=rearranging.BatchBlocks(to_batch=False),
    BROADCAST_ARGS=sources.BroadcastShapes(),
    BROADCAST_TO=movement.Expand(),
    DYNAMIC_UPDATE_SLICE=indexing.Scatter(wiring=(0, 2, 1)),
    EXPAND_DIMS=views.Unsqueeze(),
    FILL=sources.Fill(),
    GATHER_ND=indexing.GatherNd(wraps=False),
    MATRIX_DIAG=rearranging.Diagonal(makes=True),
    MATRIX_SET_DIAG=rearranging.Rearranged(),
    NON_MAX_SUPPRESSION_V4=selection.SelectedBoxes(padded=True),
    NON_MAX_SUPPRESSION_V5=selection.SelectedBoxes(padded=True, with_scores=True),
    PAD=movement.Pad(paired=True),
    PADV2=movement.Pad(paired=True),
    RANGE=sources.Range(),
    RANK=sources.RankOf(DType.INT32),
    REVERSE_SEQUENCE=rearranging.Rearranged(),
    REVERSE_V2=rearranging.Reverse(),
    SCATTER_ND=ScatterInto(wiring=(2, 1, 0)),
    SEGMENT_SUM=SegmentReduce("sum"),
    SLICE=SizedSlice(),
    SPACE_TO_BATCH_ND=rearranging.BatchBlocks(to_batch=True),
    SPARSE_TO_DENSE=ScatterInto(wiring=(1, 2, 0)),
    TILE=movement.Tile(),
    TRANSPOSE=movement.Transpose(),
    WHERE=selection.NonZero(as_rows=True),
    ZEROS_LIKE=sources.FillLike(),
    **{
        f"UNSORTED_SEGMENT_{how}": SegmentReduce(how.lower())
        for how in ("MAX", "MIN", "PROD", "SUM")
    },
)


@builtin("RESHAPE")
def reshape(node: Native) -> Op:
    """The kernel takes its target from the options unless the second input is a vector."""
    target = given(node, 1)
    if target.present and (target.rank == 1 or not node.has("new_shape")):
        return views.Reshape()
    dims = node.integers("new_shape")
    return views.Reshape(wiring=(0, Fact.vector(() if dims == (0,) else dims)))  # an old scalar


@builtin("SQUEEZE")
def squeeze(node: Native) -> Op:
    return views.Squeeze(wiring=(0, node.setting("squeeze_dims")))


@builtin("CONCATENATION")
def concat(node: Native) -> Op:
    return movement.Concat(node.integer("axis", 0), activation=activation(node))


@builtin("PACK")
def pack(node: Native) -> Op:
    return rearranging.Stack(node.integer("axis", 0))


@builtin("UNPACK")
def unpack(node: Native) -> Op:
    return rearranging.Unstack(node.integer("axis", 0), node.outputs)


@builtin("SPLIT", "SPLIT_V")
def split(node: Native) -> Op:
    return movement.Split(None, node.outputs, wiring=(1, None, 0) if node.op == "SPLIT" else None)


@builtin("STRIDED_SLICE")
def strided_slice(node: Native) -> Op:
    begin, end, ellipsis, new_axis, shrink = (node.integer(mask, 0) for mask in MASKS)
    family = OffsetSlice if node.flag("offset") else StridedSlice
    return family(begin, end, ellipsis, new_axis, shrink)


@builtin("MIRROR_PAD")
def mirror_pad(node: Native) -> Op:
    return movement.Pad(node.text("mode", "REFLECT").lower(), paired=True)


@builtin("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def blocks(node: Native) -> Op:
    to_depth = node.op == "SPACE_TO_DEPTH"
    return movement.Blocks(node.integer("block_size"), to_depth, channels_last=True)


@builtin("GATHER")
def gather(node: Native) -> Op:
    return indexing.Gather(node.integer("axis", 0), node.integer("batch_dims", 0))


@builtin("EMBEDDING_LOOKUP")
def embedding_lookup(node: Native) -> Op:
    dtype = other_result_type(node, 1)
    return QuantizedLookup(dtype, wiring=(1, 0)) if dtype else indexing.Gather(wiring=(1, 0))


@builtin("ONE_HOT")
def one_hot(node: Native) -> Op:
    return indexing.OneHot(node.integer("axis", 0))


@builtin("TOPK_V2")
def top_k(node: Native) -> Op:
    return selection.TopK(index_type=result_type(node, DType.INT32, 1))


@builtin("UNIQUE")
def unique(node: Native) -> Op:
    index_type = result_type(node, DType.INT32, 1)
    return selection.Unique(None, with_first_indices=False, index_type=index_type)


@builtin("SHAPE")
def shape(node: Native) -> Op:
    return sources.ShapeOf(result_type(node, DType.INT32))


@builtin("RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM")
def random(node: Native) -> Op:
    return sources.Random(result_type(node, DType.FLOAT32))


@builtin("MULTINOMIAL")
def multinomial(node: Native) -> Op:
    return sources.Multinomial(result_type(node, DType.INT64))
