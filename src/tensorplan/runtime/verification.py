"""Checking a rewritten model against the original, in the format's own runtime."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorplan.analyses.effects import Effects
from tensorplan.errors import CheckError, TensorplanError, option
from tensorplan.inference import Pins
from tensorplan.inference.assumptions import Assumptions
from tensorplan.ir import Effect, Model
from tensorplan.ops.datasets import is_pipeline
from tensorplan.rewrite import Rewritten
from tensorplan.rewrite.rule import Rounding
from tensorplan.runtime.backends import (
    Options,
    RunError,
    Session,
    Tensors,
    open_file,
    own_backend,
    written,
)
from tensorplan.runtime.comparing import Difference, Tolerance, differences
from tensorplan.runtime.elements import elements_to_check, needs_native, reaches_outside
from tensorplan.runtime.isolated import isolated
from tensorplan.runtime.samples import InputShapes, Sizes, is_modest
from tensorplan.runtime.seeding import with_fixed_draws
from tensorplan.runtime.tolerances import is_past_noise_limit, nudged, tolerances_of, with_noise

_ORDINARY_SIZES = 2
_FAINT = 1e-3  # an output below this is mostly the rounding of a sigmoid
_GAINS = (4, 16, 64)


class Sample(NamedTuple):
    feeds: Tensors
    expected: Tensors  # those outputs that do not change from run to run


class Reference(NamedTuple):
    """The original's outputs. `samples` is empty when `skip_reason` is set."""

    backend: str
    samples: Sequence[Sample] = ()
    options: Options = Options()
    random_outputs: Sequence[str] = ()
    skip_reason: str | None = None


def reference_for(
    original: Model, pins: Pins, assumptions: Assumptions, given: Tensors | None = None
) -> Reference:
    """Runs the original on the given inputs, or on seeded ones at all the sizes that it takes."""
    # As it is written, so that the engine's own rewrites hide nothing, if it runs that way.
    ways = [Reference(own_backend(original), options=Options(optimize=on)) for on in (False, True)]
    return _first_reference(original, ways, _Sampler(original, pins, assumptions, given))


def reference_for_pipeline(original: Model, rewritten: Model, pins: Pins) -> Reference:
    """Draws the original's first elements, in an engine that can run both versions."""
    is_ours_alone = needs_native(original) or needs_native(rewritten)
    backends = ["native"] if is_ours_alone else [own_backend(original), "native"]
    if stage := reaches_outside(original):
        return Reference(backends[0], skip_reason=f"{stage} would reach outside the graph")
    options = Options(optimize=False, take=elements_to_check(original))
    ways = [Reference(backend, options=options) for backend in backends]
    return _first_reference(original, ways, _Sampler(original, pins, Assumptions(), None))


class _Sampler:
    """Finds inputs that the original takes."""

    def __init__(
        self, model: Model, pins: Pins, assumptions: Assumptions, given: Tensors | None
    ) -> None:
        self._sizes, self._pinned, self._given = Sizes(model, pins, assumptions), pins.values, given
        self._tried: list[InputShapes] = []
        self._failures: list[RunError] = []

    def samples(self, session: Session) -> list[Sample]:
        if self._given is not None:
            return [Sample(self._given, session(self._given))]
        self._tried, self._failures = [], []
        samples, base = list[Sample](), None
        for dims in self._sizes.ordinary():
            samples += self._first_taken(session, [self._sizes.shapes(dims)])
            base = dims if samples and base is None else base
            if len(samples) == _ORDINARY_SIZES:
                break
        if base is None:
            raise self._failures[0]
        samples = [self._telling(session, sample) for sample in samples]
        for alternatives in self._sizes.odd(base):
            samples += self._first_taken(session, alternatives)
        return samples

    def _first_taken(self, session: Session, alternatives: Iterable[InputShapes]) -> list[Sample]:
        for shapes in alternatives:
            if shapes in self._tried or (self._tried and not is_modest(shapes)):
                continue
            self._tried.append(shapes)
            try:
                feeds = self._sizes.feeds(shapes, seed=len(self._tried) - 1)
                return [Sample(feeds, session(feeds))]
            except RunError as error:
                self._failures.append(error)
            except TensorplanError:  # a pinned value has a shape of its own
                if not self._tried[1:]:
                    raise
        return []

    def _telling(self, session: Session, sample: Sample) -> Sample:
        """A detector answers mild noise with zeros, as would a broken one. Loud noise may tell."""
        feeds = sample.feeds
        drawn = [
            name for name, x in feeds.items() if x.dtype.kind == "f" and name not in self._pinned
        ]
        for gain in _GAINS if drawn and _is_faint(sample.expected) else ():
            louder = {**feeds, **{name: np.asarray(feeds[name] * gain) for name in drawn}}
            with suppress(RunError):
                if not _is_faint(outputs := session(louder)):
                    return Sample(louder, outputs)
        return sample


def _is_faint(outputs: Tensors) -> bool:
    floats = (x for x in outputs.values() if isinstance(x, np.ndarray) and x.dtype.kind == "f")
    return any(x.size and not _FAINT < max(x.max(), -x.min()) < np.inf for x in floats)


def _first_reference(original: Model, ways: Sequence[Reference], sampler: _Sampler) -> Reference:
    for way in ways:
        try:
            with _session(original, way) as session:
                samples = sampler.samples(session)
            return _with_steady_outputs(original, way._replace(samples=samples))
        except TensorplanError as error:
            skip_reason = str(error)
    return Reference(way.backend, skip_reason=skip_reason)


