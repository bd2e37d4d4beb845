"""QDQ groups: an op between DequantizeLinear and QuantizeLinear runs as one op on integers.

A format that keeps scales on its tensors has integer ops of its own, so its conversions do run.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tensorplan.lowering.graph import Group, Kernel, KernelEditor, Tensor
from tensorplan.ops.conv import Conv, ConvTranspose
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.movement import Transpose

_CLAMPS = ("relu", "relu6", "clip")  # free, since quantizing clamps to its range anyway
CONVERSIONS = ("quantize", "dequantize")
_BIAS = 2  # among a product's operands


def stored_form(kernel: Kernel) -> Sequence[Tensor]:
    """For a kernel that is folded: the integers behind its result, with their scale and so on."""
    if kernel.kind == "dequantize":
        return () if kernel.x.quantization else kernel.arguments
    if kernel.spec.is_view or isinstance(kernel.spec, Transpose):
        for integers, *parameters in filter(None, [kernel.operands[0].stored]):
            moved = kernel.y.fact.typed(integers.fact.dtype)
            return replace(integers, declared=moved, fact=moved), *parameters
    return ()


def absorb_conversions(
    editor: KernelEditor, is_wanted: Callable[[Kernel], bool]
) -> Iterator[Group]:
    """Replaces each group whose op `is_wanted`. A dequantizer goes once nothing else reads it."""
    readers = [user for source in editor.of_kinds(["dequantize"]) for user in source.readers()]
    makers = [sink.x.producer for sink in editor.of_kinds(["quantize"]) if sink.x.producer]
    for kernel in editor.in_order({*readers, *makers}):
        assert isinstance(kernel, Kernel)
        if kernel not in editor.places or kernel.kind in CONVERSIONS or kernel.bodies:
            continue
        inputs, after = _integer_inputs(kernel), [_quantizers(y) for y in kernel.results]
        # A matrix product may also give real numbers, as ONNX Runtime's QGemm does.
        has_ends = inputs and after and (all(after) or isinstance(kernel.spec, MatMul))
        if has_ends and is_wanted(kernel):
            sources = list(dict.fromkeys(t.producer for t in inputs if t.producer))
            chain = [kernel, *(follower for followers in after for follower in followers)]
            merged = _on_integers(kernel, inputs, after)
            editor.merge(chain[::-1], merged)  # where the op stood, before any result's reader
            for source in sources:
                if not (source.y.users or source.y.is_result):
                    editor.erase(source)
            yield Group(merged, [source.origins[0] for source in sources])


def _integer_inputs(kernel: Kernel) -> dict[Tensor, Sequence[Tensor]]:
    """The quantized form of each operand that carries data. It is empty if one has no such form."""
    is_product = isinstance(kernel.spec, Conv | ConvTranspose | MatMul)
    found: dict[Tensor, Sequence[Tensor]] = {}
    for index, tensor in list(enumerate(kernel.operands))[kernel.spec.data]:
        source = tensor.producer
        if source and source.kind == "dequantize" and not source.x.quantization:
            found[tensor] = source.arguments
        elif tensor.stored:
            found[tensor] = tensor.stored
        elif tensor.fact.dtype.is_float and not (
            is_product and index >= _BIAS and tensor.is_constant
        ):
            return {}
    return found


def _quantizers(result: Tensor, *, may_clamp: bool = True) -> list[Kernel]:
    """The only reader if it quantizes, or a clamp and then such a reader."""
    if result.is_result or len(result.users) != 1:
        return []
    (reader,) = result.users
    if may_clamp and reader.kind in _CLAMPS and reader.x is result:
        is_fixed = all(t.is_constant for t in reader.arguments if t is not result)
        rest = _quantizers(reader.y, may_clamp=False) if is_fixed else []
        return rest and [reader, *rest]
    is_fixed = all(tensor.is_constant for tensor in reader.arguments[1:])
    return [reader] if reader.kind == "quantize" and is_fixed else []


def _on_integers(
    kernel: Kernel, inputs: dict[Tensor, Sequence[Tensor]], after: list[list[Kernel]]
) -> Kernel:
    """The op's inputs keep their places, and the scales and zero points follow them."""

    def integers(tensor: Tensor) -> Tensor:
        return inputs[tensor][0] if tensor in inputs else tensor

    followers = [follower for chain in after for follower in chain]
    parameters = [t for form in inputs.values() for t in form[1:]]
    parameters += [t for follower in followers for t in follower.arguments[1:]]
    ends = {y: chain[-1].y if chain else y for y, chain in zip(kernel.results, after, strict=True)}
    count = len(kernel.inputs)
    wiring = kernel.spec.wiring or range(count)
    return replace(
        kernel,
        spec=replace(
            kernel.spec,
            wiring=tuple(None if isinstance(at, int) and at >= count else at for at in wiring),
        ),
        inputs=[*(tensor and integers(tensor) for tensor in kernel.inputs), *parameters],
        outputs=[tensor and ends[tensor] for tensor in kernel.outputs],
        own_operands=[integers(tensor) for tensor in kernel.operands],
        origins=kernel.origins + tuple(node for k in followers for node in k.origins),
        frames=kernel.frames + tuple(frame for k in followers for frame in k.frames),
    )
