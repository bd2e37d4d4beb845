"""Merging chains of kernels, as a runtime's rules say."""

from collections.abc import Sequence
from dataclasses import replace

from tensorplan.ir import Fact
from tensorplan.lowering.graph import Kernel, KernelEditor, Tensor
from tensorplan.lowering.rules import Fusion, KernelPattern


def fuse(editor: KernelEditor, fusions: Sequence[Fusion]) -> None:
    for fusion in fusions:
        for kernel in editor.of_kinds(fusion.chain[0].kinds):
            while kernel in editor.places and (chain := _matched([kernel], fusion.chain)):
                editor.merge(chain, kernel := _fused(chain, fusion))


def _matched(chain: list[Kernel], steps: Sequence[KernelPattern]) -> list[Kernel] | None:
    """`chain` taken to the end of `steps`. Its last kernel has yet to be checked."""
    last = chain[-1]
    if last.bodies or not steps[len(chain) - 1].matches(last):
        return None
    if len(chain) == len(steps):
        is_closed = all(reader in chain for kernel in chain[:-1] for reader in kernel.readers())
        return chain if is_closed else None
    if any(result.is_result or len(result.users) >= len(steps) for result in last.results):
        return None
    longer = (_matched([*chain, reader], steps) for reader in last.readers())
    return next(filter(None, longer), None)


def _fused(chain: list[Kernel], fusion: Fusion) -> Kernel:
    first, last = chain[0], chain[-1]
    core = next((kernel for kernel in chain if kernel.kind == fusion.kind), first)
    members = [core, *(kernel for kernel in chain if kernel is not core)]
    added = last if core is first else first
    is_new = fusion.kind not in ("", core.kind)
    return replace(
        core,
        kind=fusion.kind or core.kind,
        op=fusion.op or core.op,
        inputs=[t for kernel in chain for t in kernel.arguments if t.producer not in chain],
        outputs=last.outputs,
        own_operands=[first.x] if is_new else _composed(chain) or core.operands,
        origins=tuple(node for kernel in members for node in kernel.origins),
        frames=tuple(frame for kernel in members for frame in kernel.frames),
        extras={**core.extras, fusion.extra: added.y} if fusion.extra else core.extras,
    )


def _composed(chain: list[Kernel]) -> list[Tensor] | None:
    """The operands of the one transpose that two make."""
    if [kernel.kind for kernel in chain] != ["transpose"] * 2:
        return None
    first, second = (kernel.operands[1].fact.ints for kernel in chain)
    if not (first and second):
        return None
    return [chain[0].x, Tensor.constant(Fact.vector(first[axis] for axis in second))]