@contextmanager
def _session(model: Model, way: Reference) -> Iterator[Session]:
    with written(with_fixed_draws(model)) as path:
        if is_pipeline(model.graph):
            yield open_file(model, path, way.backend, way.options)
        else:
            with isolated(model, path, way.backend, way.options) as session:
                yield session


def _outputs(model: Model, reference: Reference) -> Iterator[Tensors]:
    """For each sample in turn, in a fresh session."""
    inputs = {value.name for value in model.graph.inputs}
    with _session(model, reference) as session:
        for feeds, _ in reference.samples:
            yield session({name: x for name, x in feeds.items() if name in inputs})


def _with_steady_outputs(model: Model, reference: Reference) -> Reference:
    """State and random draws move on with every run, the failed ones too. So a model that has
    either is run again on just the samples, as the rewritten one will be."""
    effects, samples, random = Effects().of_graph(model.graph), reference.samples, list[str]()
    if effects is not Effect.NONE:
        pairs = zip(samples, _outputs(model, reference), strict=True)
        samples = [Sample(feeds, outputs) for (feeds, _), outputs in pairs]
    if Effect.RANDOM in effects:
        (repeated,) = _outputs(model, reference._replace(samples=samples[:1]))
        gaps = differences(samples[0].expected, repeated)
        random = [*dict.fromkeys(gap.output for gap in gaps if gap.is_mismatch)]
    samples = [
        Sample(feeds, expected)
        for feeds, outputs in samples
        if (expected := {name: output for name, output in outputs.items() if name not in random})
    ]
    reference = reference._replace(samples=samples, random_outputs=random)
    if not samples:
        reason = "its outputs are random" if random else "it names no output"
        return reference._replace(skip_reason=reason)
    filled = [x for _, outputs in samples for x in outputs.values() if getattr(x, "size", 1)]
    if filled and not any(map(_has_numbers, filled)):
        return reference._replace(samples=(), skip_reason="its outputs are all NaN or infinite")
    return reference


def _has_numbers(output: object) -> bool:
    is_float = isinstance(output, np.ndarray) and output.dtype.kind == "f"
    return not is_float or bool(np.isfinite(np.asarray(output)).any())


def _differences(
    model: Model, reference: Reference, tolerances: Mapping[str, Tolerance]
) -> list[Difference]:
    pairs = zip(reference.samples, _outputs(model, reference), strict=True)
    return [
        gap for sample, found in pairs for gap in differences(sample.expected, found, tolerances)
    ]


def _worst(
    model: Model, reference: Reference, tolerances: Mapping[str, Tolerance]
) -> Difference | RunError:
    try:
        found = _differences(model, reference, tolerances)
    except RunError as error:
        return error
    return max(found, key=lambda gap: gap.severity, default=Difference("", 0, 0))


def _is_wrong(found: Difference | RunError) -> bool:
    return isinstance(found, RunError) or found.is_mismatch


def _movements(
    original: Model, reference: Reference, tolerances: Mapping[str, Tolerance]
) -> list[Difference]:
    """How the original's own outputs move when nothing but rounding changes."""
    samples = [Sample(nudged(feeds), expected) for feeds, expected in reference.samples]
    for optimize in (True, False):  # the engine's rewrites may not hold at odd sizes
        options = replace(reference.options, optimize=optimize)
        with suppress(RunError):
            way = reference._replace(samples=samples, options=options)
            return _differences(original, way, tolerances)
    return []


class Verified(NamedTuple):
    result: Rewritten
    worst: Difference
    rounding: Rounding  # the most that its rules were allowed


def verified(
    original: Model,
    reference: Reference,
    result: Rewritten,
    rewrite: Callable[[Rounding, int | None], Rewritten],
) -> Verified:
    """A result that agrees with the original, or CheckError with the step to blame.

    Some models turn a change in the last bit into other outputs altogether. No tolerance can tell
    that from a wrong rule, so such a model is rewritten again by the rules that round as it does.
    `rewrite` takes the rounding to allow, and a number of steps to stop after.
    """
    tolerances = plain = tolerances_of(original)
    rounding = Rounding.OF_RUNS
    if _is_wrong(found := _worst(result.model, reference, plain)):
        movements = _movements(original, reference, plain)
        tolerances = with_noise(plain, movements)
        is_chaotic = any(map(is_past_noise_limit, movements))
        found = _worst(result.model, reference, tolerances)
        while is_chaotic and rounding and _is_wrong(found):
            result = rewrite(rounding := Rounding(rounding - 1), None)
            found = _worst(result.model, reference, plain)
    if isinstance(found, Difference) and not found.is_mismatch:
        return Verified(result, found, rounding)

    def is_broken(steps: int) -> bool:
        return _is_wrong(_worst(rewrite(rounding, steps).model, reference, tolerances))

    if first := bisect_left(range(len(result.steps)), True, key=is_broken):
        step = result.steps[first - 1]
        cure = option("skip", step.rule)
        blame = f"The first rewrite that breaks it is {step}; {cure} leaves it out."
    else:
        blame = "That is so before any rule has run, so the pins or the opset are the cause."
    fault = "does not run here" if isinstance(found, RunError) else "is not the same"
    raise CheckError(f"the optimized model {fault}, so it was not kept: {found}\n{blame}")
