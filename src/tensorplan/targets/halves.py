"""The targets `float16` and `bfloat16`: strongly typed ONNX for GPUs and browsers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import onnx

from tensorplan.engines.base import RunError, Tensors
from tensorplan.engines.compilers import UnavailableError, installed_version, webgpu
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.isolated import IsolatedSession, isolated
from tensorplan.engines.registry import find_engine
from tensorplan.errors import UsageError
from tensorplan.evaluation.half_precision import as_on_gpu
from tensorplan.formats.onnx.upgrading import upgraded
from tensorplan.formats.scratch import written
from tensorplan.inference import Pins
from tensorplan.ir import DType, Model
from tensorplan.isolation import in_child
from tensorplan.quantization.halves.dataflow import Dataflow
from tensorplan.quantization.halves.ranges import Probe
from tensorplan.quantization.halves.scheme import Halves
from tensorplan.quantization.schemes import Scheme
from tensorplan.targets.base import Confirmation, Finished, Replay, Target, TargetOptions
from tensorplan.tuning.variants import opset_of, variants_of

_OLDEST_OPSET = 11  # in which Clip's bounds are tensors
_OPSETS = {DType.FLOAT16: 17, DType.BFLOAT16: 22}  # LayerNormalization; Conv in bfloat16
_USUAL_ERRORS = {DType.FLOAT16: 0.01, DType.BFLOAT16: 0.05}


class HalfTarget(Target):
    """Its name is the type."""

    suffix, formats = ".onnx", ("onnx",)
    config = EngineConfig()

    def __init__(self, name: str, options: TargetOptions) -> None:
        super().__init__(name, options)
        self._half = DType(name)
        self.usual_error = _USUAL_ERRORS[self._half]

    def prepared(self, model: Model, pins: Pins) -> Model:
        """Functions are inlined, as each call has ranges of its own."""
        try:
            model = upgraded(model, max(opset_of(model), _OPSETS[self._half]), inlines=True)
        except UsageError:
            if model.functions or opset_of(model) < _OLDEST_OPSET:
                raise
        for variant in variants_of(model, pins, (), keeps_nan_guards=True):
            model = variant.make(model) or model
        return model

    def schemes(self, model: Model, samples: Sequence[Tensors]) -> Sequence[Scheme]:
        flow = Dataflow(model, self._half)
        probe = Probe(flow)
        with isolated(probe.model, replace(self.config, optimize=False)) as session:
            ranges = probe.ranges(y for feeds in samples for y in session(feeds).values())
        self._scheme = Halves(flow, ranges)
        return [self._scheme]

    def as_run(self, model: Model) -> Model:
        return as_on_gpu(model)

    def finished(self, model: Model, replay: Replay) -> Finished:
        return Finished(model)
