"""The targets `float16` and `bfloat16`: strongly typed ONNX for GPUs and browsers."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path

import onnx

from tensorplan.engines.base import RunError, Tensors
from tensorplan.engines.compilers import UnavailableError, installed_version, webgpu
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.isolated import isolated
from tensorplan.engines.registry import find_engine
from tensorplan.errors import UsageError, no_such, option
from tensorplan.evaluation.half_precision import as_on_gpu
from tensorplan.formats.onnx.upgrading import upgraded
from tensorplan.formats.scratch import written
from tensorplan.inference import Pins
from tensorplan.ir import DType, Model, Node
from tensorplan.isolation import in_child
from tensorplan.quantization.halves.dataflow import FloatDataflow
from tensorplan.quantization.halves.ranges import RangeProbe
from tensorplan.quantization.halves.scheme import Halves
from tensorplan.quantization.schemes import Scheme
from tensorplan.targets.base import Confirmation, Finished, Replay, Target, TargetOptions
from tensorplan.tuning.variants import opset_of, variants_of

_OLDEST_OPSET = 11  # in which Clip's bounds are tensors
_OPSET = 17  # the first with LayerNormalization
_BFLOAT16_OPSET = 22  # the first in which Conv and the pools take bfloat16
_USUAL_ERRORS = {DType.FLOAT16: 0.01, DType.BFLOAT16: 0.05}
_CPU = EngineConfig("onnxruntime")
_PLAIN = replace(_CPU, optimize=False)
_WEBGPU = replace(_CPU, device="webgpu")
_WEBGPU_SECONDS = 60  # for one sample, with the compiling of its shaders
_FROM_SUMS = 20  # times the error at most, where sums are in float16; about 5 is usual
_NOT_HERE = {  # by what WebGPU's errors say
    "WebGPU ad|offers no device": "it finds no GPU on this machine",
    "shader-?f16|requires f16": "this machine's GPU lacks float16",
    "took over": f"it takes over {_WEBGPU_SECONDS} s for a sample on this machine",
}


class HalfTarget(Target):
    """Named after its type. Candidates are judged as on a GPU that sums in float32.

    WebGPU sums in float16, which has several times the error. As a chip, it does the judging.
    """

    options_taken = ("chip",)
    needs_static_shapes, tries_silence = False, True

    def __init__(self, name: str, options: TargetOptions) -> None:
        super().__init__(name, options)
        self._half = DType(name)
        self.usual_error = _USUAL_ERRORS[self._half]
        self.config = _CPU
        if options.chip is not None:
            if self._half is DType.BFLOAT16:
                raise UsageError(f"{option('chip')} does not apply to bfloat16")
            if options.chip.lower() != _WEBGPU.device:
                raise no_such("chip for float16", options.chip, [str(_WEBGPU.device)])
            installed_version(webgpu)
            self.config = _WEBGPU

    def prepared(self, model: Model, pins: Pins) -> Model:
        """Functions are inlined, as each call has ranges of its own."""
        try:
            model = upgraded(model, max(opset_of(model), _OPSET), inlines=True)
        except UsageError:
            if model.functions or opset_of(model) < _OLDEST_OPSET:
                raise
        if self._half is DType.BFLOAT16:
            with suppress(UsageError, RunError):  # ONNX Runtime lacks some ops in that opset
                with isolated(raised := upgraded(model, _BFLOAT16_OPSET), _PLAIN) as session:
                    session.opened()
                model = raised
        for variant in variants_of(model, pins, (), keeps_nan_guards=True):
            model = variant.make(model) or model
        return model

    def schemes(self, model: Model, samples: Sequence[Tensors]) -> Sequence[Scheme]:
        flow = FloatDataflow(model, self._half)
        probe = RangeProbe(flow)
        with isolated(probe.model, _PLAIN) as session:
            ranges = probe.ranges(y for feeds in samples for y in session(feeds).values())
        self._scheme = Halves(flow, ranges)
        return [self._scheme]

    def as_run(self, model: Model) -> Model:
        return model if self.config.device else as_on_gpu(model)

    def finished(self, model: Model, replay: Replay) -> Finished:
        scheme = self._scheme
        narrow, total = scheme.narrow_products(model), sum(scheme.macs.values())
        figures = (
            {"share_of_macs": sum(map(scheme.macs.__getitem__, narrow)) / total} if total else {}
        )
        runtime = f"ONNX Runtime {find_engine('onnxruntime').version()}"
        rounded = _replayed(as_on_gpu(model), _CPU, "Rounding each op", replay)
        confirmations = [
            self._checked(model),
            replace(rounded, figures={**rounded.figures, **figures}),
        ]
        if self._half is DType.FLOAT16:
            confirmations.append(_replayed(model, _CPU, runtime, replay))
            confirmations.append(self._on_webgpu(model, replay, rounded))
        else:
            lacking = "neither its CPU provider nor WebGPU computes in bfloat16"
            confirmations.append(Confirmation(runtime, "skipped", lacking))
        return Finished(model, confirmations, notes=list(self._notes(narrow)))

    def _checked(self, model: Model) -> Confirmation:
        by = f"onnx.checker {onnx.__version__}"
        if not (fault := _fault_in(model)):
            return Confirmation(by, "passed", "every type and shape agrees with its op's schema")
        if _fault_in(self._scheme.model):
            return Confirmation(by, "skipped", f"it refuses the float32 model too: {fault}")
        return Confirmation(by, "failed", fault)

    def _on_webgpu(self, model: Model, replay: Replay, rounded: Confirmation) -> Confirmation:
        try:
            by = f"WebGPU {installed_version(webgpu)}"
        except UnavailableError as error:
            return Confirmation("WebGPU", "skipped", str(error))
        narrow = _replayed(model, _WEBGPU, by, replay)
        wide = partial(_replayed, self._scheme.model, _WEBGPU, by, replay)
        return webgpu_verdict(narrow, wide, rounded.figures.get("error", 0))

    def _notes(self, narrow: set[Node]) -> Iterator[str]:
        scheme, shares = self._scheme, defaultdict[str, float](float)
        if total := sum(scheme.macs.values()):
            for layer in (layer for layer, macs in scheme.macs.items() if macs):
                reason = scheme.refusal(layer, self._half) or "it would add too much error"
                shares["" if layer in narrow else reason] += scheme.macs[layer] / total
            yield f"{_percent(shares.pop('', 0))} of the MACs on the samples are in {self._half}."
        for reason, share in sorted(shares.items(), key=lambda pair: -pair[1]):
            yield f"{_percent(share)} of the MACs stay as they were. For each such layer, {reason}."
        for reason, (first, *others) in scheme.kept_nodes().items():
            more = f" The same holds for {len(others)} more." if others else ""
            yield f"Node '{first.label}' ({first.op}) stays in float32, as {reason}.{more}"


def webgpu_verdict(
    narrow: Confirmation, wide: Callable[[], Confirmation], expected: float
) -> Confirmation:
    """From replays of the file and of the float32 model. `expected` is the error on other GPUs."""
    if narrow.status != "failed":
        return narrow
    for pattern, reason in _NOT_HERE.items():
        if re.search(pattern, narrow.finding, re.IGNORECASE):
            return Confirmation(narrow.by, "skipped", reason)
    if (other := wide()).status == "failed":
        finding = f"it fails on the float32 model too: {other.finding}"
        return Confirmation(narrow.by, "skipped", finding)
    if narrow.figures.get("error", inf) > _FROM_SUMS * max(expected, _USUAL_ERRORS[DType.FLOAT16]):
        return narrow
    advice = f"It sums in float16. To keep the error there too, set {option('chip')} to webgpu"
    return replace(narrow, status="differs", finding=f"{narrow.finding}. {advice}")


def _percent(share: float) -> str:
    """Shows 0% or 100% only for a share of exactly 0 or 1."""
    return f"{min(max(share, 0.001), 0.999) if 0 < round(share, 9) < 1 else share:.1%}"


def _replayed(model: Model, config: EngineConfig, by: str, replay: Replay) -> Confirmation:
    with isolated(model, config) as session:
        limited = session._replace(seconds=_WEBGPU_SECONDS) if config.device else session
        return replay(by, limited.__call__)


def _fault_in(model: Model) -> str | None:
    with written(model) as path:
        return in_child(_check, path)


def _check(path: Path) -> str | None:
    """Runs in the child, as the checker reads all the weights."""
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return " ".join(str(error).split())[:300]
    return None
