"""Splitting a graph into subsets, each wholly delegated or wholly not, in an order that can run.

The result is that of TensorFlow Lite's PartitionGraphIntoIndependentNodeSubsets: the first ready
node sets a subset's kind, and the subset takes every node of that kind that is or becomes ready.
"""

from collections.abc import Sequence
from typing import NamedTuple


class Cluster(NamedTuple):
    """What is placed as one: a node, or nodes that no cut may part. Tensors are numbers."""

    nodes: Sequence[int]  # positions in the whole graph
    inputs: Sequence[int]
    outputs: Sequence[int]
    after: Sequence[int] = ()  # earlier clusters that it must wait for, besides its producers


class Subset(NamedTuple):
    delegated: bool
    clusters: list[int]
    inputs: list[int]  # read here, and not produced here
    outputs: list[int]  # produced here, for a later subset or for the graph


class ClusterGraph:
    """Clusters in an order in which they can run. A tensor that none produces is always ready."""

    def __init__(self, clusters: Sequence[Cluster], outputs: Sequence[int]) -> None:
        self.clusters, self.outputs = clusters, outputs
        self.producers = {
            t: index for index, cluster in enumerate(clusters) for t in cluster.outputs
        }
        self.needs = [
            (*(self.producers[t] for t in cluster.inputs if t in self.producers), *cluster.after)
            for cluster in clusters
        ]

    def groups(self, delegated: Sequence[bool]) -> list[list[int]]:
        """The clusters of each subset.

        A subset leaves only the other kind ready, so kinds alternate, and a cluster belongs to the
        first subset of its kind that comes no earlier than any cluster that it needs.
        """
        groups: list[list[int]] = []
        turns: list[int] = []
        for index, needs in enumerate(self.needs):
            turn = 0
            for needed in needs:
                if turns[needed] > turn:
                    turn = turns[needed]
            turn += (turn & 1) != (delegated[index] != delegated[0])
            turns.append(turn)
            if turn == len(groups):
                groups.append([])
            groups[turn].append(index)
        return groups

    def subsets(self, groups: Sequence[list[int]], delegated: Sequence[bool]) -> list[Subset]:
        """`groups` with the tensors at their borders."""
        made = [{t for index in group for t in self.clusters[index].outputs} for group in groups]
        inputs = [
            {t for index in group for t in self.clusters[index].inputs} - own
            for group, own in zip(groups, made, strict=True)
        ]
        wanted = set(self.outputs).union(*inputs)
        return [
            Subset(delegated[group[0]], group, sorted(read), sorted(own & wanted))
            for group, read, own in zip(groups, inputs, made, strict=True)
        ]
