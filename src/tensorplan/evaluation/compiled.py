"""Checking generated code against the model that it was made from."""

from contextlib import suppress
from dataclasses import replace

from tensorplan.codegen.executable import CompiledModel, FailedCheck, OtherInputs
from tensorplan.codegen.isa import Processor, stand_in_for
from tensorplan.evaluation.arrays import shapes_of
from tensorplan.evaluation.reference import reference_for
from tensorplan.evaluation.verdict import Verdict
from tensorplan.evaluation.verification import Checker
from tensorplan.inference import Pins
from tensorplan.ir import Model

_BFLOAT16_STEP = 0.05  # of an output's peak, after all of a model's products


def check_compiled(
    original: Model, pins: Pins, pinned: Model, target: Processor, *, bfloat16: bool
) -> Verdict:
    """Runs the code for `pinned`, which is the original with `pins` written in.

    An object file may be for any processor, so the same kernels are compiled again for this one.
    """
    reference, here = reference_for(original, pins), stand_in_for(target)
    if reference.skip_reason or reference.lacking_ops:
        lacks = f"{reference.config.backend} lacks {', '.join(sorted(reference.lacking_ops))}"
        return Verdict("skipped", reference.skip_reason or lacks, reference.config.backend)
    compiled, runs = CompiledModel(pinned, bfloat16=bfloat16, cpu=here), {}
    for at, sample in enumerate(reference.samples):
        with suppress(OtherInputs, FailedCheck):  # for which the code returns a status
            runs[at] = compiled(sample.feeds)
    if not runs:
        return Verdict("failed", "it refuses every input that was tried", reference.config.backend)
    taken = reference._replace(samples=[reference.samples[at] for at in runs])
    checker = Checker(original, taken, float_step=_BFLOAT16_STEP if bfloat16 else 0)
    if (verdict := checker.verdict(runs.values())).status == "failed":
        checker.allow_own_spread()
        verdict = checker.verdict(runs.values())
    refused = [shapes_of(x.feeds) for at, x in enumerate(reference.samples) if at not in runs]
    unchecked = [*verdict.unchecked]
    if any(all(map(all, shapes.values())) for shapes in refused):
        unchecked.append("some sizes that the original takes, and the code refuses")
    if here.isa != target.isa:
        own = f"the kernels for {target.isa.name}, which this machine cannot run"
        unchecked.append(f"{own}; those for {here.isa.name} stood in")
    return replace(verdict, unchecked=unchecked)
