"""Ops that make tensors, reshape them, move their elements or pick some."""

import numpy as np

from tensorplan.errors import ModelError
from tensorplan.formats.binding import Native
from tensorplan.formats.onnx.bindings.registry import dtype_attribute, standard
from tensorplan.ir import ArrayData, DType, Fact, Op
from tensorplan.ops.indexing import Gather, GatherElements, GatherNd, OneHot, Scatter
from tensorplan.ops.movement import Blocks, Concat, Expand, Pad, Split, Tile, Transpose, Triangle
from tensorplan.ops.selection import Compress, NonMaxSuppression, NonZero, TopK, Unique
from tensorplan.ops.slicing import Slice
from tensorplan.ops.sources import Constant, Fill, Random, Range, ShapeOf, SizeOf
from tensorplan.ops.views import Flatten, Identity, Reshape, Squeeze, Unsqueeze

_LITERALS = {"float": np.float32, "int": np.int64, "string": np.object_}

standard.fixed(
    Expand=Expand(),
    Identity=Identity(),
    NonMaxSuppression=NonMaxSuppression(),
    NonZero=NonZero(),
    Range=Range(),
    Scatter=Scatter(),
    ScatterElements=Scatter(),
    ScatterND=Scatter(),
    Size=SizeOf(),
    Tile=Tile(),
)


@standard("Constant")
def constant(node: Native) -> Op:
    for name, attribute in node.node.attributes.items():
        if name in ("value", "sparse_value"):
            return Constant(node.tensor(name))
        if dtype := _LITERALS.get(name.removeprefix("value_").removesuffix("s")):
            try:
                return Constant(ArrayData(np.array(attribute, dtype)))
            except (TypeError, ValueError) as error:
                raise ModelError(f"attribute '{name}' is of the wrong type") from error
    raise ModelError("attribute 'value' is missing")


@standard("ConstantOfShape")
def constant_of_shape(node: Native) -> Op:
    value = node.tensor("value").fact if node.has("value") else Fact.scalar(0.0, DType.FLOAT32)
    return Fill(wiring=(0, value))


@standard("RandomNormal", "RandomUniform")
def random(node: Native) -> Op:
    return Random(dtype_attribute(node, "dtype", DType.FLOAT32), wiring=(node.setting("shape"),))


@standard("RandomNormalLike", "RandomUniformLike", "Bernoulli")
def random_like(node: Native) -> Op:
    return Random(dtype_attribute(node, "dtype") if node.has("dtype") else None, like=True)


@standard("Shape")
def shape(node: Native) -> Op:
    return ShapeOf(
        start=node.integer("start", 0), end=node.integer("end") if node.has("end") else None
    )


@standard("Reshape")
def reshape(node: Native) -> Op:
    return Reshape(not node.flag("allowzero"), wiring=(0, node.setting("shape", 1)))


@standard("Flatten")
def flatten(node: Native) -> Op:
    return Flatten(node.integer("axis", 1))


@standard("Squeeze", "Unsqueeze")
def squeeze(node: Native) -> Op:
    return (Squeeze if node.op == "Squeeze" else Unsqueeze)(wiring=(0, node.setting("axes", 1)))


@standard("Transpose")
def transpose(node: Native) -> Op:
    return Transpose(wiring=(0, node.setting("perm")))


@standard("Concat")
def concat(node: Native) -> Op:
    return Concat(node.integer("axis", 1 if node.version < 4 else None))


@standard("Split")
def split(node: Native) -> Op:
    return Split(node.integer("axis", 0), node.outputs, wiring=(0, node.setting("split", 1)))


@standard("Slice")
def slice_(node: Native) -> Op:
    if node.version >= 10:
        return Slice()
    return Slice(wiring=(0, node.setting("starts"), node.setting("ends"), node.setting("axes")))


@standard("Pad")
def pad(node: Native) -> Op:
    mode = node.text("mode", "constant")
    if node.version >= 11:
        return Pad(mode)
    fill = Fact.scalar(node.number("value", 0.0), DType.FLOAT32)
    return Pad(mode, wiring=(0, node.setting("pads"), fill))


@standard("DepthToSpace", "SpaceToDepth")
def blocks(node: Native) -> Op:
    return Blocks(node.integer("blocksize"), to_depth=node.op == "SpaceToDepth")


@standard("Trilu")
def triangle(node: Native) -> Op:
    return Triangle(node.flag("upper", True))


@standard("Gather", "GatherElements")
def gather(node: Native) -> Op:
    return (Gather if node.op == "Gather" else GatherElements)(node.integer("axis", 0))


@standard("GatherND")
def gather_nd(node: Native) -> Op:
    return GatherNd(node.integer("batch_dims", 0))


@standard("OneHot")
def one_hot(node: Native) -> Op:
    return OneHot(node.integer("axis", -1))


@standard("Compress", "Unique")
def along_optional_axis(node: Native) -> Op:
    axis = node.integer("axis") if node.has("axis") else None
    return Compress(axis) if node.op == "Compress" else Unique(axis)


@standard("TopK")
def top_k(node: Native) -> Op:
    k = Fact.scalar(node.integer("k")) if node.has("k") else 1
    return TopK(node.integer("axis", -1), wiring=(0, k))
