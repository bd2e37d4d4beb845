"""Ops that make, measure, move and pick elements."""

from collections.abc import Callable

from tensorplan.formats.binding import Native
from tensorplan.formats.tensorflow.bindings.registry import (
    channel_axis,
    dtype,
    is_packed,
    shape,
    standard,
)
from tensorplan.ir import DType, Fact, Op
from tensorplan.ops import indexing, movement, rearranging, segments, selection, sources, views
from tensorplan.ops.slicing import MASKS, SizedSlice, StridedSlice

_IDENTITIES = """DebugGradientIdentity GuaranteeConst Identity PlaceholderWithDefault
    PreventGradient RefIdentity Snapshot StopGradient"""
_RANDOM = """RandomStandardNormal RandomUniform StatelessRandomNormal StatelessRandomNormalV2
    StatelessRandomUniform StatelessRandomUniformFullIntV2 StatelessRandomUniformInt
    StatelessRandomUniformIntV2 StatelessRandomUniformV2 StatelessTruncatedNormal
    StatelessTruncatedNormalV2 TruncatedNormal"""
_MEASURES: dict[str, Callable[[DType], Op]] = {
    "Shape": sources.ShapeOf,
    "ShapeN": sources.ShapesOf,
    "Size": sources.SizeOf,
}
_VERSIONS = ("", "V2", "V3")
_KEY, _COUNTER = Fact(DType.UINT64, (1,)), Fact(DType.UINT64, (2,))

standard.fixed(**dict.fromkeys(_IDENTITIES.split(), views.Identity()))
standard.fixed(
    BatchToSpaceND=rearranging.BatchBlocks(to_batch=False),
    Bincount=segments.Histogram(),
    BroadcastArgs=sources.BroadcastShapes(),
    BroadcastTo=movement.Expand(),
    ConcatV2=movement.Concat(None),
    DenseBincount=segments.Histogram(by_row=True),
    DynamicStitch=segments.Stitch(),
    ExpandDims=views.Unsqueeze(),
    Fill=sources.Fill(),
    Gather=indexing.Gather(),
    GatherNd=indexing.GatherNd(wraps=False),
    IdentityN=views.Identities(),
    InvertPermutation=rearranging.InvertPermutation(),
    MatrixBandPart=rearranging.Rearranged(),
    NonMaxSuppression=selection.SelectedBoxes(),
    NonMaxSuppressionV2=selection.SelectedBoxes(),
    NonMaxSuppressionV3=selection.SelectedBoxes(),
    OnesLike=sources.FillLike(1),
    Pad=movement.Pad(paired=True),
    PadV2=movement.Pad(paired=True),
    ParallelDynamicStitch=segments.Stitch(),
    Range=sources.Range(),
    Rank=sources.RankOf(DType.INT32),
    Reshape=views.Reshape(),
    ReverseSequence=rearranging.Rearranged(),
    ReverseV2=rearranging.Reverse(),
    Roll=rearranging.Rearranged(),
    ScatterNd=segments.ScatterInto(wiring=(2, 1, 0)),
    Slice=SizedSlice(),
    SpaceToBatchND=rearranging.BatchBlocks(to_batch=True),
    SparseToDense=segments.ScatterInto(wiring=(1, 2, 0)),
    StatelessRandomGetAlg=sources.Derived((Fact(DType.INT32, ()),)),
    StatelessRandomGetKeyCounter=sources.Derived((_KEY, _COUNTER)),
    TensorStridedSliceUpdate=indexing.Scatter(wiring=(0, 1, 4)),
    Tile=movement.Tile(),
    Transpose=movement.Transpose(),
    Where=selection.NonZero(as_rows=True),
    ZerosLike=sources.FillLike(),
    **{f"MatrixDiag{version}": rearranging.Diagonal(makes=True) for version in _VERSIONS},
    **{f"MatrixDiagPart{version}": rearranging.Diagonal(makes=False) for version in _VERSIONS},
    **{f"MatrixSetDiag{version}": rearranging.Rearranged() for version in _VERSIONS},
    **{
        f"SparseSegment{how}{counted}": segments.PickedSegmentReduce()
        for how in ("Mean", "SqrtN", "Sum")
        for counted in ("", "WithNumSegments")
    },
    **{f"TensorScatter{how}": indexing.Scatter() for how in ("Add", "Max", "Min", "Sub", "Update")},
    **{
        f"{order}Segment{how}": segments.SegmentReduce(how.lower())
        for order in ("", "Unsorted")
        for how in ("Max", "Mean", "Min", "Prod", "Sum")
    },
)


