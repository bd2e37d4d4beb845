"""`infer`."""

from collections.abc import Iterator, Mapping
from typing import Any

from tensorplan import inference
from tensorplan.api.arguments import GivenDims, GivenShapes, GivenValues, pins_of
from tensorplan.api.models import ModelSource, load
from tensorplan.api.result import Deferred, Transient, result
from tensorplan.api.types import TensorType, described
from tensorplan.heap import gc_paused
from tensorplan.inference import Inference
from tensorplan.inference.stored import annotated
from tensorplan.ir import Fact, Model
from tensorplan.report.notebook import as_html
from tensorplan.report.shapes import shapes_document, shapes_text, tensors_of
from tensorplan.report.terminal import table


@result
class Shapes(Mapping[str, TensorType]):
    """The type of each tensor in a model's main graph, by its name in the file."""

    _facts: Mapping[str, Fact]
    _document: Deferred[dict[str, Any]]
    _text: Deferred[str]
    _inference: Transient[Inference]

    def __getitem__(self, name: str) -> TensorType:
        return described(self._facts[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._facts)

    def __len__(self) -> int:
        return len(self._facts)

    def __repr__(self) -> str:
        return self._text()

    def _repr_html_(self) -> str:
        rows = [(name, str(fact)) for name, fact in self._facts.items()]
        return as_html(table(["Tensor", "Type"], rows, names=2))

    def to_dict(self) -> dict[str, Any]:
        """What `tensorplan shapes --json` prints."""
        return self._document()

    def annotated_model(self) -> Model:
        """A copy of the model that stores these shapes, for `save`."""
        return annotated(self._inference().model, self._inference().root.facts)


def infer(
    model: ModelSource,
    *,
    shapes: GivenShapes = None,
    dims: GivenDims = None,
    values: GivenValues = None,
    ignore_stored_shapes: bool = False,
) -> Shapes:
    """Finds every tensor's type and shape.

    `shapes` and `values` pin inputs by name, and `dims` gives symbols sizes, or formulas over
    other symbols.
    """
    loaded = load(model)
    pins = pins_of(shapes, dims, values, ignore_stored_shapes)
    with gc_paused():
        found = inference.infer(loaded, pins.resolved(loaded.graph.inputs))
        document, text = Deferred(shapes_document, found), Deferred(shapes_text, found)
        return Shapes(tensors_of(found), document, text, Transient(found))
