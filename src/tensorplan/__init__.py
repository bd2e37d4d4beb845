"""Tune, quantize, size and check neural networks for deployment.

Names are imported on first use, so that `tensorplan --help` loads none of the heavy packages.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensorplan.api.analysis import Analysis, analyze
    from tensorplan.api.calibrating import Profile, calibrate
    from tensorplan.api.comparison import Comparison, compare
    from tensorplan.api.compiling import Compilation, compile
    from tensorplan.api.custom import register_op
    from tensorplan.api.diffs import Diff, diff
    from tensorplan.api.estimates import OpCost, estimate_op
    from tensorplan.api.extraction import Extraction, extract
    from tensorplan.api.llm import Generation, llm
    from tensorplan.api.memory import MemoryPlan, memory
    from tensorplan.api.models import load, save
    from tensorplan.api.optimization import Optimization, optimize
    from tensorplan.api.partitioning import Partition, partition
    from tensorplan.api.quantization import Quantized, quantize
    from tensorplan.api.rules import rule
    from tensorplan.api.running import Run, run
    from tensorplan.api.serving import Session
    from tensorplan.api.shapes import Shapes, infer
    from tensorplan.api.sweeps import Sweep, sweep
    from tensorplan.api.tuning import Tuning, tune
    from tensorplan.api.types import TensorType
    from tensorplan.comparison.findings import (
        ComparedLayer,
        ComparedOutput,
        Divergence,
        MatchedTensors,
    )
    from tensorplan.cost.device import Device
    from tensorplan.engines.base import Engine
    from tensorplan.engines.config import EngineConfig
    from tensorplan.errors import TensorplanError, TensorplanWarning
    from tensorplan.evaluation.scoring import Score
    from tensorplan.evaluation.verdict import Verdict
    from tensorplan.ir import Model
    from tensorplan.report.llm import GenerationCase, MeasuredGeneration
    from tensorplan.report.memory import LibraryFit, PlacedTensor
    from tensorplan.report.plan import CompiledFile
    from tensorplan.report.quantization import QuantizedLayer
    from tensorplan.report.tuned_plan import TriedCandidate, WideLayer
    from tensorplan.results import (
        Case,
        Change,
        Coverage,
        Fallback,
        Formula,
        Measured,
        NodeFigures,
        Piece,
        PlanLatency,
        Totals,
    )
    from tensorplan.rewrite import RewriteStep
    from tensorplan.targets.base import Confirmation, Port

__version__ = "0.1.0"
__all__ = [
    "Analysis",
    "Case",
    "Change",
    "ComparedLayer",
    "ComparedOutput",
    "Comparison",
    "Compilation",
    "CompiledFile",
    "Confirmation",
    "Coverage",
    "Device",
    "Diff",
    "Divergence",
    "Engine",
    "EngineConfig",
    "Extraction",
    "Fallback",
    "Formula",
    "Generation",
    "GenerationCase",
    "LibraryFit",
    "MatchedTensors",
    "Measured",
    "MeasuredGeneration",
    "MemoryPlan",
    "Model",
    "NodeFigures",
    "OpCost",
    "Optimization",
    "Partition",
    "Piece",
    "PlacedTensor",
    "PlanLatency",
    "Port",
    "Profile",
    "Quantized",
    "QuantizedLayer",
    "RewriteStep",
    "Run",
    "Score",
    "Session",
    "Shapes",
    "Sweep",
    "TensorType",
    "TensorplanError",
    "TensorplanWarning",
    "Totals",
    "TriedCandidate",
    "Tuning",
    "Verdict",
    "WideLayer",
    "analyze",
    "calibrate",
    "compare",
    "compile",
    "diff",
    "estimate_op",
    "extract",
    "infer",
    "llm",
    "load",
    "memory",
    "optimize",
    "partition",
    "quantize",
    "register_op",
    "rule",
    "run",
    "save",
    "sweep",
    "tune",
]
_MODULES = {
    "api.analysis": ("Analysis", "analyze"),
    "api.calibrating": ("Profile", "calibrate"),
    "api.quantization": ("Quantized", "quantize"),
    "report.quantization": ("QuantizedLayer",),
    "targets.base": ("Confirmation", "Port"),
    "api.custom": ("register_op",),
    "api.comparison": ("Comparison", "compare"),
    "api.diffs": ("Diff", "diff"),
    "api.estimates": ("OpCost", "estimate_op"),
    "api.extraction": ("Extraction", "extract"),
    "api.memory": ("MemoryPlan", "memory"),
    "api.llm": ("Generation", "llm"),
    "api.models": ("load", "save"),
    "api.optimization": ("Optimization", "optimize"),
    "api.partitioning": ("Partition", "partition"),
    "api.rules": ("rule",),
    "api.running": ("Run", "run"),
    "api.shapes": ("Shapes", "infer"),
    "api.sweeps": ("Sweep", "sweep"),
    "api.serving": ("Session",),
    "api.tuning": ("Tuning", "tune"),
    "report.tuned_plan": ("TriedCandidate", "WideLayer"),
    "api.types": ("TensorType",),
    "cost.device": ("Device",),
    "engines.base": ("Engine",),
    "engines.config": ("EngineConfig",),
    "evaluation.verdict": ("Verdict",),
    "errors": ("TensorplanError", "TensorplanWarning"),
    "ir": ("Model",),
    "report.memory": (
        "LibraryFit",
        "PlacedTensor",
    ),
    "report.llm": ("GenerationCase", "MeasuredGeneration"),
    "results": (
        "Case",
        "Change",
        "Coverage",
        "Fallback",
        "Formula",
        "Measured",
        "NodeFigures",
        "Piece",
        "PlanLatency",
        "Totals",
    ),
    "rewrite": ("RewriteStep",),
    "evaluation.scoring": ("Score",),
    "comparison.findings": ("MatchedTensors", "ComparedLayer", "ComparedOutput", "Divergence"),
    "api.compiling": ("Compilation", "compile"),
    "report.plan": ("CompiledFile",),
}
_PACKAGES = ("kernels", "pipeline")

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it on import


def __getattr__(name: str) -> object:
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES]
