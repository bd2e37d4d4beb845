"""A language model, summed up as what one token passes through. `reading` makes it from a graph."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tensorplan.errors import UsageError, option
from tensorplan.generation.precision import Precision
from tensorplan.ir import DType


@dataclass(frozen=True)
class Projection:
    """A product with a matrix of weights, or with several that engines join as they read one input.

    Tensor parallelism splits a matrix by columns, and then the next by rows. See Megatron-LM.
    """

    depth: int
    columns: int
    precision: Precision
    split: Literal["columns", "rows", "none"]
    name: str = field(default="", compare=False)  # of its weights
    is_router: bool = False

    @property
    def weights(self) -> int:
        return self.depth * self.columns


@dataclass(frozen=True)
class Experts:
    """A layer's experts, of which each token passes through `chosen`."""

    count: int
    chosen: int
    width: int  # of a token
    weights_each: int
    precision: Precision
    name: str = field(default="", compare=False)

    @property
    def weights(self) -> int:
        return self.count * self.weights_each


@dataclass(frozen=True)
class AttentionLayer:
    heads: int
    width: int  # of a query's head
    value_width: int
    cache_heads: int
    cached: int  # elements for each token
    window: int | None  # the most keys that a query sees
    is_latent: bool = False  # keys and values are made from the cache by a projection


@dataclass(frozen=True)
class State:
    """One tensor of the cache, for one sequence."""

    dtype: DType
    elements: int  # for each token, or in all if it is recurrent
    heads: int = 0  # 0 if it is recurrent
    window: int | None = None  # the most tokens that it keeps
    room: int | None = None  # the tokens that it always has room for, if the graph fixes that
    is_latent: bool = False

    @property
    def is_recurrent(self) -> bool:
        return not self.heads

    @property
    def kind(self) -> str:
        if self.is_recurrent or self.is_latent:
            return "latent" if self.is_latent else "recurrent"
        return "sliding" if self.window else "fixed" if self.room else "full"

    def elements_at(self, context: int) -> int:
        if self.is_recurrent:
            return self.elements
        return self.elements * (self.room or min(context, self.window or context))


class Limit(NamedTuple):
    """The longest context that a model takes."""

    tokens: int
    cause: str


@dataclass(frozen=True, eq=False)
class Decoder:
    parameters: int
    dtype: DType  # of the activations
    cache: Precision  # of the keys and values
    projections: Sequence[Projection]  # but for the head
    head: Projection
    experts: Sequence[Experts]
    attention: Sequence[AttentionLayer]
    states: Sequence[State]
    inner_norms: Sequence[int]  # the elements of each that is inside a branch, for one token
    all_reduces: int  # in one step, if the model is split among GPUs
    other_weights: int  # embeddings, norms and biases, less any matrix that is listed twice
    other_bytes: int
    has_all_logits: bool  # the graph puts a prompt's every token through the head
    table: Limit | None  # past which the graph cannot run
    stated: Limit | None  # past which the model was not made to
    uncounted: Sequence[str]  # ops without a cost rule

    @property
    def matrices(self) -> list[Projection | Experts]:
        return [*self.projections, *self.experts, self.head]

    @property
    def limit(self) -> Limit | None:
        return min(filter(None, (self.table, self.stated)), key=lambda x: x.tokens, default=None)

    @property
    def precision(self) -> str:
        """The name of the precision that most of the weights have."""
        weights: Counter[str] = Counter()
        for matrix in self.matrices:
            weights[matrix.precision.name] += matrix.weights
        return weights.most_common(1)[0][0]

    @property
    def weight_bytes(self) -> int:
        return self.other_bytes + sum(m.precision.bytes_of(m.weights) for m in self.matrices)

    @property
    def active_parameters(self) -> int:
        """The parameters that one token may use."""
        return self.parameters - sum((e.count - e.chosen) * e.weights_each for e in self.experts)

    def copied_bytes(self, gpus: int) -> int:
        """What the weights take beyond `weight_bytes`, as each GPU has those that are not split."""
        whole = (p for p in self.projections if p.split == "none")
        return (gpus - 1) * sum(p.precision.bytes_of(p.weights) for p in whole)

    def cache_bytes(self, context: int, gpus: int = 1) -> int:
        """One sequence's cache over all GPUs. With more GPUs than heads, each copies a head."""
        bits = (
            state.elements_at(context) * state.dtype.bits
            if state.is_recurrent
            else state.elements_at(context) * self.cache.bits * max(gpus // state.heads, 1)
            for state in self.states
        )
        return round(sum(bits) / 8)

    def check_split(self, gpus: int) -> None:
        def divides(count: int) -> bool:
            return all(
                layer.heads % count == 0
                and max(layer.cache_heads, count) % min(layer.cache_heads, count) == 0
                for layer in self.attention
            )

        if not divides(gpus):
            layer = self.attention[0]
            counts = ", ".join(str(count) for count in range(1, layer.heads + 1) if divides(count))
            raise UsageError(
                f"its {layer.heads} attention heads, with {layer.cache_heads} in the cache, do not "
                f"divide among {gpus} GPUs; for {option('gpus')}, choose one of {counts}"
            )
