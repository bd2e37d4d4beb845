"""Ops that make tensors, reshape them, move their elements or pick some."""

from tensorplan.formats.binding import like
from tensorplan.formats.pytorch.bindings.registry import binds
from tensorplan.formats.pytorch.calls import Call, Source, listed, type_of
from tensorplan.ir import DType, Fact, Op, axis_of
from tensorplan.limits import MAX_DIM
from tensorplan.ops import implied
from tensorplan.ops.elementwise import Pointwise
from tensorplan.ops.indexing import Gather, GatherElements, OneHot, Scatter
from tensorplan.ops.movement import Blocks, Concat, Expand, Pad, Split, Transpose, Triangle
from tensorplan.ops.rearranging import Rearranged, Reverse, Stack, Unstack
from tensorplan.ops.selection import Compress, NonZero, TopK
from tensorplan.ops.slicing import SizedSlice, Slice
from tensorplan.ops.sources import Fill, Random, Range, SizeOf
from tensorplan.ops.views import Bitcast, Identity, Reshape, Squeeze, Unsqueeze

_PAD_MODES = {
    "reflection": "reflect",
    "replication": "edge",
    "replicate": "edge",
    "circular": "wrap",
}


@binds("sym_size")
def dim(call: Call) -> Op:
    return implied.DimOf(axis=call.integer("dim"))


@binds("sym_numel")
def size(call: Call) -> Op:
    return SizeOf()


@binds("alias contiguous detach lift_fresh_copy resolve_conj resolve_neg")
def identity(call: Call) -> Op:
    return Identity()


@binds("clone roll")
def rearranged(call: Call) -> Op:
    return Rearranged()


@binds("copy fill zero")
def overwrite(call: Call) -> Op:
    return Pointwise(0)


def _fill_value(call: Call) -> Source:
    """What `empty` holds is unknown."""
    dtype = call.result.dtype
    value = call.get("fill_value", call.get("s", int("ones" in call.op)))
    return Fact(dtype, ()) if "empty" in call.op else call.source(value, dtype)


@binds("full zeros ones empty new_full new_zeros new_ones new_empty scalar_tensor empty_strided")
def fill(call: Call) -> Op:
    return Fill(wiring=(call.vector(call.get("size")), _fill_value(call)))


@binds("full_like zeros_like ones_like empty_like")
def fill_like(call: Call) -> Op:
    return implied.FullLike(wiring=(0, _fill_value(call)))


@binds("rand randn randint rand_like randn_like bernoulli")
def random(call: Call) -> Op:
    if call.has("self"):
        return Random(call.result.dtype, like=True)
    return Random(call.result.dtype, wiring=(call.vector(call.get("size")),))


@binds("arange")
def arange(call: Call) -> Op:
    bounds = call.get("start", 0), call.get("end"), call.get("step", 1)
    return Range(wiring=tuple(call.source(bound, call.result.dtype) for bound in bounds))


@binds("view reshape _unsafe_view view_copy")
def reshape(call: Call) -> Op:
    if call.has("dtype"):
        return Bitcast(call.result.dtype)
    return Reshape(wiring=(0, call.vector(call.get("size", call.get("shape")))))


@binds("view_as reshape_as")
def reshape_like(call: Call) -> Op:
    return implied.ReshapeLike(wiring=call.wired("self", "other"))


@binds("view_as_real view_as_complex")
def complex_view(call: Call) -> Op:
    return Bitcast(call.result.dtype)


@binds("flatten")
def flatten(call: Call) -> Op:
    return implied.Regroup(first=call.integer("start_dim", 0), last=call.integer("end_dim", -1))


@binds("unflatten")
def unflatten(call: Call) -> Op:
    axis = call.integer("dim")
    return implied.Regroup(first=axis, last=axis, wiring=(0, call.vector(call.get("sizes"))))


@binds("squeeze")
def squeeze(call: Call) -> Op:
    """PyTorch leaves an axis alone unless its size is 1."""
    x = call.fact("self")
    axes = [axis for axis in listed(call.get("dim", [*range(x.rank or 0)])) if x.dim(axis) == 1]
    return Squeeze(wiring=(0, Fact.vector(axes))) if axes else Identity()


@binds("unsqueeze")
def unsqueeze(call: Call) -> Op:
    return Unsqueeze(wiring=(0, call.vector(call.get("dim"))))


@binds("permute permute_copy")
def permute(call: Call) -> Op:
    return Transpose(wiring=(0, call.vector(call.get("dims"))))


@binds("transpose swapaxes t mT")
def transpose(call: Call) -> Op:
    order = list(range(call.rank("self")))
    if len(order) < 2:
        return Identity()
    a, b = [*call.arguments.values()][1:] or (-2, -1)
    order[a], order[b] = order[b], order[a]
    return Transpose(wiring=(0, Fact.vector(order)))


@binds("numpy_T")
def reverse_axes(call: Call) -> Op:
    return Transpose()


@binds("movedim moveaxis")
def move_axes(call: Call) -> Op:
    rank = call.rank("self")
    sources, places = (
        [axis_of(axis, rank) for axis in listed(call.get(name))]
        for name in ("source", "destination")
    )
    moved, others = (
        dict(zip(places, sources, strict=True)),
        (a for a in range(rank) if a not in sources),
    )
    order = [moved[place] if place in moved else next(others) for place in range(rank)]
    return Transpose(wiring=(0, Fact.vector(order)))


