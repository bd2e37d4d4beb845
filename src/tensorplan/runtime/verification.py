"""Checking a rewritten model against the original, in the format's own runtime."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorplan.errors import CheckError, TensorplanError
from tensorplan.inference import Pins
from tensorplan.ir import Effect, Model
from tensorplan.rewrite import Rewritten
from tensorplan.runtime.backends import (
    Options,
    RunError,
    Session,
    Tensors,
    open_file,
    opened,
    own_backend,
    written,
)
from tensorplan.runtime.comparing import Difference, differences
from tensorplan.runtime.elements import elements_to_check, needs_native, reaches_outside
from tensorplan.runtime.samples import seeded_samples
from tensorplan.runtime.tolerances import earned_tolerance, least_tolerance, nudged

_Run: TypeAlias = tuple[Tensors, Tensors]  # inputs and outputs

_SIZES_CHECKED = 2
_FAINT = 1e-3  # an output below this is mostly the rounding of a sigmoid
_GAINS = (4, 16, 64)


class Sample(NamedTuple):
    feeds: Tensors
    expected: Tensors  # those outputs that do not change from run to run


class Reference(NamedTuple):
    """What the original gives. It has no samples if it has an excuse."""

    backend: str
    samples: Sequence[Sample] = ()
    options: Options = Options()
    random_outputs: Sequence[str] = ()
    excuse: str | None = None


def reference_for(original: Model, pins: Pins, given: Tensors | None = None) -> Reference:
    """Runs the original on the given inputs, or on the first two seeded sets that it takes."""
    # As it is written, so that the engine's own rewrites hide nothing, if it runs that way.
    ways = [(own_backend(original), Options(optimize=optimize)) for optimize in (False, True)]
    return _first_reference(original, pins, given, ways)


def reference_for_pipeline(original: Model, rewritten: Model, pins: Pins) -> Reference:
    """Draws the original's first elements, in an engine that can run both versions."""
    is_ours_alone = needs_native(original) or needs_native(rewritten)
    backends = ["native"] if is_ours_alone else [own_backend(original), "native"]
    if stage := reaches_outside(original):
        return Reference(backends[0], excuse=f"{stage} would reach outside the graph")
    options = Options(optimize=False, take=elements_to_check(original))
    return _first_reference(original, pins, None, [(backend, options) for backend in backends])


def _first_reference(
    original: Model, pins: Pins, given: Tensors | None, ways: Sequence[tuple[str, Options]]
) -> Reference:
    with written(original) as path:
        for backend, options in ways:
            try:
                session = open_file(original, path, backend, options)
                runs = (
                    _seeded_runs(original, pins, session)
                    if given is None
                    else [(given, session(given))]
                )
                return _reference(original, session, runs)._replace(
                    backend=backend, options=options
                )
            except TensorplanError as error:
                excuse = str(error)
    return Reference(backend, excuse=excuse)


def _seeded_runs(model: Model, pins: Pins, session: Session) -> list[_Run]:
    runs, failures = list[_Run](), list[RunError]()
    for feeds in seeded_samples(model, pins):
        try:
            runs.append(_telling_run(model, session, feeds, pins))
        except RunError as error:
            failures.append(error)
        if len(runs) == _SIZES_CHECKED:
            break
    if not runs:
        raise failures[0]
    return runs


def _telling_run(model: Model, session: Session, feeds: Tensors, pins: Pins) -> _Run:
    """A detector answers mild noise with zeros, as would a broken one. Louder noise may tell."""
    first = feeds, session(feeds)
    drawn = [name for name, x in feeds.items() if x.dtype.kind == "f" and name not in pins.values]
    if drawn and _is_faint(first[1]) and not _may_have(model, Effect.STATEFUL):
        for gain in _GAINS:
            louder = {**feeds, **{name: np.asarray(feeds[name] * gain) for name in drawn}}
            if not _is_faint(outputs := session(louder)):
                return louder, outputs
    return first


def _is_faint(outputs: Tensors) -> bool:
    floats = (x for x in outputs.values() if isinstance(x, np.ndarray) and x.dtype.kind == "f")
    return any(x.size and not _FAINT < np.abs(x).max() < np.inf for x in floats)


def _has_numbers(output: object) -> bool:
    is_float = isinstance(output, np.ndarray) and output.dtype.kind == "f" and output.size
    return not is_float or bool(np.isfinite(np.asarray(output)).any())


def _may_have(model: Model, effect: Effect) -> bool:
    return any(effect in node.spec.effects for graph in model.graph.walk() for node in graph.nodes)


def _reference(model: Model, session: Session, runs: Sequence[_Run]) -> Reference:
    # Further runs come last, so that a model with state meets the same inputs in the same order.
    may_be_random = _may_have(model, Effect.RANDOM)
    repeats = (differences(outputs, session(feeds)) for feeds, outputs in runs if may_be_random)
    random = [*dict.fromkeys(gap.output for gaps in repeats for gap in gaps if gap.is_mismatch)]
    samples = [
        Sample(feeds, expected)
        for feeds, outputs in runs
        if (expected := {name: output for name, output in outputs.items() if name not in random})
    ]
    if samples and not any(_has_numbers(x) for _, outputs in samples for x in outputs.values()):
        return Reference(own_backend(model), excuse="its outputs are all NaN or infinite")
    if samples:
        return Reference(own_backend(model), samples, random_outputs=random)
    excuse = "its outputs are random" if random else "it names no output"
    return Reference(own_backend(model), random_outputs=random, excuse=excuse)


def _earned_tolerance(original: Model, reference: Reference, least: float) -> float:
    samples = [Sample(nudged(feeds), expected) for feeds, expected in reference.samples]
    options = replace(reference.options, optimize=True)
    found = _worst(original, reference._replace(samples=samples, options=options), least)
    return earned_tolerance(least, [found] if isinstance(found, Difference) else [])


def _worst(model: Model, reference: Reference, tolerance: float) -> Difference | RunError:
    inputs, found = {value.name for value in model.graph.inputs}, list[Difference]()
    try:
        with opened(model, reference.backend, reference.options) as session:
            for feeds, expected in reference.samples:
                outputs = session({name: x for name, x in feeds.items() if name in inputs})
                found += differences(expected, outputs, tolerance)
    except RunError as error:
        return error
    return max(found, key=lambda gap: (gap.is_mismatch, gap.error), default=Difference("", 0, 0))


def _is_wrong(found: Difference | RunError) -> bool:
    return isinstance(found, RunError) or found.is_mismatch


def verified(
    original: Model, reference: Reference, result: Rewritten, replay: Callable[[int], Rewritten]
) -> Difference:
    """The largest difference, or CheckError with the step to blame.

    `replay` rewrites the model again, and stops after some of the steps.
    """
    tolerance = least_tolerance(original)
    if _is_wrong(found := _worst(result.model, reference, tolerance)):
        tolerance = _earned_tolerance(original, reference, tolerance)
        found = _worst(result.model, reference, tolerance)
    if isinstance(found, Difference) and not found.is_mismatch:
        return found

    def is_broken(steps: int) -> bool:
        return _is_wrong(_worst(replay(steps).model, reference, tolerance))

    if first := bisect_left(range(len(result.steps)), True, key=is_broken):
        step = result.steps[first - 1]
        blame = f"The first rewrite that breaks it is {step}; --skip {step.rule} leaves it out."
    else:
        blame = "That is so before any rule has run, so the pins or the opset are the cause."
    fault = "does not run here" if isinstance(found, RunError) else "is not the same"
    raise CheckError(f"the optimized model {fault}, so it was not kept: {found}\n{blame}")
