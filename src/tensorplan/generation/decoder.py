"""A language model, summed up as what one token passes through. `reading` makes it from a graph."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from tensorplan.errors import UsageError, option
from tensorplan.generation.precision import NumberFormat
from tensorplan.ir import DType


@dataclass(frozen=True)
class Projection:
    """A product with a matrix of weights.

    Tensor parallelism splits a matrix by columns, and then the next by rows. See Megatron-LM.
    """

    depth: int
    columns: int
    precision: NumberFormat
    split: Literal["columns", "rows", "none"]
    name: str = field(default="", compare=False)  # of its weights
    is_router: bool = False
    source: int = field(default=0, compare=False)  # numbers the tensor that it reads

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
    precision: NumberFormat
    names: Sequence[str] = field(default=(), compare=False)  # of its stacks of weights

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
    stride: int = 1  # the tokens that one key stands for, in a compressed cache
    layer: int | None = field(default=None, compare=False)

    def keys_at(self, context: float) -> float:
        """That one query sees."""
        return min(context / self.stride, self.window or context)


@dataclass(frozen=True)
class State:
    """One tensor of the cache, for one sequence."""

    dtype: DType
    elements: int  # for each token, or in all if it is recurrent
    heads: int = 0  # 0 if it is recurrent
    window: int | None = None  # the most tokens that it keeps
    room: int | None = None  # the tokens that it always has room for, if the graph fixes that
    is_latent: bool = False
    stride: int = 1  # the tokens that `elements` stand for, in a compressed cache
    layer: int | None = field(default=None, compare=False)

    @property
    def is_recurrent(self) -> bool:
        return not self.heads

    @property
    def kind(self) -> str:
        if self.is_recurrent or self.is_latent:
            return "latent" if self.is_latent else "recurrent"
        if self.stride > 1:
            return "compressed"
        return "sliding" if self.window else "fixed" if self.room else "full"

    def elements_at(self, context: int) -> int:
        if self.is_recurrent:
            return self.elements
        return self.elements * (
            self.room or min(-(-context // self.stride), self.window or context)
        )


class Limit(NamedTuple):
    """The longest context that a model takes."""

    tokens: int
    cause: str


@dataclass(frozen=True, eq=False)
class Decoder:
    parameters: int
    dtype: DType  # of the activations
    cache: NumberFormat  # of the keys and values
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

    @cached_property
    def joined_projections(self) -> list[Projection]:
        """Engines make one product of those that read one input, such as queries and keys."""
        joined: dict[object, Projection] = {}
        for own in self.projections:
            key = own.source, own.split, own.precision.name, own.is_router
            earlier = joined.get(key)
            joined[key] = (
                replace(earlier, columns=earlier.columns + own.columns) if earlier else own
            )
        return list(joined.values())

    @cached_property
    def state_counts(self) -> Counter[State]:
        return Counter(self.states)

    @property
    def layers(self) -> int:
        return max(self.all_reduces // 2, len(self.attention), 1)

    @property
    def limit(self) -> Limit | None:
        return min(filter(None, (self.table, self.stated)), key=lambda x: x.tokens, default=None)

    @cached_property
    def _precisions(self) -> list[NumberFormat]:
        """One of each name, from the one that most of the weights have."""
        weights: Counter[str] = Counter()
        for matrix in self.matrices:
            weights[matrix.precision.name] += matrix.weights
        by_name = {matrix.precision.name: matrix.precision for matrix in self.matrices}
        return [by_name[name] for name, _ in weights.most_common()]

    @property
    def precision(self) -> str:
        """The name of the precision that most of the weights have."""
        return self._precisions[0].name

    @property
    def quantized_as(self) -> str | None:
        """Likewise for the weights that are quantized."""
        return next((p.name for p in self._precisions if p.is_quantized), None)

    @cached_property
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
        counts = self.state_counts.items()
        return round(sum(n * self.state_bytes(state, context, gpus) for state, n in counts))

    def cache_growth(self, context: int, gpus: int = 1) -> int:
        """What one more token adds to it. A compressed cache grows in steps, so this is a mean."""
        growing = ((s, n) for s, n in self.state_counts.items() if not (s.is_recurrent or s.room))
        return round(
            sum(
                count * self.state_bytes(state, 1, gpus) / state.stride
                for state, count in growing
                if not state.window or context < state.window
            )
        )

    def state_bytes(self, state: State, context: int, gpus: int = 1) -> float:
        if state.is_recurrent:
            return state.elements * state.dtype.bits / 8
        return state.elements_at(context) * self.cache.bits * max(gpus // state.heads, 1) / 8

    def splits_among(self, gpus: int) -> bool:
        return all(
            layer.heads % gpus == 0
            and max(layer.cache_heads, gpus) % min(layer.cache_heads, gpus) == 0
            for layer in self.attention
        )

    def check_split(self, gpus: int) -> None:
        if not self.splits_among(gpus):
            layer = self.attention[0]
            counts = ", ".join(map(str, filter(self.splits_among, range(1, layer.heads + 1))))
            raise UsageError(
                f"its {layer.heads} attention heads, with {layer.cache_heads} in the cache, do not "
                f"divide among {gpus} GPUs; for {option('gpus')}, choose one of {counts}"
            )