@binds("expand expand_copy broadcast_to")
def expand(call: Call) -> Op:
    return Expand(wiring=(0, call.vector([1 if dim == -1 else dim for dim in call.get("size")])))


@binds("expand_as")
def expand_like(call: Call) -> Op:
    return implied.ExpandLike(wiring=call.wired("self", "other"))


@binds("repeat tile")
def repeat(call: Call) -> Op:
    return implied.Repeat(wiring=(0, call.vector(call.get("repeats", call.get("dims")))))


@binds("repeat_interleave")
def repeat_each(call: Call) -> Op:
    return implied.RepeatEach(call.integer("dim"), wiring=call.wired("self", "repeats"))


@binds("cat concat concatenate stack")
def join(call: Call) -> Op:
    wiring = tuple(call.source(part, call.result.dtype) for part in call.get("tensors"))
    return (Stack if call.op == "stack" else Concat)(call.integer("dim", 0), wiring=wiring)


@binds("split split_with_sizes split_with_sizes_copy chunk")
def split(call: Call) -> Op:
    axis, parts = call.integer("dim", 0), len(call.node.outputs)
    sizes = call.get("split_sizes", call.get("split_size"))
    if sizes is None:
        return Split(axis, parts)
    if isinstance(sizes, list):
        return Split(axis, parts, wiring=(0, call.vector(sizes)))
    return implied.SplitInto(axis, parts, wiring=(0, call.source(sizes)))


@binds("unbind")
def unbind(call: Call) -> Op:
    return Unstack(call.integer("dim", 0), len(call.node.outputs))


@binds("slice slice_copy")
def slice_(call: Call) -> Op:
    start, end, step = call.get("start", 0), call.get("end", MAX_DIM), call.get("step", 1)
    if (start, end, step) == (0, MAX_DIM, 1):
        return Identity()
    return Slice(wiring=(0, *map(call.vector, (start, end, call.get("dim", 0), step))))


@binds("narrow")
def narrow(call: Call) -> Op:
    starts, sizes, axis = [0] * call.rank("self"), [-1] * call.rank("self"), call.integer("dim")
    starts[axis], sizes[axis] = call.get("start"), call.get("length")
    return SizedSlice(wiring=(0, call.vector(starts), call.vector(sizes)))


@binds("select select_copy index_select")
def select(call: Call) -> Op:
    return Gather(call.integer("dim"), wiring=call.wired("self", "index"))


@binds("embedding")
def embedding(call: Call) -> Op:
    return Gather(wiring=call.wired("weight", "indices"))


@binds("gather")
def gather(call: Call) -> Op:
    return GatherElements(call.integer("dim"), wiring=call.wired("self", "index"))


@binds("index _unsafe_index")
def index(call: Call) -> Op | None:
    picks = {axis: value for axis, value in enumerate(call.get("indices")) if value}
    wiring = 0, *map(call.source, picks.values())
    if all(type_of(value).dtype is not DType.BOOL for value in picks.values()):
        return implied.Index(tuple(picks), wiring=wiring)
    ((axis, mask),) = picks.items()
    return Compress(axis if type_of(mask).rank == 1 else None, wiring=wiring)


@binds("scatter scatter_add scatter_reduce index_put index_add index_copy index_fill")
@binds("slice_scatter select_scatter masked_scatter")
def scatter(call: Call) -> Op:
    """A number is written once for each index."""
    updates = next(name for name in ("src", "source", "values", "index") if call.has(name))
    return Scatter(wiring=(0, None, *call.wired(updates)))


@binds("one_hot")
def one_hot(call: Call) -> Op | None:
    wiring = *call.wired("self", "num_classes"), like(call.result.dtype)
    return None if call.get("num_classes", -1) == -1 else OneHot(wiring=wiring)


@binds("pad constant_pad_nd")
@binds(*(f"{mode}_pad{rank}d" for mode in ("reflection", "replication") for rank in (1, 2, 3)))
def pad(call: Call) -> Op:
    """The amounts go in pairs, from the last axis on."""
    amounts, mode = call.get("pad", call.get("padding")), call.get("mode", call.op.split("_")[0])
    axes = Fact.vector(range(-1, -1 - len(amounts) // 2, -1))
    fill = call.source(call.get("value"), call.result.dtype)
    mode = _PAD_MODES.get(mode, mode.replace("pad", "constant"))
    return Pad(mode, paired=True, wiring=(0, call.vector(amounts), fill, axes))


@binds("pixel_shuffle pixel_unshuffle")
def pixel_shuffle(call: Call) -> Op:
    factor = call.get("upscale_factor", call.get("downscale_factor"))
    return Blocks(factor, to_depth=call.op == "pixel_unshuffle")


@binds("unfold")
def unfold(call: Call) -> Op:
    return implied.SlidingWindows(*map(call.integer, ("dimension", "size", "step")))


@binds("triu tril")
def triangle(call: Call) -> Op:
    return Triangle(call.op == "triu", wiring=call.wired("self", "diagonal"))


@binds("flip")
def flip(call: Call) -> Op:
    return Reverse(wiring=(0, call.vector(call.get("dims"))))


@binds("topk")
def top_k(call: Call) -> Op:
    return TopK(call.integer("dim", -1), wiring=call.wired("self", "k"))


@binds("sort")
def sort(call: Call) -> Op:
    return implied.Sort(call.integer("dim", -1))


@binds("nonzero")
def nonzero(call: Call) -> Op:
    return NonZero(as_rows=True)
