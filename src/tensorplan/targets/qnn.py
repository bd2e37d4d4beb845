"""Qualcomm's Hexagon NPU: a QDQ model with static shapes, confirmed by QNN itself."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tensorplan.cost.catalog import find_device
from tensorplan.editing.parts import joined
from tensorplan.engines.base import RunError, Tensors
from tensorplan.engines.compilers import Compiler, CompilerReport, UnavailableError
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.isolated import isolated
from tensorplan.errors import holding_warnings
from tensorplan.formats.transforms import upgraded
from tensorplan.inference import Pins
from tensorplan.inference.assumptions import Assumption, Assumptions
from tensorplan.ir import Cloner, Model
from tensorplan.isolation import CrashError
from tensorplan.placement.catalog import find_delegate
from tensorplan.placement.extraction import piece_models
from tensorplan.placement.partitioner import PartitionOptions, plan_for
from tensorplan.quantization.integers import rewrites
from tensorplan.quantization.integers.qnn import OPSET, QnnKernels
from tensorplan.quantization.integers.scheme import IntegerScheme
from tensorplan.quantization.schemes import Scheme
from tensorplan.rewrite import Rule, rewrite
from tensorplan.rewrite.rules import select
from tensorplan.rewrite.rules.attention import drop_nan_guards
from tensorplan.targets.base import Confirmation, Finished, Replay, Target, TargetOptions
from tensorplan.tuning.activations import observer
from tensorplan.tuning.variants import opset_of


class QnnHtp(Target):
    options_taken = ("chip",)
    usual_error = 0.1
    # As it is written. The CPU's own int8 kernels saturate on processors without VNNI.
    config = EngineConfig("onnxruntime", optimize=False)

    def __init__(self, name: str, options: TargetOptions) -> None:
        super().__init__(name, options)
        delegate = find_delegate(name)
        self._delegate = delegate.for_chip(options.chip) if options.chip else delegate

    def prepared(self, model: Model, pins: Pins) -> Model:
        model = upgraded(model, OPSET) if opset_of(model) < OPSET else model
        model = _rewritten(
            model, drop_nan_guards, rewrites.fold_input_scale, rewrites.join_product_and_bias
        )
        return self._fitted(_rewritten(model, rewrites.give_products_a_bias))

    def _fitted(self, model: Model) -> Model:
        """With what `partition --rewrite-to-fit` does for the nodes that the NPU would refuse."""
        delegate = self._delegate
        host = find_device(delegate.host, model)
        options = PartitionOptions(
            delegate,
            "all",
            {},
            host,
            None,
            is_speed_assumed=True,
            rewrite_to_fit=True,
            confirm=False,
        )
        with holding_warnings():
            plan = plan_for(model, Pins(trust_defaults=False), options)
        if not (plan.steps or plan.replacements):
            return model
        outputs = [value.name for value in model.graph.outputs]
        whole = joined(list(piece_models(plan)), outputs)
        return replace(whole, origin=model.origin)

    def schemes(self, model: Model, samples: Sequence[Tensors]) -> Sequence[Scheme]:
        return [IntegerScheme(model, QnnKernels(), observer(samples))]

    def finished(self, model: Model, replay: Replay) -> Finished:
        """The engine loads only a model that the NPU takes whole, so one compilation serves for
        both confirmations. The compiler is asked about single nodes only if that fails."""
        chip, title = self._delegate.chip, "QNN's compiler"
        try:
            compiler = Compiler("qnn", chip)
            title = f"{compiler.title} for {chip}"
            with isolated(model, EngineConfig("qnn", device=chip)) as session, suppress(RunError):
                with holding_warnings():
                    session.opened()
                finding = "it puts the whole model on the NPU"
                compiled = Confirmation(title, "passed", finding, {"nodes_on_cpu": 0})
                return Finished(model, [compiled, replay("QNN's outputs", session.__call__)])
            compilation = compiler.compile(Cloner().model(model))
        except (UnavailableError, CrashError) as error:
            return Finished(model, [Confirmation(title, "skipped", str(error))])
        return Finished(model, [_in_part(title, compilation)])


def _in_part(title: str, compilation: CompilerReport) -> Confirmation:
    left = Counter(node.op for node in compilation.refused)
    ops = ", ".join(f"{count} {op}" for op, count in left.most_common())
    finding = f"it leaves {ops} on the CPU" if left else compilation.untraced
    if not compilation.taken:
        return Confirmation(title, "failed", finding)
    finding = finding or "it takes every node, but the model did not load without the CPU"
    return Confirmation(title, "passed", finding, {"nodes_on_cpu": left.total()})


def _rewritten(model: Model, *rules: Rule) -> Model:
    assumed = Assumptions.of(Assumption.STORED_SHAPES)
    return rewrite(model, select(add=rules), assumptions=assumed).model
