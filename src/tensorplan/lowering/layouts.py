"""The layout in which a runtime convolves, and the copies into and out of it.

ONNX Runtime interleaves channels in blocks (NCHWc). OpenVINO keeps them last (NHWC), as one block.
"""

from tensorplan.ir import DType, Op
from tensorplan.lowering.graph import Kernel, KernelEditor, Tensor
from tensorplan.lowering.rules import LoweringRules, any_matches
from tensorplan.ops.conv import Conv, ConvTranspose
from tensorplan.ops.movement import Concat
from tensorplan.ops.pool import Pool

_INTO_BLOCKS, _OUT_OF_BLOCKS = ("block", "ReorderInput"), ("unblock", "ReorderOutput")
_ALIGNMENT = 4  # a count of channels that is a multiple of this can be padded to whole blocks


def block_channels(editor: KernelEditor, rules: LoweringRules) -> None:
    copies: dict[Tensor, Tensor] = {}

    def copy_of(tensor: Tensor, kernel: Kernel) -> Tensor:
        """`tensor` in the other layout. The copy is charged to the first kernel that needs it."""
        if tensor not in copies:
            copy = copies[tensor] = Tensor(
                tensor.name,
                declared=tensor.declared,
                fact=tensor.fact,
                is_blocked=not tensor.is_blocked,
            )
            kind, op = _INTO_BLOCKS if copy.is_blocked else _OUT_OF_BLOCKS
            copy.producer = Kernel(kernel.name, op, "", [tensor], [copy], {}, Op(), kind=kind)
            copy.producer.origins, copy.producer.frames = kernel.origins[:1], kernel.frames[:1]
            editor.insert([copy.producer], beside=kernel, after=tensor.producer is kernel)
        return copies[tensor]

    for kernel in editor.of_kinds():
        is_blocked = (_runs_blocked if rules.block else _runs_channels_last)(kernel, rules)
        wants_blocks = is_blocked and not reads_plain_channels(kernel, rules.block)
        for tensor in dict.fromkeys(kernel.arguments):
            if tensor.is_blocked != wants_blocks and not tensor.is_constant and tensor.shape[2:]:
                editor.replace_input(kernel, tensor, copy_of(tensor, kernel))
        if is_blocked:
            kernel.y.is_blocked = True
            if kernel.y.is_result:
                copy_of(kernel.y, kernel)


def reads_plain_channels(kernel: Kernel, block: int) -> bool:
    """A convolution over less than a block of channels reads them as they are."""
    spec = kernel.spec
    return isinstance(spec, Conv) and spec.groups == 1 and kernel.x.shape[1] < block


def _runs_channels_last(kernel: Kernel, rules: LoweringRules) -> bool:
    """Convolutions ask for it, and other kernels keep it if they are given it."""
    if len(kernel.results) != 1 or not any_matches(rules.blocked, kernel):
        return False
    return isinstance(kernel.spec, Conv | ConvTranspose) or any(
        tensor.is_blocked for tensor in kernel.arguments
    )


def _runs_blocked(kernel: Kernel, rules: LoweringRules) -> bool:
    x, spec, block = kernel.x, kernel.spec, rules.block
    if len(x.shape) != 4 or x.fact.dtype is not DType.FLOAT32 or len(kernel.results) != 1:
        return False
    if not any_matches(rules.blocked, kernel):
        return False
    if isinstance(spec, Conv):
        return len(kernel.y.shape) == 4 and _suits_blocks(kernel, spec.groups or 1, block)
    if isinstance(spec, Pool):
        return x.shape[1] % block == 0 and (x.is_blocked or spec.kernel is not None)
    computed = [tensor for tensor in kernel.arguments if not tensor.is_constant]
    if isinstance(spec, Concat):
        return spec.axis == 1 and all(
            t.is_blocked and t.shape[1] % block == 0 for t in kernel.arguments
        )
    if kernel.kind == "mul" and len(computed) == 1 < len(set(kernel.arguments)):
        return x.is_blocked and all(
            t.shape[-3:] == (x.shape[1], 1, 1) for t in kernel.arguments if t is not x
        )
    if kernel.kind in ("add", "mul"):
        return all(t.is_blocked and t.shape[1] == x.shape[1] for t in kernel.arguments) and (
            kernel.kind == "add" or all(t.shape == x.shape for t in kernel.arguments)
        )
    return x.is_blocked and all(tensor is x for tensor in computed)


def _suits_blocks(kernel: Kernel, groups: int, block: int) -> bool:
    inputs, outputs = kernel.x.shape[1], kernel.y.shape[1]
    if groups == 1:
        return inputs < block or inputs % _ALIGNMENT == 0
    if groups == inputs == outputs:
        return outputs % _ALIGNMENT == 0
    return inputs % (groups * block) == 0 and outputs % (groups * block) == 0
