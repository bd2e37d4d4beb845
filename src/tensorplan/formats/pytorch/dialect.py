"""PyTorch as shared code sees it. Programs are analyzed, and only exports are written."""

from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from tensorplan.errors import UsageError
from tensorplan.ir import Facts, Model, Node, Op, OpEncoder

_AS_ONNX = (
    "this needs the model as ONNX. Export it first, with either of these:\n"
    "  tensorplan optimize MODEL -o model.onnx\n"
    "  tensorplan.save(model, 'model.onnx')\n"
    "For a model that generates text:\n"
    "  python -m onnxruntime_genai.models.builder -m OWNER/REPO -o FOLDER -p int4 -e cpu"
)


def refuse() -> NoReturn:
    raise UsageError(_AS_ONNX)


@dataclass(frozen=True)
class Pytorch:
    name = "pytorch"
    uses_tf32 = False  # for matrix products, unless a program turns it on

    @property
    def suffix(self) -> str:
        refuse()

    @property
    def encoder(self) -> OpEncoder:
        refuse()

    def bind(self, node: Node) -> Op:
        """The reader binds each node, from the types that the program stores."""
        return node.spec

    def probe(self, node: Node, inputs: Facts) -> Facts | None:
        return None

    def write(self, model: Model, path: Path) -> None:
        refuse()
