"""ONNX as shared code sees it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from onnx.defs import ONNX_ML_DOMAIN, onnx_ml_opset_version, onnx_opset_version

from tensorplan.formats.binding import Native
from tensorplan.formats.onnx.bindings import BY_DOMAIN
from tensorplan.formats.onnx.encoder import OnnxEncoder
from tensorplan.formats.onnx.long_tail import bind_by_schema
from tensorplan.formats.onnx.probing import probed
from tensorplan.formats.onnx.writer import write
from tensorplan.ir import Facts, Model, Node, Op, OpEncoder
from tensorplan.ops.custom import Opaque

_OLDEST_BOUND_OPSET = 7  # before it, ops broadcast by other rules, which onnx's inference knows


@dataclass(frozen=True)
class Onnx:
    opsets: Mapping[str, int]
    name = "onnx"
    suffix = ".onnx"
    uses_tf32 = True  # `use_tf32`, of ONNX Runtime's CUDA provider

    @property
    def encoder(self) -> OpEncoder:
        return OnnxEncoder(self.opsets)

    def bind(self, node: Node) -> Op:
        native = Native(node, self.opsets.get(node.domain, 1))
        is_legacy = native.version < _OLDEST_BOUND_OPSET and (
            native.has("broadcast") or native.has("consumed_inputs")
        )
        bindings = None if is_legacy else BY_DOMAIN.get(node.domain)
        spec = bindings.bind(native) if bindings else None
        if (
            spec and node.domain
        ):  # other domains fuse and quantize in ways that no family spells out
            return spec.as_stand_in()
        return spec or bind_by_schema(native) or Opaque.of(node)

    def probe(self, node: Node, inputs: Facts) -> Facts | None:
        return probed(node, inputs, self.opsets)

    def write(self, model: Model, path: Path) -> None:
        write(model, path)


LATEST = Onnx({"": onnx_opset_version(), ONNX_ML_DOMAIN: onnx_ml_opset_version()})
