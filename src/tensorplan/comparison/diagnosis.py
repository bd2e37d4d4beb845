"""A comparison from end to end: whether two models agree, and if not, where they part."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorplan.comparison.causes import Cause, cause_of
from tensorplan.comparison.distance import EXACT
from tensorplan.comparison.findings import (
    ADVICE,
    ComparedLayer,
    ComparedOutput,
    Divergence,
    MatchedTensors,
)
from tensorplan.comparison.interface import (
    PairedPort,
    comparable_outputs,
    feeds_for_other,
    input_layout,
    pair_inputs,
    pair_outputs,
)
from tensorplan.comparison.layouts import layouts
from tensorplan.comparison.regions import MatchedRegion, TracedPair
from tensorplan.comparison.search import FaultSearch
from tensorplan.comparison.subjects import ComparedModel
from tensorplan.comparison.traced import Counterpart, TracedModel
from tensorplan.engines.base import RunError, Tensors
from tensorplan.errors import blaming
from tensorplan.evaluation.differences import Tolerance, differences
from tensorplan.evaluation.metrics import ErrorMeter, largest_error, relative_distance
from tensorplan.evaluation.tolerances import nudged, tolerances_of
from tensorplan.ir import Value

_MOST_EXPLAINED = 32  # divergences, after which the others are only listed
_GROSS = 1e-3  # an error inside a model that counts even if the outputs do not show it
_MOST_OF_THE_ERROR = 0.7
_LEAST_SPREAD = 0.25  # as a share of the error, for the reference's own spread to explain that
_MOST_LISTED = 8  # ops
_RUINED = 10.0  # an error that stands for any larger one, where errors are shared out

Progress = Callable[[str, float | None], None]


class PairedOutputs(NamedTuple):
    """Both models' outputs for each sample, under the reference's names."""

    pairs: list[PairedPort]
    expected: list[dict[str, Any]]
    found: list[dict[str, Any]]
    errors: dict[str, float]
    worst_sample: int
    are_same: bool  # element by element, but for float32's rounding


@dataclass
class Diagnosis:
    reference: ComparedModel
    other: ComparedModel
    outputs: PairedOutputs
    search: FaultSearch | None = None
    unsearched: str | None = None  # why the models could not be looked into
    causes: dict[MatchedRegion, Cause] = field(default_factory=dict)  # in running order
    unfused: Cause | None = None  # a fault that the engine avoids by fusing nodes

    @property
    def error(self) -> float:
        return max(self.outputs.errors.values())

    @property
    def differs_by_rounding(self) -> bool:
        """Whether rounding is all that sets the outputs apart, and it has not ruined them."""
        return not self.causes and (self.outputs.are_same or self.search is not None)

    def compared_outputs(self) -> list[ComparedOutput]:
        errors, pairs = self.outputs.errors, self.outputs.pairs
        return [ComparedOutput(y.name, x.name, errors[x.name]) for x, y, _ in pairs]

    def divergences(self) -> list[Divergence]:
        return [
            Divergence(
                node.label,
                node.op,
                region.value.name,
                name,
                explanation,
                ADVICE[name],
                region.own_error,
                [each.label for each in region.nodes],
                [each.label for each in region.reference_nodes],
                region.match.reference.name,
            )
            for region, (name, explanation, node) in self.causes.items()
        ]

    def layers(self) -> dict[MatchedRegion, ComparedLayer]:
        """Those that diverge come first, and then those that do most to the outputs."""

        def weight(region: MatchedRegion) -> float:
            return min(region.effect or 0, _RUINED) ** 2

        def rank(region: MatchedRegion) -> tuple[float, ...]:
            if region not in self.causes:
                return False, weight(region), region.own_error or 0
            # Of those that each explain most of the error, the earliest goes first.
            most = (_MOST_OF_THE_ERROR * min(self.error, _RUINED)) ** 2
            return True, min(weight(region), most) if region.match.layout else most

        regions = sorted(self.search.regions if self.search else (), key=rank, reverse=True)
        whole = max(sum(map(weight, regions)), min(self.error, _RUINED) ** 2, EXACT**2)
        found = {}
        for region in regions:
            cause, is_measured = self.causes.get(region), region.own_error is not None
            node = cause.node if cause else region.node
            found[region] = ComparedLayer(
                node.label,
                node.op,
                region.value.name,
                region.match.reference.name,
                region.error,
                region.own_error,
                region.allowed if is_measured else None,
                None if region.effect is None else weight(region) / whole,
                cause.name if cause else None,
            )
        return found

    def coverage(self) -> MatchedTensors | None:
        if not self.search:
            return None
        reference, other = self.search.sides.reference, self.search.other
        roots = {reference.root(match.reference) for match in self.search.matches.values()}
        theirs = sum(reference.root(value) in roots for value in reference.computed)
        return MatchedTensors(
            len(other.computed), len(self.search.regions), len(reference.computed), theirs
        )


def compared(
    reference: ComparedModel,
    other: ComparedModel,
    samples: Sequence[Tensors],
    show: Progress = lambda *_: None,
) -> Diagnosis:
    """`samples` are the reference's. The one on which the outputs differ most is looked into."""
    inputs = pair_inputs(reference.model, other.model)
    with blaming(other.model.origin):
        feeds = [feeds_for_other(inputs, sample) for sample in samples]
    show("running both models", None)
    runs = list(zip(reference.outputs(samples), other.outputs(feeds), strict=True))
    outputs = _outputs(
        reference, samples, runs, pair_outputs(reference.model, other.model, *runs[0])
    )
    worst = outputs.worst_sample
    try:
        show("matching their tensors", None)
        sides = TracedPair(TracedModel(reference, samples[worst]), TracedModel(other, feeds[worst]))
        search = _searched(sides, inputs, outputs, show)
        pairs = _paired_again(search, *runs[worst])
        if [pair[:2] for pair in pairs] != [pair[:2] for pair in outputs.pairs]:
            outputs = _outputs(reference, samples, runs, pairs)
            search = _searched(sides, inputs, outputs, show)
        show("measuring each layer's effect", None)
        search.measure_effects()
        causes = _causes(search, outputs, samples[worst])
        if causes and _is_mended_by_fusing(search, outputs):
            return Diagnosis(reference, other, outputs, search, unfused=next(iter(causes.values())))
        return Diagnosis(reference, other, outputs, search, causes=causes)
    except RunError as error:
        return Diagnosis(reference, other, outputs, unsearched=str(error))


