"""The ONNX model that stands for a PyTorch one, wherever that came from."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tensorplan import formats
from tensorplan.errors import UsageError
from tensorplan.exporting.cache import (
    EXPORTING,
    MODEL_FILE,
    NO_PREPROCESSING_FILE,
    PREPROCESSING_FILE,
    Progress,
    cached,
    require,
)
from tensorplan.exporting.repositories import exported_repository, repository_at
from tensorplan.ir import Model
from tensorplan.preprocessing.stored import Preprocessing, read_preprocessing
from tensorplan.scratch import new_folder

_PURPOSE = "running a PyTorch model"


@dataclass
class InMemory:
    """The `source` of a model that was read from a module or a program."""

    program: Any  # a module, if there are example inputs
    example_inputs: object = None
    dynamic_shapes: object = None
    folder: Path | None = None  # of its export, once that is made


def exported(model: Model, progress: Progress) -> Model:
    """For a model that was read from PyTorch, which has the graph and no weights."""
    if isinstance(source := model.source, InMemory):
        with progress(EXPORTING):
            source.folder = folder = source.folder or _export_from_memory(source)
    elif model.path and model.path.suffix.lower() == ".pt2":
        versions = require(["torch", "onnxscript"], _PURPOSE)
        archive = model.path, model.signature
        with progress(EXPORTING):
            folder = cached("archives.export_archive", archive, [model.path], versions)
    elif location := repository_at(model.origin):
        folder = exported_repository(location, progress)
    else:
        raise UsageError("this model has no weights to export")
    return read_export(folder, model.origin)


def read_export(folder: Path, origin: str) -> Model:
    return replace(formats.load(str(folder / MODEL_FILE)), origin=origin)


def _export_from_memory(source: InMemory) -> Path:
    require(["onnxscript"], _PURPOSE)
    from tensorplan.exporting.programs import export_program, traced

    program, folder = source.program, new_folder()
    if source.example_inputs is not None:
        program = traced(program, source.example_inputs, source.dynamic_shapes)
    export_program(program, folder / MODEL_FILE)
    return folder


def exported_preprocessing(model: Model) -> Preprocessing | None:
    """The preprocessing of the repository that a model was exported from."""
    path = _beside_export(model, PREPROCESSING_FILE)
    return read_preprocessing(path) if path else None


def preprocessing_failure(model: Model) -> str | None:
    """Why the export could not store its repository's preprocessing."""
    path = _beside_export(model, NO_PREPROCESSING_FILE)
    return path.read_text(encoding="utf-8") if path else None


def _beside_export(model: Model, name: str) -> Path | None:
    if not model.path or model.path.name != MODEL_FILE:
        return None
    return path if (path := model.path.with_name(name)).is_file() else None
