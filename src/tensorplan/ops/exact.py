"""Families that say all that an op computes, for those whose own family gives only its shapes and
its work. `formats.exact` decodes nodes into them."""

from typing import TypeAlias

from tensorplan.ir import Op, family
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.pool import Pool
from tensorplan.ops.recurrent import Recurrent
from tensorplan.ops.resize import Resize


@family
class ExactSoftmax(Op):
    """x."""

    axis: int
    flattens: bool  # it is over all the axes from `axis` on
    is_log: bool
    beta: float = 1  # multiplies x


@family
class ExactPool(Op):
    """x."""

    pool: Pool
    counts_padding: bool = False


@family
class ExactResize(Op):
    """x, scales, sizes."""

    resize: Resize
    coordinates: str  # as ONNX names them
    rounding: str
    cubic_coefficient: float = -0.75
    arity = 3


@family
class ExactGroupNorm(Op):
    """x, channels first; a scale and a bias for each channel."""

    groups: int | None
    epsilon: float
    arity = 3


@family
class ExactArgReduce(Op):
    """x, axis."""

    function: str
    takes_last: bool = False
    arity = 2


@family
class ExactBlocks(Op):
    """x. `by_channel`: a block's pixels are neighbours among the channels."""

    size: int
    to_depth: bool
    channels_last: bool
    by_channel: bool = False


@family
class ExactRecurrent(Op):
    """x, the weights for x and for the state, the biases, lengths, and the first states."""

    layer: Recurrent
    is_reversed: bool
    resets_last: bool  # a GRU applies its reset gate after the product with the state
    arity = 7


@family
class ScaledMatMul(Op):
    """a, b, c. Gives alpha a b + beta c."""

    product: MatMul
    alpha: float
    beta: float
    arity = 3


@family
class LinearQuantize(Op):
    """x, scale, zero point. The last two are scalars, or vectors along `axis`."""

    axis: int
    is_inverse: bool
    arity = 3


Coding: TypeAlias = tuple[int, int | None, int | None]
"""The positions of some integers, their scale and their zero point among a node's inputs."""


@family
class OnCodes(Op):
    """The node's own inputs. Computes `inner` on the real numbers that they stand for.

    A product's weights may have a scale for each output. Without any scales, it gives integer sums.
    """

    inner: Op
    codings: tuple[Coding, ...]
    result: tuple[int, int] | None = None  # its scale and its zero point; None for real numbers
    bias: int | None = None  # real numbers, or integers on the scale of the sums
    quantizes_first: bool = False  # the first input is real, and gets a range of its own
    arity = None


@family
class Biased(Op):
    """x, a bias. Gives an elementwise function of their sum."""

    function: str
    arity = 2


@family
class ExactNormalize(Op):
    """x. Divides it by its L1 or L2 norm along an axis, where that is not 0."""

    axis: int
    order: int


@family
class ExactSkipLayerNorm(Op):
    """x, skip, the norm's scale and bias, and a bias that is added before it."""

    epsilon: float
    centers: bool
    arity = 5


@family
class ExactEmbedLayerNorm(Op):
    """ids, segment ids; tables of words, positions and segments; scale, bias, mask, positions."""

    epsilon: float
    arity = 9


@family
class ExactAttention(Op):
    """query, key, value, a mask of booleans or of addends, past keys, past values."""

    heads: int
    kv_heads: int
    scale: float | None
    is_causal: bool
    softcap: float
    arity = 6


@family
class PaddedAttention(Op):
    """query, key, value, their biases, each sequence's length or mask, addends, and weights.

    With weights, those make all three from the first operand.
    """

    heads: int
    scale: float | None
    padding_score: float
    hidden_sizes: tuple[int, ...] = ()
    arity = 7


@family
class ExactRotary(Op):
    """x, cosines, sines, and the positions at which to look those up."""

    heads: int
    width: int  # of the part of a head that is rotated; 0 for all
    is_interleaved: bool
    arity = 4


@family
class ExactScatter(Op):
    """x, indices, updates. Without an axis, the indices' last axis picks a slice."""

    axis: int | None
    arity = 3


@family
class ExactTopK(Op):
    """x. Of equal elements, the earlier comes first."""

    axis: int
    function: str  # "max" or "min"