def _searched(
    sides: TracedPair, inputs: Sequence[PairedPort], outputs: PairedOutputs, show: Progress
) -> FaultSearch:
    search = FaultSearch(sides, _borders(sides, inputs, outputs.pairs))
    # Outputs that are all but blank on these inputs may hide a fault.
    if not outputs.are_same or any(region.error > _GROSS for region in search.regions):
        show("running each layer on the reference's tensors", None)
        search.find_causes()
    return search


def _paired_again(search: FaultSearch, expected: Tensors, found: Tensors) -> list[PairedPort]:
    """Ruined outputs may resemble the wrong ones. With the faults cut off, they do not."""
    outputs = search.other.graph.outputs
    mended = {y.name: search.trace[y] for y in outputs if y in search.trace}
    models = search.sides.reference.subject.model, search.other.subject.model
    return pair_outputs(*models, expected, {**found, **mended})


def _outputs(
    reference: ComparedModel,
    samples: Sequence[Tensors],
    runs: Sequence[tuple[Tensors, Tensors]],
    pairs: list[PairedPort],
) -> PairedOutputs:
    expected, found = map(
        list, zip(*(comparable_outputs(pairs, *run) for run in runs), strict=True)
    )
    meter, each = ErrorMeter(reference.model), list(zip(samples, expected, found, strict=True))
    for sample, x, _ in each:
        meter.learn(sample, x)
    errors = {
        name: [meter.error(sample, {name: x[name]}, y) for sample, x, y in each]
        for name in expected[0]
    }
    by_sample = [largest_error(of_sample)[0] for of_sample in zip(*errors.values(), strict=True)]
    allowed = {
        n: Tolerance(saturates=t.saturates) for n, t in tolerances_of(reference.model).items()
    }
    are_same = not any(gap.is_mismatch for _, x, y in each for gap in differences(x, y, allowed))
    largest = {name: float(largest_error(of_output)[0]) for name, of_output in errors.items()}
    return PairedOutputs(pairs, expected, found, largest, by_sample.index(max(by_sample)), are_same)


