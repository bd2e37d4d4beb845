"""What each node does on a target, where that is not what the file says."""

from collections.abc import Sequence
from dataclasses import replace

from tensorplan.cost.counting import OpCounts, count
from tensorplan.cost.instances import NodeInstance
from tensorplan.ir import ABSENT, Op
from tensorplan.lowering import Kernel, Lowered
from tensorplan.ops.elementwise import Elementwise, Pointwise

_NOTHING = OpCounts()


def work_on_target(
    lowered: Lowered, instances: Sequence[NodeInstance]
) -> dict[NodeInstance, OpCounts]:
    """A node that is folded or elided does nothing, and a QDQ group's op works on integers."""
    work = {instance: instance.counts for instance in instances}
    idle = lowered.folded | lowered.elided
    quantized = {kernel.sites[0]: kernel for kernel, _ in lowered.groups}
    for instance in instances if idle or quantized else ():
        if instance.counts.resident:
            continue
        if instance.site in idle:
            work[instance] = _NOTHING
        elif kernel := quantized.get(instance.site):
            work[instance] = _on_integers(kernel).times(instance.runs)
    return work


def _on_integers(kernel: Kernel) -> OpCounts:
    """The counts of one run, by the rules of the QLinear ops."""
    spec: Op = kernel.spec
    if isinstance(spec, Elementwise):  # a function of one byte is looked up in a table
        is_binary = len(kernel.origins[0].inputs) == 2
        spec = replace(spec, function="quantized_binary") if is_binary else Pointwise()
    inputs, outputs = (
        [tensor.fact if tensor else ABSENT for tensor in tensors]
        for tensors in (kernel.inputs, kernel.outputs)
    )
    return count(spec, inputs, outputs)
