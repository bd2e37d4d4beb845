"""A model exactly as its file has it, for runtimes whose memory depends on every entry."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tensorplan.errors import holding_warnings
from tensorplan.formats.tflite import offline_plan, tensors
from tensorplan.formats.tflite.constants import Unfilled
from tensorplan.formats.tflite.container import Container, Entry
from tensorplan.formats.tflite.reader import model_of
from tensorplan.formats.tflite.schema import listed
from tensorplan.formats.tflite.writer import encoded_file
from tensorplan.ir import Fact, Graph, Model, Value


class Subgraph(NamedTuple):
    graph: Graph
    tensors: list[Value]  # in the file's order, with those that nothing uses


@dataclass(frozen=True, eq=False)
class StoredFile:
    model: Model  # as it was read from its container

    @classmethod
    def of(cls, model: Model) -> "StoredFile":
        """The model's own file, or if it has none, the one that saving it would write."""
        is_whole = not getattr(cls(model)._container.root, "externalBuffers", None)
        return cls(model) if model.path and is_whole else cls.encoding(model)

    @classmethod
    def encoding(cls, model: Model, offsets: Mapping[Value, int] | None = None) -> "StoredFile":
        """Writes a model into memory, with `offsets` as its offline plan, and reads it back."""
        assert isinstance(model.source, Container)
        contents = memoryview(b"".join(encoded_file(model, offsets)))
        with holding_warnings():  # they were given when the model was first read
            read = model_of(Container.of_contents(model.source.location, contents))
        return cls(replace(read, origin=model.origin))

    @property
    def _container(self) -> Container:
        assert isinstance(self.model.source, Container)
        return self.model.source

    @property
    def contents(self) -> memoryview:
        return self._container.contents

    @property
    def size(self) -> int:
        return len(self.contents)

    @cached_property
    def subgraphs(self) -> list[Subgraph]:
        graphs = sorted(self.model.graphs(), key=lambda graph: _entry(graph).subgraph)
        return [Subgraph(graph, self._tensors(graph)) for graph in graphs]

    def _tensors(self, graph: Graph) -> list[Value]:
        source, used = _entry(graph), {_entry(value).position: value for value in graph.values()}
        return [
            used.get(index) or _unused(self._container.tensor(source.subgraph, index))
            for index in range(len(listed(source.record.tensors)))
        ]

    @cached_property
    def tensors(self) -> list[Value]:
        return [value for subgraph in self.subgraphs for value in subgraph.tensors]

    @cached_property
    def offline_offsets(self) -> dict[Value, int]:
        """Of the tensors that the file's own plan places."""
        offsets = offline_plan.decoded(self._container, len(self.tensors))
        return {value: at for value, at in zip(self.tensors, offsets, strict=False) if at >= 0}


def _entry(item: Graph | Value) -> Entry:
    assert isinstance(item.source, Entry)
    return item.source


def _unused(entry: Entry) -> Value:
    data = tensors.data_of(entry) if entry.record.isVariable else None
    return Value(entry.name, declared=tensors.stored_type(entry.record), data=data, source=entry)


def is_state(value: Value) -> bool:
    return isinstance(value.data, Unfilled) and value.data.is_state


def stored_fact(value: Value) -> Fact:
    """A tensor's type as a file gives it to an interpreter that never resizes."""
    if value.data:
        return Fact(value.data.dtype, value.data.shape)
    if value.declared and (value.declared.is_static or not isinstance(value.source, Entry)):
        return value.declared
    return tensors.stored_type(_entry(value).record)
