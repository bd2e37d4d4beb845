"""A model in its engine, which can run whole, or in parts on tensors that are given to it."""

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tensorplan.comparison.parts import RunnablePart, cut
from tensorplan.comparison.structure import Structure, stored_data
from tensorplan.comparison.traces import TensorStore
from tensorplan.editing.parts import joined
from tensorplan.engines.base import Tensors
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.pytorch import run_program
from tensorplan.engines.registry import find_engine, own_backend
from tensorplan.engines.sessions import opened
from tensorplan.errors import blaming, holding_warnings
from tensorplan.evaluation.half_precision import as_on_gpu, needs_emulation, without_bfloat16
from tensorplan.formats.pytorch.weights import WeightedProgram
from tensorplan.formats.transforms import frozen
from tensorplan.ir import Array, ArrayData, Cloner, Model, Node, Value
from tensorplan.plans.plan import StoredPlan
from tensorplan.plans.trial import opened_as_on_gpu

_SEGMENT_BYTES = 96 << 20  # of the weights and the results of one session
_UNSIZED_BYTES = _SEGMENT_BYTES // 16  # assumed for a result whose size depends on data


class LazyTensors(Mapping[Value, Array]):
    """Tensors that are made each time they are read."""

    def __init__(self, values: Collection[Value], make: Callable[[Value], Array]) -> None:
        self._values, self._make = values, make

    def __getitem__(self, value: Value) -> Array:
        if value not in self._values:
            raise KeyError(value)
        return self._make(value)

    def __contains__(self, value: object) -> bool:
        return value in self._values

    def __iter__(self) -> Iterator[Value]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def layered(*tensors: Mapping[Value, Array]) -> Mapping[Value, Array]:
    """Each tensor comes from the first of the mappings that has it."""
    return ChainMap(*tensors)  # type: ignore[arg-type]  # which only reads them


class ComparedModel(ABC):
    model: Model

    @abstractmethod
    def outputs(self, samples: Iterable[Tensors]) -> list[Tensors]:
        """Runs the model as its user would."""

    @abstractmethod
    def run(
        self, structure: Structure, wanted: Collection[Value], given: Mapping[Value, Array]
    ) -> TensorStore:
        """Computes `wanted`. Nodes read a tensor from `given` if that has it, as it must inputs."""

    @abstractmethod
    def engine_of(self, node: Node) -> str:
        """With its settings, for a report."""

    def engines(self) -> list[str]:
        return list(dict.fromkeys(map(self.engine_of, self.model.graph.nodes)))

    def float_step(self) -> float:
        """How far it may be off, if its engine computes float32 in a narrower type."""
        return 0


