"""A model: its graphs, and what shared code may ask of its format."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from tensorplan.files import ModelFiles
from tensorplan.ir.encoding import OpEncoder
from tensorplan.ir.facts import Facts
from tensorplan.ir.graph import Graph, Node
from tensorplan.ir.op import Op


class Dialect(Protocol):
    """What shared code may ask of a model's format."""

    @property
    def name(self) -> str: ...

    @property
    def suffix(self) -> str:
        """How the name of a file that `write` makes should end. A folder's has no ending."""

    @property
    def uses_tf32(self) -> bool:
        """Whether its runtime, by default, multiplies float32 as TF32 on a GPU that can."""

    @property
    def encoder(self) -> OpEncoder: ...

    def bind(self, node: Node) -> Op:
        """Decodes a native node into its family's spec."""

    def probe(self, node: Node, inputs: Facts) -> Facts | None:
        """What the format's runtime makes of one node. None if it refuses, or is not asked."""

    def write(self, model: Model, path: Path) -> None:
        """Saves a model atomically, with any weights that live outside it."""


@dataclass(slots=True, eq=False, repr=False)
class Model:
    """A loaded model. Its attributes are not part of the public API."""

    graph: Graph
    dialect: Dialect
    functions: Sequence[Graph] = ()
    origin: str = "model"  # the path or address, as the user gave it
    source: object = None
    path: Path | None = None  # the local file that holds just this model, if one does
    files: ModelFiles = field(default_factory=ModelFiles)
    signature: str | None = None  # the entry point that was asked for

    def graphs(self) -> Iterable[Graph]:
        """The main graph, every subgraph, and every function, called or not."""
        return {graph: None for root in (self.graph, *self.functions) for graph in root.walk()}

    def with_graph(self, graph: Graph) -> Model:
        """The model around another main graph, without the functions that this does not call."""
        called = {(inner.namespace, inner.name) for inner in graph.walk() if inner.is_function}
        functions = [f for f in self.functions if (f.namespace, f.name) in called]
        return replace(self, graph=graph, functions=functions, path=None)

    def __repr__(self) -> str:
        return f"<{self.dialect.name} model {self.origin!r}, {len(self.graph.nodes)} nodes>"
