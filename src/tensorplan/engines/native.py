"""Our own kernels: code that is generated for a model, GatherNd, and input pipelines."""

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from tensorplan import pipeline
from tensorplan.codegen.expressions import Unsupported
from tensorplan.cost.host import usable_cores
from tensorplan.engines.base import Engine, Executable, RunError, Tensors, Traced
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.pipelines import collected, element_of
from tensorplan.engines.sessions import open_file
from tensorplan.errors import ShapeError, UsageError
from tensorplan.ir import Array, Graph, Model, Node, Value
from tensorplan.kernels.evaluation import by_kernel
from tensorplan.ops.datasets import is_pipeline
from tensorplan.ops.indexing import GatherNd
from tensorplan.ops.sources import Constant
from tensorplan.ops.views import Identity

if TYPE_CHECKING:
    from tensorplan.codegen.executable import CompiledModel
    from tensorplan.engines.handover import SplitModel


class Native(Engine):
    formats = ("onnx", "tflite", "tensorflow")
    hands_over = True
    is_reentrant = True
    fast_precisions = ("int8", "bfloat16")

    def open(self, model: Model, path: Path, config: EngineConfig) -> Executable:
        if config.device:
            raise UsageError("the native backend has no providers")
        if is_pipeline(model.graph):
            return _pipeline(model, config)
        if all(isinstance(n.spec, GatherNd | Identity | Constant) for n in model.graph.nodes):
            return _gathering(model.graph)
        return _Compiled(model, path, config)

    def version(self) -> str:
        return f"LLVM from llvmlite {metadata.version('llvmlite')}"

    def variants(self, model: Model, config: EngineConfig) -> list[EngineConfig]:
        from tensorplan.codegen.isa import processor

        return [replace(config, precision="bfloat16")] if processor().isa.bfloat16 else []

    def refusals(self, model: Model, path: Path, config: EngineConfig) -> Mapping[Node, str]:
        from tensorplan.codegen.frontend import refusals
        from tensorplan.codegen.isa import processor

        return refusals(model, processor().isa)

    def profile(
        self, model: Model, path: Path, config: EngineConfig, feeds: Tensors, runs: int
    ) -> list[Traced] | None:
        from tensorplan.engines.handover import SplitModel, traced

        code = _code(model, path, config)
        return (
            [*code.profile(feeds, runs)]
            if isinstance(code, SplitModel)
            else traced(code, feeds, runs)
        )


def _code(model: Model, path: Path, config: EngineConfig) -> "CompiledModel | SplitModel":
    from tensorplan.codegen.executable import CompiledModel
    from tensorplan.engines.handover import SplitModel

    threads, bfloat16 = config.threads or usable_cores(), config.precision == "bfloat16"
    compiled = partial(CompiledModel, threads=threads, bfloat16=bfloat16)
    with suppress(Unsupported, ShapeError):
        return compiled(model)
    return SplitModel(model, path, config.threads, compiled)


class _Compiled:
    """Inputs that the code is not for get the result, or the error, of the format's own runtime."""

    def __init__(self, model: Model, path: Path, config: EngineConfig) -> None:
        from tensorplan.codegen.executable import FailedCheck, OtherInputs
        from tensorplan.engines.handover import SplitModel

        self._code = code = _code(model, path, config)
        own = EngineConfig(threads=config.threads)
        self._own_runtime = cache(partial(open_file, model, path, own))
        self.handovers = code.handovers if isinstance(code, SplitModel) else list
        # A piece declares the shapes that were inferred, which its engine may hold odd inputs to.
        is_cut = isinstance(code, SplitModel) and len(code.piece_ns) > 1
        self._failure, self._refusal = (
            FailedCheck,
            (OtherInputs, RunError) if is_cut else OtherInputs,
        )

    def __call__(self, inputs: Tensors) -> Tensors:
        try:
            return self._code(inputs)
        except self._failure as failure:
            raise RunError(str(failure)) from failure
        except self._refusal:
            return self._own_runtime()(inputs)


def _gathering(graph: Graph) -> Executable:
    """GatherNd alone has a kernel for every type, which needs no compiling."""
    constants = {value: value.data.array() for value in graph.values() if value.data}
    steps: list[Node] = []
    for node in graph.nodes:
        if isinstance(node.spec, Constant) and node.spec.tensor:
            constants |= dict.fromkeys(filter(None, node.outputs), node.spec.tensor.array())
        else:
            steps.append(node)

    def run(inputs: Tensors) -> Tensors:
        arrays: dict[Value | None, Array] = dict(constants.items())
        arrays |= {value: inputs[value.name] for value in graph.inputs if value.name in inputs}
        for node in steps:
            arrays[node.outputs[0]] = _result(node, [arrays[value] for value in node.inputs])
        # The caller keeps the results, so none may be an input or a weight.
        return {v.name: arrays[v] if _is_gathered(v) else arrays[v].copy() for v in graph.outputs}

    return run


def _is_gathered(value: Value) -> bool:
    return value.producer is not None and isinstance(value.producer.spec, GatherNd)


def _pipeline(model: Model, config: EngineConfig) -> Executable:
    pipeline.run(model).close()  # names what it cannot run
    components = len(element_of(model))

    def run(inputs: Tensors) -> Tensors:
        with closing(pipeline.run(model, threads=config.threads)) as elements:
            return collected(elements, components, config.take)

    return run


def _result(node: Node, operands: list[Array]) -> Array:
    try:
        return by_kernel(node.spec, operands)[0] if isinstance(node.spec, GatherNd) else operands[0]
    except IndexError as error:
        raise RunError(f"{node}: {error}") from error