def _is_mended_by_fusing(search: FaultSearch, outputs: PairedOutputs) -> bool:
    """Whether the outputs are far worse with all tensors exposed than in a real run."""
    expected, found = outputs.expected[outputs.worst_sample], outputs.found[outputs.worst_sample]
    real = relative_distance(expected, found)
    ends = set(search.other.graph.outputs)
    exposed = max((region.error for region in search.regions if region.value in ends), default=0)
    return real <= search.noise.of_outputs and exposed > max(10 * real, search.noise.of_outputs)


def _borders(
    sides: TracedPair, inputs: Sequence[PairedPort], outputs: Sequence[PairedPort]
) -> dict[Value, Counterpart]:
    reference, other, found = sides.reference.trace, sides.other.trace, dict[Value, Counterpart]()
    inputs, outputs = (
        [PairedPort(sides.reference.port(x), sides.other.port(y), layout) for x, y, layout in pairs]
        for pairs in (inputs, outputs)
    )
    for x, y, layout in outputs:
        if x in reference and y in other:
            ways = layouts(reference.shape(x), other.shape(y))
            found[y] = Counterpart(
                x, next((w for w in ways if layout and w.order == layout.order), None)
            )
    for pair in inputs:
        if pair.reference in reference and pair.other in other:
            layout = input_layout(pair, reference.shape(pair.reference))
            found[pair.other] = Counterpart(pair.reference, layout)
    return found


def _causes(
    search: FaultSearch, outputs: PairedOutputs, sample: Tensors
) -> dict[MatchedRegion, Cause]:
    least = _GROSS if outputs.are_same else 0
    if diverging := [r for r in search.regions if r.diverges and (r.own_error or 0) > least]:
        explained = {region: cause_of(search, region) for region in diverging[:_MOST_EXPLAINED]}
        text = "it gives other values from the same inputs"
        return {r: explained.get(r) or Cause("unknown", text, r.node) for r in diverging}
    if outputs.are_same:
        return {}
    _, output, _ = max(outputs.pairs, key=lambda pair: outputs.errors[pair.reference.name])
    error, output = max(outputs.errors.values()), search.other.port(output)
    last = next((region for region in search.regions if region.value is output), None)
    if last is None:  # it is text, a sequence or a map
        node, text = output.producer, f"output '{output.name}' differs"
        if node is None or error <= search.noise.of_outputs:
            return {}
        return {
            MatchedRegion(output, Counterpart(output, None), [node], [], [], error): Cause(
                "unknown", text, node
            )
        }
    is_ruined = error > search.noise.of_outputs
    spread = _own_spread(search.sides.reference.subject, sample) if is_ruined else 0
    if spread > error * _LEAST_SPREAD:
        text = f"the reference itself moves by {spread:.2g} when its inputs change in the last bit"
        return {last: Cause("sensitive", f"no layer is wrong, but {text}", last.node)}
    if error > max(10 * last.error, last.allowed) and (region := search.find_fusion(output)):
        return {region: _fusion(search, region)}
    if not is_ruined:
        return {}
    worst = max(search.regions, key=lambda region: (region.effect or 0, region.own_error or 0))
    text = f"no layer is wrong, but their rounding adds up to {error:.2g}, and this adds most"
    return {worst: Cause("rounding", text, worst.node)}


def _own_spread(reference: ComparedModel, sample: Tensors) -> float:
    """How far the reference's outputs move when its float inputs change in the last bit."""
    return relative_distance(*reference.outputs([sample, nudged(sample)]))


def _fusion(search: FaultSearch, region: MatchedRegion) -> Cause:
    engine, ops = search.other.subject.engine_of(region.node), [node.op for node in region.nodes]
    ends = f"{len(ops)} nodes, from {ops[0]} to {ops[-1]}"
    fused = ends if len(ops) > _MOST_LISTED else ", ".join(ops)
    return Cause("fusion", f"{engine} gives other values where it fuses {fused}", region.node)
