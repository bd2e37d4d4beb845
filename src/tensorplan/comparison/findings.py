"""What a comparison finds. Each field has the name that it has in the JSON."""

from collections.abc import Sequence
from dataclasses import dataclass

ADVICE = {
    "overflow": "Keep this node and those that read it in float32, or use bfloat16.",
    "underflow": "Keep this node and those that read it in float32, or use bfloat16.",
    "nan": "Look for a division by zero, or the root or logarithm of a negative number, here.",
    "weights": "Convert again from the same checkpoint, and check how this weight is loaded.",
    "transposed": "Check the order of the axes here, as between NCHW and NHWC.",
    "shifted": "Check the padding, the offsets or the first index here.",
    "scale": "Check the scale or the constant factor here; if it was calibrated, do that again.",
    "offset": "Check the bias or the zero point here.",
    "clipping": "Widen the range: calibrate on more samples, or keep this tensor in floats.",
    "attribute": "Give the attribute the reference's value, or export with a newer opset.",
    "op": "Check how the converter translates the reference's ops here.",
    "engine": "Run this node in another engine, and report it to this engine's makers.",
    "fusion": "Turn the engine's optimizations off, and report it to the engine's makers.",
    "random": "Fix the seed or remove the node; a module must be in eval() when it is exported.",
    "rounding": "Keep the layers with the largest shares in a wider type.",
    "sensitive": "Judge the two by a metric for their task, as no distance can tell them apart.",
    "unknown": "Write out this part, and compare its nodes with the reference's.",
}


@dataclass(frozen=True)
class ComparedOutput:
    name: str  # in the other model
    reference: str
    error: float  # the largest over the samples; infinite for NaN, or for another shape


@dataclass(frozen=True)
class Divergence:
    """A node that gives other values than the reference does, from the same inputs."""

    node: str
    op: str
    tensor: str
    cause: str
    explanation: str
    advice: str
    own_error: float | None
    nodes: Sequence[str]  # all that lie between the matched tensors around it
    reference_nodes: Sequence[str]
    reference_tensor: str

    def __str__(self) -> str:
        return f"node '{self.node}' ({self.op}): {self.explanation}"


@dataclass(frozen=True)
class ComparedLayer:
    """The nodes that lead from some matched tensors to the next. None was not measured."""

    node: str
    op: str
    tensor: str
    reference_tensor: str
    error: float  # with all that it inherits
    own_error: float | None  # on the reference's inputs
    allowed: float | None  # of its own error, for rounding
    share: float | None  # of the outputs' squared error
    cause: str | None  # if it diverges


@dataclass(frozen=True)
class MatchedTensors:
    """How many of the tensors that each model computes from its inputs were matched."""

    tensors: int
    matched: int
    reference_tensors: int
    reference_matched: int
