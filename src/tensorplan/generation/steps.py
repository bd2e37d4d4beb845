"""The kernels that one device runs in one step of generation."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tensorplan.generation import kernels
from tensorplan.generation.decoder import AttentionLayer, Decoder, Projection
from tensorplan.generation.kernels import Launch
from tensorplan.generation.precision import NumberFormat

_LOGIT_BYTES = 4  # samplers work in float32
_SAMPLING_PASSES = 3  # over the logits: to convert them, for the softmax, and to draw
_RECURRENT_PASSES = 3  # MACs for each element of a state: to read it, correct it, and update it


class Step(NamedTuple):
    """Some sequences each make a token, while others may take in a part of their prompts.

    An average step has fractions of both.
    """

    decoding: float = 0
    context: float = 0  # the tokens that each of those has cached
    prompts: float = 0
    new: float = 0  # the tokens that each of those adds
    past: float = 0  # and that it has cached

    @property
    def tokens(self) -> float:
        return self.decoding + self.prompts * self.new

    @property
    def sequences(self) -> float:
        return self.decoding + self.prompts


class Shard:
    """The part of a decoder that each of some devices holds."""

    def __init__(self, decoder: Decoder, gpus: int = 1, *, has_all_logits: bool = False) -> None:
        """With `has_all_logits`, a prompt's every token goes through the head."""
        self._decoder, self._gpus, self._has_all_logits = decoder, gpus, has_all_logits
        self._projections = Counter(decoder.joined_projections)
        self._experts = Counter(decoder.experts)
        self._attention = Counter(map(self._split_heads, decoder.attention))
        self._recurrent = Counter(state for state in decoder.states if state.is_recurrent)
        self._inner_norms = Counter(decoder.inner_norms)
        self._bytes = decoder.dtype.bits / 8

    def _split_heads(self, layer: AttentionLayer) -> AttentionLayer:
        kept = max(layer.cache_heads // self._gpus, 1)
        cached = layer.cached * kept // layer.cache_heads
        return replace(layer, heads=layer.heads // self._gpus, cache_heads=kept, cached=cached)

    def _sides(self, projection: Projection) -> tuple[float, float]:
        """The depth and the columns of a projection on one GPU."""
        by_rows, by_columns = (
            self._gpus if projection.split == s else 1 for s in ("rows", "columns")
        )
        return projection.depth / by_rows, projection.columns / by_columns

    def launches(self, step: Step) -> Iterator[tuple[Launch, int]]:
        """Each with how often it runs."""
        decoder, tokens, gpus = self._decoder, step.tokens, self._gpus
        for projection, count in self._projections.items():
            depth, columns = self._sides(projection)
            precision = (
                NumberFormat.of(decoder.dtype) if projection.is_router else projection.precision
            )
            yield kernels.matmul(tokens, depth, columns, precision), count
            # A result is added to the residual and normalized, or else gated or rotated.
            passes = 4 if projection.split == "rows" else 2
            yield kernels.elementwise(passes * tokens * columns * self._bytes), count
        for e, count in self._experts.items():
            sizes = e.count, e.chosen, e.width, e.weights_each / gpus
            yield kernels.experts(tokens, *sizes, e.precision), count
        for elements, count in self._inner_norms.items():
            yield kernels.elementwise(2 * tokens * elements / gpus * self._bytes), count
        yield from self._attending(step)
        yield from self._recurring(step)
        if gpus > 1:
            size = tokens * decoder.head.depth * self._bytes
            yield kernels.all_reduce(size, gpus), decoder.all_reduces + 1  # one for the embeddings
        yield from self._sampling(step)

    def _attending(self, step: Step) -> Iterator[tuple[Launch, int]]:
        cache = self._decoder.cache
        for layer, count in self._attention.items():
            if step.decoding:
                yield kernels.decode_attention(step.decoding, step.context, layer, cache), count
            if step.prompts:
                yield (
                    kernels.prefill_attention(step.prompts, step.new, step.past, layer, cache),
                    count,
                )

    def _recurring(self, step: Step) -> Iterator[tuple[Launch, int]]:
        """A sequence reads and writes its state once a step, however many tokens it adds."""
        for state, count in self._recurrent.items():
            elements = state.elements / self._gpus
            update = kernels.elementwise(
                2 * step.sequences * elements * state.dtype.bits / 8, "cache"
            )
            yield update._replace(macs=_RECURRENT_PASSES * step.tokens * elements), count

    def _sampling(self, step: Step) -> Iterator[tuple[Launch, int]]:
        head, rows = self._decoder.head, self._logit_rows(step)
        yield kernels.matmul(rows, *self._sides(head), head.precision), 1
        if self._gpus > 1:  # gathering sends half of what reducing does
            yield kernels.all_reduce(rows * head.columns * self._bytes / 2, self._gpus), 1
        yield (
            kernels.elementwise(2 * step.sequences * head.columns * _LOGIT_BYTES),
            _SAMPLING_PASSES,
        )

    def _logit_rows(self, step: Step) -> float:
        return step.tokens if self._has_all_logits else step.sequences

    def activation_bytes(self, step: Step) -> int:
        """The residual and its norm, with the widest layer's operands or else the logits."""
        head = self._decoder.head
        widths = [depth + 1.5 * columns for depth, columns in map(self._sides, self._projections)]
        widths += (
            e.chosen * (e.width + e.weights_each / e.width / self._gpus) for e in self._experts
        )
        layers = step.tokens * max(widths, default=0) * self._bytes
        logits = self._logit_rows(step) * head.columns * (self._bytes + _LOGIT_BYTES)
        return round(2 * step.tokens * head.depth * self._bytes + max(layers, logits))
