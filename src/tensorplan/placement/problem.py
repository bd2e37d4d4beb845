"""What a placement costs, and what the delegate's limits leave of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np

from tensorplan.ir import Array
from tensorplan.lowering.splitting.subsets import ClusterGraph


class PieceLimits(NamedTuple):
    """Limits on delegated pieces. One too large is split, and one too small stays on the host."""

    max_pieces: float = inf
    min_nodes: float = 1
    max_nodes: float = inf
    max_weight_bytes: float = inf


class Placement(NamedTuple):
    delegated: Array  # by cluster
    groups: list[list[int]]  # the clusters of each piece, in running order
    total_ns: float

    @property
    def pieces(self) -> list[list[int]]:
        """The groups that are delegated."""
        return [group for group in self.groups if self.delegated[group[0]]]


class Ends(NamedTuple):
    """Each pair of a tensor and a cluster that makes or reads it, in order of tensors.

    The caller, who gives the graph's inputs and takes its outputs, is one more cluster on the host.
    """

    tensors: Array
    clusters: Array

    @classmethod
    def of(cls, flow: ClusterGraph) -> "Ends":
        caller = len(flow.clusters)
        given = {t for cluster in flow.clusters for t in cluster.inputs if t not in flow.producers}
        touched = [
            *((*cluster.inputs, *cluster.outputs) for cluster in flow.clusters),
            (*given, *flow.outputs),
        ]
        keys = [
            t * (caller + 1) + cluster for cluster, tensors in enumerate(touched) for t in tensors
        ]
        return cls(*np.divmod(np.unique(np.array(keys, np.int64)), caller + 1))


@dataclass(frozen=True, eq=False)
class Problem:
    """Arrays are by cluster, but for `transfer_ns`, which is by tensor."""

    flow: ClusterGraph
    ends: Ends
    host_ns: Array
    device_ns: Array
    transfer_ns: Array
    call_ns: float
    allowed: Array  # on the delegate
    required: Array  # on the delegate
    nodes: Array
    weight_bytes: Array
    limits: PieceLimits

    @cached_property
    def gain_ns(self) -> Array:
        gain: Array = self.host_ns - self.device_ns
        return gain

    def placed(self, delegated: Array) -> Placement:
        """A placement whose pieces are split where they are too large. Other limits are ignored."""
        sides = delegated.tolist()
        groups = self.flow.groups(sides)
        if min(self.limits.max_nodes, self.limits.max_weight_bytes) < inf:
            groups = [part for g in groups for part in (self._split(g) if sides[g[0]] else [g])]
        on_device, on_host = self._ends_by_side(delegated)
        total_ns = (
            np.where(delegated, self.device_ns, self.host_ns).sum()
            + self.transfer_ns[(on_device > 0) & (on_host > 0)].sum()
            + self.call_ns * sum(sides[group[0]] for group in groups)
        )
        return Placement(delegated, groups, float(total_ns))

    def within_limits(self, delegated: Array, *, by_size: bool = False) -> Placement | None:
        """Gives pieces back to the host until the limits hold; None if a required one would go.

        The pieces that save the most time stay, or `by_size` those with the most nodes.
        """
        while True:
            placement = self.placed(delegated)
            pieces = placement.pieces
            dropped = self._too_small(pieces)
            if not dropped and len(pieces) > self.limits.max_pieces:
                worth = self._sums(self.nodes, pieces) if by_size else self.savings_ns(placement)
                order = np.lexsort((-worth, self._sums(self.required, pieces) == 0))
                dropped = [pieces[index] for index in order[int(self.limits.max_pieces) :]]
            if not dropped:
                return None if (self.required & ~delegated).any() else placement
            delegated = flipped(delegated, [cluster for piece in dropped for cluster in piece])

    def savings_ns(self, placement: Placement) -> Array:
        """For each delegated piece, how much slower the plan would be with it on the host."""
        pieces = placement.pieces
        piece_of = np.full(len(self.flow.clusters) + 1, -1)
        for index, clusters in enumerate(pieces):
            piece_of[clusters] = index
        tensors, piece = self.ends.tensors, piece_of[self.ends.clusters]
        keys, own = np.unique((tensors * len(pieces) + piece)[piece >= 0], return_counts=True)
        tensors, piece = np.divmod(keys, len(pieces))
        on_device, on_host = self._ends_by_side(placement.delegated)
        would_cross, crosses = on_device[tensors] > own, on_host[tensors] > 0
        spared = self.transfer_ns[tensors] * (would_cross.astype(int) - crosses)
        savings: Array = self._sums(self.gain_ns, pieces) + np.bincount(piece, spared, len(pieces))
        return savings - self.call_ns

    def _ends_by_side(self, delegated: Array) -> tuple[Array, Array]:
        """For each tensor, how many of its ends are on the device, and how many on the host."""
        is_there = np.append(delegated, False)[self.ends.clusters]
        count = len(self.transfer_ns)
        return (
            np.bincount(self.ends.tensors[is_there], minlength=count),
            np.bincount(self.ends.tensors[~is_there], minlength=count),
        )

    def _too_small(self, pieces: list[list[int]]) -> list[list[int]]:
        if self.limits.min_nodes <= 1:
            return []
        return [piece for piece in pieces if self.nodes[piece].sum() < self.limits.min_nodes]

    def _split(self, group: list[int]) -> Iterator[list[int]]:
        start = nodes = stored = 0
        sizes = zip(self.nodes[group].tolist(), self.weight_bytes[group].tolist(), strict=True)
        for index, (own_nodes, own_bytes) in enumerate(sizes):
            nodes, stored = nodes + own_nodes, stored + own_bytes
            if index and (nodes > self.limits.max_nodes or stored > self.limits.max_weight_bytes):
                yield group[start:index]
                start, nodes, stored = index, own_nodes, own_bytes
        yield group[start:]

    @staticmethod
    def _sums(by_cluster: Array, pieces: list[list[int]]) -> Array:
        return np.array([by_cluster[piece].sum() for piece in pieces], float)


def flipped(delegated: Array, clusters: list[int]) -> Array:
    """A copy with `clusters` on the other side."""
    result = delegated.copy()
    result[clusters] ^= True
    return result