@standard("Const", "HostConst")
def constant(node: Native) -> Op:
    return sources.Constant(node.tensor("value") if node.has("value") else None)


@standard(*_MEASURES)
def measure(node: Native) -> Op:
    return _MEASURES[node.op](dtype(node, "out_type", DType.INT32))


@standard("EnsureShape")
def ensure_shape(node: Native) -> Op:
    return views.EnsureShape(shape(node, "shape"))


@standard("Squeeze")
def squeeze(node: Native) -> Op:
    return views.Squeeze(wiring=(0, node.setting("squeeze_dims")))


@standard("Concat")
def concat(node: Native) -> Op:
    return movement.Concat(None, wiring=(*range(1, node.inputs), 0))


@standard("Pack")
def pack(node: Native) -> Op:
    return rearranging.Stack(node.integer("axis", 0))


@standard("Unpack")
def unpack(node: Native) -> Op:
    return rearranging.Unstack(node.integer("axis", 0), node.outputs)


@standard("Split", "SplitV")
def split(node: Native) -> Op:
    return movement.Split(None, node.outputs, wiring=(1, None, 0) if node.op == "Split" else None)


@standard("StridedSlice")
def strided_slice(node: Native) -> Op:
    begin, end, ellipsis, new_axis, shrink = (node.integer(mask, 0) for mask in MASKS)
    return StridedSlice(begin, end, ellipsis, new_axis, shrink)


@standard("MirrorPad")
def mirror_pad(node: Native) -> Op:
    return movement.Pad(node.text("mode").lower(), paired=True)


@standard("DepthToSpace", "SpaceToDepth")
def blocks(node: Native) -> Op | None:
    if is_packed(node):
        return None
    to_depth = node.op == "SpaceToDepth"
    return movement.Blocks(node.integer("block_size"), to_depth, channel_axis(node) == -1)


@standard("GatherV2")
def gather(node: Native) -> Op:
    return indexing.Gather(None, node.integer("batch_dims", 0))


@standard("OneHot")
def one_hot(node: Native) -> Op:
    return indexing.OneHot(node.integer("axis", -1))


@standard("DynamicPartition")
def partition(node: Native) -> Op:
    return segments.Partition(node.outputs)


@standard("TopK", "TopKV2")
def top_k(node: Native) -> Op:
    wiring = (0, Fact.scalar(node.integer("k"))) if node.op == "TopK" else None
    return selection.TopK(index_type=dtype(node, "index_type", DType.INT32), wiring=wiring)


@standard("LowerBound", "UpperBound")
def search_sorted(node: Native) -> Op:
    return selection.SearchSorted(dtype(node, "out_type", DType.INT32))


@standard("ListDiff")
def set_difference(node: Native) -> Op:
    return selection.SetDifference(dtype(node, "out_idx", DType.INT32))


@standard("Unique", "UniqueWithCounts")
def unique(node: Native) -> Op:
    index_type = dtype(node, "out_idx", DType.INT32)
    return selection.Unique(None, with_first_indices=False, index_type=index_type)


@standard("NonMaxSuppressionV4", "NonMaxSuppressionV5")
def selected_boxes(node: Native) -> Op:
    return selection.SelectedBoxes(node.flag("pad_to_max_output_size"), node.op.endswith("5"))


@standard(*_RANDOM.split(), "RandomUniformInt")
def random(node: Native) -> Op:
    usual = DType.UINT64 if "FullInt" in node.op else DType.FLOAT32
    return sources.Random(dtype(node, "Tout" if node.has("Tout") else "dtype", usual))


@standard("RandomShuffle")
def shuffle(node: Native) -> Op:
    return sources.Random(like=True)


@standard("Multinomial", "StatelessMultinomial")
def multinomial(node: Native) -> Op:
    return sources.Multinomial(dtype(node, "output_dtype", DType.INT64))
