"""The integer kernels of microcontrollers: TFLite Micro's, and those of an Ethos-U beside it."""

from collections.abc import Iterator

from tensorplan.arena.micro.kernels import KERNELS, lack
from tensorplan.formats.tflite import LATEST
from tensorplan.ir import DType, Node
from tensorplan.placement.delegate import Delegate
from tensorplan.placement.support import Support
from tensorplan.quantization.integers.tflite import Draft, Facts, TfliteKernels, drafts


class MicroKernels(TfliteKernels):
    """An op that TFLite Micro lacks is written as several that it has, where that can be done."""

    def __init__(self) -> None:
        super().__init__(wide=DType.INT16)

    def chosen(self, node: Node, facts: Facts, dtype: DType) -> Draft | None:
        return next(filter(_runs_on_micro, drafts(node, facts, dtype)), None)

    def refusal(self, node: Node, facts: Facts, dtype: DType) -> str | None:
        if not any(drafts(node, facts, dtype)):
            return super().refusal(node, facts, dtype)
        is_written = self.chosen(node, facts, dtype)
        return None if is_written else f"TFLite Micro has no {node.op} on {dtype}"


class EthosKernels(MicroKernels):
    """What the NPU takes comes first. So a layer gets no type that would move it to the CPU."""

    def __init__(self, delegate: Delegate) -> None:
        super().__init__()
        self._support = Support(delegate, LATEST, lambda value: value.data is not None)

    def chosen(self, node: Node, facts: Facts, dtype: DType) -> Draft | None:
        return next(self._on_npu(node, facts, dtype), None) or super().chosen(node, facts, dtype)

    def refusal(self, node: Node, facts: Facts, dtype: DType) -> str | None:
        other = DType.INT8 if dtype is DType.INT16 else DType.INT16
        if not any(self._on_npu(node, facts, dtype)) and any(self._on_npu(node, facts, other)):
            return f"the NPU takes this {node.op} on {other} alone"
        return super().refusal(node, facts, dtype)

    def _on_npu(self, node: Node, facts: Facts, dtype: DType) -> Iterator[Draft]:
        """Unless TFLite Micro lacks the op on every integer, it can run these too, as a check."""
        is_checkable = node.op in KERNELS and "i8" in KERNELS[node.op].types.split()
        for draft in drafts(node, facts, dtype):
            is_taken = not any(self._support.own_refusal(new, draft.facts) for new in draft.nodes)
            if is_taken and (_runs_on_micro(draft) or not is_checkable):
                yield draft


def _runs_on_micro(draft: Draft) -> bool:
    return not any(map(lack, draft.nodes))
