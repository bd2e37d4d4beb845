"""`litert`: static or dynamic int8 for a CPU, with float inputs and outputs, timed here."""

from collections.abc import Sequence
from dataclasses import replace

from tensorplan.engines.base import Tensors
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.isolated import isolated
from tensorplan.inference import Pins
from tensorplan.ir import Model
from tensorplan.quantization.litert import litert_schemes
from tensorplan.quantization.schemes import Scheme
from tensorplan.targets.base import Finished, Replay, Target
from tensorplan.targets.tflite_models import float_model
from tensorplan.tuning.activations import observer


class LiteRt(Target):
    is_timed, needs_static_shapes = True, False
    usual_error = 0.05
    config = EngineConfig("litert")

    def prepared(self, model: Model, pins: Pins) -> Model:
        return float_model(model, pins, is_static=False)

    def schemes(self, model: Model, samples: Sequence[Tensors]) -> Sequence[Scheme]:
        return litert_schemes(model, observer(samples))

    def finished(self, model: Model, replay: Replay) -> Finished:
        """The search ran XNNPACK. An app that turns it off gets other kernels."""
        with isolated(model, replace(self.config, optimize=False)) as session:
            return Finished(model, [replay("LiteRT without XNNPACK", session.__call__)])
