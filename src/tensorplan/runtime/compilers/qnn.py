"""Qualcomm's compiler for the Hexagon NPU (HTP), through ONNX Runtime's QNN provider."""

from tensorplan.errors import no_such
from tensorplan.ir import Model
from tensorplan.runtime.compilers import Compilation
from tensorplan.runtime.compilers.plugins import Plugin, compile_with

TITLE, PACKAGE, EXTRA, FORMAT = "QNN", "onnxruntime-qnn", "qnn", "onnx"

# Each chip's number in Qnn_SocModel_t, and the version of its Hexagon.
_CHIPS = {
    "sm8450": (36, 69),
    "sm8550": (43, 73),
    "sm8650": (57, 75),
    "sm8750": (69, 79),
    "sm8850": (87, 81),
    "sc8380xp": (60, 73),
}
_DEFAULT_CHIP = "sm8650"


def plugin(chip: str | None) -> Plugin:
    if (name := (chip or _DEFAULT_CHIP).lower()) not in _CHIPS:
        raise no_such("Qualcomm chip", name, _CHIPS)
    soc_model, hexagon = _CHIPS[name]
    options = {
        "backend_type": "htp",
        "soc_model": str(soc_model),
        "htp_arch": str(hexagon),
        "offload_graph_io_quantization": "0",  # or it keeps the first and last nodes on the CPU
    }
    return Plugin(TITLE, "onnxruntime_qnn", options)


def compile(model: Model, chip: str | None) -> Compilation:
    return compile_with(plugin(chip), model)
