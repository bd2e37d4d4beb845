"""`extract`."""

import os
from collections.abc import Iterable
from itertools import product
from pathlib import Path

from tensorplan.api.arguments import GivenDims, GivenShapes, GivenValues, pins_of, several
from tensorplan.api.models import ModelSource, load_runnable, save
from tensorplan.api.result import Checked, Deferred, Result, Transient, result
from tensorplan.errors import UsageError, blaming, holding_warnings, option
from tensorplan.evaluation.verdict import TURNED_OFF, Verdict, enforced
from tensorplan.files import same_file
from tensorplan.formats import check_name
from tensorplan.formats.footprint import outside_constants
from tensorplan.formats.transforms import as_part, frozen
from tensorplan.heap import gc_paused
from tensorplan.inference import Pins
from tensorplan.inference.result import infer_for_any_size
from tensorplan.ir import Model
from tensorplan.placement.cutting import part_between
from tensorplan.placement.verification import check_part
from tensorplan.report.extraction import extraction_document, extraction_page
from tensorplan.rewrite.specializing import specialized


@result
class Extraction(Result):
    """A part of a model, as a `model` of its own, with the names of its inputs and outputs."""

    model: Model
    inputs: list[str]
    outputs: list[str]
    _checked: Checked
    _whole: Transient[Model]
    _whole_files: list[Path]

    @property
    def check(self) -> Verdict:
        """Whether the part gives the tensors that the whole model does. `save` finds that out."""
        return self._checked.verdict

    def save(self, path: str | os.PathLike[str], *, verify: bool = True) -> None:
        """Checks the part, and writes it in the whole model's format."""
        with blaming(path):
            check_name(self.model, target := Path(path).expanduser())
            _check_apart(target, self._whole_files)
        verdict = check_part(self._whole(), self.model) if verify else TURNED_OFF
        self._checked.verdict = enforced(verdict, "the part")
        save(self.model, path)


def extract(
    model: ModelSource,
    *,
    from_: str | Iterable[str] | None = None,
    to: str | Iterable[str] | None = None,
    shapes: GivenShapes = None,
    dims: GivenDims = None,
    values: GivenValues = None,
    ignore_stored_shapes: bool = False,
) -> Extraction:
    """Cuts a model at tensors: `from_` become its inputs, and `to` its outputs.

    Without `to`, the outputs are the model's own that depend on `from_`. Its own inputs stay where
    they are still needed. `shapes`, `dims` and `values` are written into the part.
    """
    starts, ends = (list(map(str, several(names or ()))) for names in (from_, to))
    if not (starts or ends):
        raise UsageError(f"name the tensors to cut at, with {option('from')} or {option('to')}")
    whole = load_runnable(model)
    files = _files_of(whole)
    pins = pins_of(shapes, dims, values, ignore_stored_shapes).resolved(whole.graph.inputs)
    with gc_paused():
        with blaming(whole.origin):
            whole = frozen(whole)  # or a SavedModel would be one call
        open_pins = Pins(ignore_stored_shapes=ignore_stored_shapes, trust_defaults=False)
        inference = infer_for_any_size(specialized(whole, pins), open_pins)
        with blaming(whole.origin):
            part = as_part(part_between(inference, starts, ends))
        with holding_warnings():  # given once already
            found = infer_for_any_size(part, open_pins)
    checked = Checked()
    return Extraction(
        Deferred(lambda: extraction_document(whole, found, checked.verdict)),
        Deferred(lambda: extraction_page(whole, found, checked.verdict)),
        part,
        inputs=[value.name for value in part.graph.inputs],
        outputs=[value.name for value in part.graph.outputs],
        _checked=checked,
        _whole=Transient(inference.model),
        _whole_files=files,
    )


def _files_of(model: Model) -> list[Path]:
    weights = (data.outside_path for data in outside_constants(model))
    return [path.absolute() for path in dict.fromkeys((model.path, *weights)) if path]


def _check_apart(target: Path, whole_files: list[Path]) -> None:
    """A part also writes its weights beside itself, or a SavedModel's files inside itself."""
    written = (target, Path(f"{target}.data"), target / "saved_model.pb")
    kept = [*whole_files, *(path / "saved_model.pb" for path in whole_files)]
    for new, old in product(written, kept):
        if same_file(new, old):
            raise UsageError("the part would replace the whole model; give it another name")