class ComparedPlan(ComparedModel):
    """A plan, or a lone model as a plan of one piece."""

    def __init__(self, origin: str, plan: StoredPlan, config: EngineConfig) -> None:
        if not plan.delegate and (config.backend or config.device):
            plan = replace(plan, pieces=[plan.pieces[0]._replace(delegated=True)])
        self._plan, self._asked = plan, config
        pieces = [piece.model for piece in plan.pieces]
        whole = joined(pieces, plan.outputs) if pieces[1:] else pieces[0]
        with blaming(origin):
            self.model = replace(frozen(whole), origin=origin)
        self._configs: dict[str, EngineConfig] = {}  # by tensor; known once the plan has run
        self._first = replace(config, backend=config.backend or own_backend(whole))

    def outputs(self, samples: Iterable[Tensors]) -> list[Tensors]:
        with blaming(self.model.origin), opened_as_on_gpu(self._plan, self._asked) as runner:
            configs = [replace(s.sessions[0].config, takes_turns=False) for s in runner.stages]
            for piece, config in zip(self._plan.pieces[1:], configs[1:], strict=True):
                self._configs |= {
                    value.name: config for value in piece.model.graph.values() if value.producer
                }
            self._first, found = configs[0], list[Tensors]()
            for feeds in samples:
                results = runner(without_bfloat16(feeds)).items()
                found.append({name: _own_copy(output) for name, output in results})
                runner.reset()
        return found

    def run(
        self, structure: Structure, wanted: Collection[Value], given: Mapping[Value, Array]
    ) -> TensorStore:
        trace, wanted = TensorStore(), set(wanted)
        nodes = structure.behind(wanted, lambda x: x in given or x in structure.constants)
        last_readers = {x: node for node in nodes for x in node.reads() if x not in given}
        for segment in self._segments(structure, nodes, wanted):
            inside = set(segment)
            made = [y for node in segment for y in node.outputs if y and y in structure.activations]
            kept = [y for y in made if y in wanted or last_readers.get(y, y.producer) not in inside]
            if kept:
                part = cut(structure, kept, layered(given, trace))
                results = self.run_part(part, self._config_of(segment[0]))
                for value in kept:
                    trace.add(value, results.pop(value.name))
        return trace

    def run_part(self, part: RunnablePart, config: EngineConfig) -> dict[str, Any]:
        model, feeds = part
        if needs_emulation(model, config):
            model, feeds = as_on_gpu(model), without_bfloat16(feeds)
        with blaming(self.model.origin), holding_warnings(), opened(model, config) as session:
            self.model.files.release_pages()  # which writing the part has read
            return dict(session(feeds))

    def _segments(
        self, structure: Structure, nodes: Sequence[Node], wanted: Collection[Value]
    ) -> Iterator[list[Node]]:
        """Runs of nodes that share an engine, and fit in a modest amount of memory."""
        segment, size = list[Node](), 0
        for node in nodes:
            is_full = size > _SEGMENT_BYTES and len(wanted) > 1  # one result may need its fusions
            if segment and (is_full or self._config_of(node) != self._config_of(segment[0])):
                yield segment
                segment, size = [], 0
            segment.append(node)
            results = (structure.fact(y).nbytes for y in node.outputs if y and y in wanted)
            size += sum(n if isinstance(n, int) else _UNSIZED_BYTES for n in results)
            size += sum(data.nbytes for data in map(stored_data, structure.weights(node)) if data)
        if segment:
            yield segment

    def _config_of(self, node: Node) -> EngineConfig:
        name = next((value.name for value in node.outputs if value), "")
        return self._configs.get(name, self._first)

    def engine_of(self, node: Node) -> str:
        config = self._config_of(node)
        return f"{config.backend}, unoptimized" if config.reference_kernels else str(config)

    def float_step(self) -> float:
        configs = {self._first, *self._configs.values()}
        steps = {"float16": 0.01, "tf32": 0.01, "bfloat16": 0.05}
        return max(
            max(find_engine(str(c.backend)).float_step, steps.get(c.precision or "", 0))
            for c in configs
        )


def _own_copy(output: Any) -> Any:
    """An engine's array keeps all of that engine's working memory alive."""
    return output.copy() if hasattr(output, "shape") else output


class ComparedProgram(ComparedModel):
    def __init__(self, model: Model, program: WeightedProgram) -> None:
        self._program, self.model = program, replace(Cloner().model(model), path=model.path)
        graph, returned = self.model.graph, program.output_names()
        by_name = {value.name: value for value in graph.values()}
        graph.outputs = [by_name[name] for name in dict.fromkeys(returned) if name in by_name]
        for value in graph.initializers:
            value.data = ArrayData(program.weights[getattr(value.data, "name", "")])

    def outputs(self, samples: Iterable[Tensors]) -> list[Tensors]:
        names = {value.name for value in self.model.graph.outputs}
        with blaming(self.model.origin):
            runs = ((feeds, run_program(self._program, feeds, lambda _: None)) for feeds in samples)
            return [
                {n: y for n, y in (*feeds.items(), *_only(run, names)) if n in names}
                for feeds, run in runs
            ]

    def run(
        self, structure: Structure, wanted: Collection[Value], given: Mapping[Value, Array]
    ) -> TensorStore:
        """It runs from the start, since an op may write to a tensor that another has made."""
        by_name, trace = {value.name: value for value in structure.activations}, TensorStore()
        pending = set(wanted)
        needed = structure.behind(wanted, given.__contains__)
        read = {value.name for value in structure.operands(needed)} | {v.name for v in wanted}

        def forced(name: str) -> Array | None:
            return given.get(by_name[name]) if name in read else None

        feeds = {value.name: given[value] for value in structure.inputs}
        with blaming(self.model.origin):
            for name, array in run_program(self._program, feeds, forced):
                if by_name.get(name) in pending:
                    trace.add(by_name[name], array)
                    pending.remove(by_name[name])
                if not pending:
                    break
        return trace

    def engine_of(self, node: Node) -> str:
        return "pytorch"


def _only(tensors: Iterable[tuple[str, Array]], names: Collection[str]) -> list[tuple[str, Array]]:
    return [(name, array) for name, array in tensors if name in names]
