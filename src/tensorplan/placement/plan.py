"""A plan: the pieces of a model in running order, what they cost, and why they are as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorplan.engines.compilers import CompilerEstimate
from tensorplan.evaluation.verdict import NOT_WRITTEN, Verdict
from tensorplan.inference import Inference
from tensorplan.ir import UNKNOWN, Node, Value
from tensorplan.lowering.splitting.weights import SettledValues
from tensorplan.placement.cost_model import CostModel
from tensorplan.placement.decomposing import Decomposition
from tensorplan.placement.delegate import Delegate
from tensorplan.placement.firmware import Firmware


class PiecesCompiled(NamedTuple):
    """Whether a delegate's own compiler has compiled each of its pieces whole."""

    compiler: str | None = None  # with its version, if it has
    skip_reason: str = ""  # if it has not


class Race(NamedTuple):
    """How a plan was timed against the host, on this machine."""

    rounds: int = 0
    is_busy: bool = False  # other programs were at work meanwhile
    skip_reason: str = ""  # if it should have been timed, and could not be


class PlannedPiece(NamedTuple):
    delegated: bool
    nodes: list[Node]  # that run in it, as the model has them
    settled: list[Node]  # that make weights which no earlier piece reads
    repeated: list[Node]  # dequantizers of another piece, of which its QDQ groups need a copy
    inputs: list[Value]
    outputs: list[Value]
    time_ns: float  # with its call
    estimate: CompilerEstimate | None = None


class Cut(NamedTuple):
    """The tensors that cross before a delegated piece, or after it. Each crosses once."""

    piece: int
    is_inbound: bool
    tensors: list[Value]
    bytes: int
    time_ns: float


class HostNodes(NamedTuple):
    """Nodes that stay on the host for one reason."""

    reason: str
    nodes: list[Node]
    is_refused: bool  # or the delegate would take them
    host_ns: float
    cost_ns: float  # what they alone add to the time of a model that is otherwise all delegated


class Rewrite(NamedTuple):
    op: str
    into: tuple[str, ...]
    nodes: list[Node]


class Suggestion(NamedTuple):
    """What the plan would be with rewrites."""

    rewrites: list[Rewrite]
    pieces: int  # that are delegated
    planned_ns: float
    steps: Sequence[str] = ()  # of the whole model, which would come first


@dataclass(frozen=True, eq=False)
class Plan:
    loaded: Inference  # what holds for every input that the pieces accept
    timed: Inference  # with all that the user has pinned
    weights: SettledValues
    delegate: Delegate
    cost_model: CostModel
    strategy: str
    values: Mapping[str, object]  # of inputs, as pinned
    pieces: Sequence[PlannedPiece]
    cuts: Sequence[Cut]
    fallbacks: Sequence[HostNodes]
    host_only_ns: float  # as if it had every kernel
    all_supported_ns: float | None  # None if the pinned nodes are past the limits that way
    planned_ns: float
    rewrites: Sequence[Rewrite]
    replacements: Mapping[Node, Decomposition]
    suggestion: Suggestion | None
    break_even: (
        float | None
    )  # the delegate's speed over the host's at which offloading gains nothing
    confirmation: PiecesCompiled = PiecesCompiled()  # noqa: RUF009
    race: Race = Race()  # noqa: RUF009
    steps: Sequence[str] = ()  # what was done to the whole model to make it fit
    verdict: Verdict = NOT_WRITTEN  # on those steps, until the pieces are checked
    host_lacks: Mapping[Node, str] = field(default_factory=dict)  # the kernel, for each such node
    firmware: Firmware | None = None
    firmware_failure: str = ""  # if one should have been compiled, and could not be

    def running(self, piece: PlannedPiece) -> list[Node]:
        """The nodes that run in a piece, after rewrites."""
        return running(piece, self.replacements)

    def is_sized(self, cut: Cut) -> bool:
        """Whether the bytes of all its tensors are known, if only by stand-in sizes."""
        return all(self.timed.root.facts[value].nbytes is not UNKNOWN for value in cut.tensors)

    @property
    def nodes(self) -> list[Node]:
        return [node for piece in self.pieces for node in piece.nodes]

    @property
    def totals_ns(self) -> tuple[float | None, float | None, float]:
        """On the host alone, if that can run it; with all that is supported; and as planned."""
        host_only_ns = None if self.host_lacks else self.host_only_ns
        return host_only_ns, self.all_supported_ns, self.planned_ns

    @property
    def is_offloaded(self) -> bool:
        return any(piece.delegated for piece in self.pieces)

    @property
    def missing_kernels(self) -> list[str]:
        """Those that the host would need, for nodes that the delegate does not run."""
        left = (node for piece in self.pieces if not piece.delegated for node in piece.nodes)
        return sorted({self.host_lacks[node] for node in left if node in self.host_lacks})

    @property
    def refused(self) -> list[Node]:
        return [
            node for fallback in self.fallbacks if fallback.is_refused for node in fallback.nodes
        ]


def running(piece: PlannedPiece, replaced: Mapping[Node, Decomposition]) -> list[Node]:
    return [n for old in piece.nodes for n in (replaced[old].nodes if old in replaced else [old])]
