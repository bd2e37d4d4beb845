"""From a path or an address to a model, whatever its format."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

from tensorplan.errors import ModelError, UsageError, blaming, needing, no_such
from tensorplan.files import map_file
from tensorplan.formats.folders import (
    CONFIG,
    GENAI_CONFIG,
    GGUF,
    entry_in,
    genai_decoder,
    is_model_file,
    nested_exports,
)
from tensorplan.formats.location import Location, choose_one
from tensorplan.formats.mistakes import refuse_known_mistakes
from tensorplan.ir import Dialect, Model

# Each package has `read`. They are imported on first use, as some need an extra.
_PACKAGES = {
    ".onnx": "onnx",
    ".onnxtxt": "onnx",
    ".tflite": "tflite",
    ".pb": "tensorflow",
    ".pbtxt": "tensorflow",
    ".pt2": "pytorch",
}
_DIALECTS = ("onnx", "tflite", "tensorflow")  # whose packages have a `LATEST`


def load(address: str, signature: str | None = None) -> Model:
    with blaming(address):
        location = _model_file(Location.of(address))
        if signature and (location.path.name == CONFIG or location.path.suffix.lower() == GGUF):
            raise UsageError("a checkpoint has no signatures")
        if location.path.name == CONFIG:
            from tensorplan.formats.pytorch.checkpoint import read_checkpoint

            return replace(read_checkpoint(location), origin=address)
        if location.path.suffix.lower() == GGUF:
            with needing("torch", "reading a GGUF file"):
                from tensorplan.formats.pytorch.gguf_checkpoint import read_gguf

            return replace(read_gguf(location), origin=address)
        package = import_module(f"tensorplan.formats.{_package_for(location.path)}")
        model: Model = package.read(location, signature)
    model.origin, model.path, model.files = address, location.path, location.files
    model.signature = signature
    return model


def check_name(model: Model, path: Path) -> None:
    """Refuses a name under which the model could not be read again."""
    own = [suffix for suffix, package in _PACKAGES.items() if package == model.dialect.name]
    may_be_folder = not model.dialect.suffix or ".pb" in own
    if path.suffix.lower() not in own and (path.suffix.lower() in _PACKAGES or not may_be_folder):
        raise UsageError(
            f"a model keeps its format, so end the name in {' or '.join(own)}"
            + (", or name a folder" if may_be_folder else "")
        )


def dialect_named(name: str) -> Dialect:
    """The latest version of a format, for nodes that belong to no model."""
    if name not in _DIALECTS:
        raise no_such("dialect", name, _DIALECTS)
    dialect: Dialect = import_module(f"tensorplan.formats.{name}").LATEST
    return dialect


def _model_file(location: Location) -> Location:
    if location.path.is_dir():
        location = Location(_entry_in(location.path))
    if location.path.name == GENAI_CONFIG:
        return location.sibling(genai_decoder(location.path))
    return location


def _entry_in(folder: Path) -> Path:
    if name := entry_in(folder):
        return folder / name
    exports = [path for path in sorted(folder.iterdir()) if is_model_file(path.name)]
    if not exports and (nested := list(nested_exports(folder))):
        raise choose_one([path.relative_to(folder).as_posix() for path in nested])
    if exports[1:]:
        raise choose_one([path.name for path in exports])
    inside = [path.parent for path in sorted(folder.glob("*/saved_model.pb*"))] + exports
    hint = f"; did you mean '{inside[0].name}' inside it?" if inside else ""
    raise ModelError(
        "this folder is no SavedModel, as it has no saved_model.pb"
        + (hint or f", and it has no {CONFIG} or {GENAI_CONFIG} either")
    )


def _package_for(path: Path) -> str:
    package = _PACKAGES.get(path.suffix.lower())
    refuse_known_mistakes(map_file(path), is_named_pt2=package == "pytorch")
    if package is None:
        raise ModelError(
            f"cannot tell the format: the name must end in {', '.join([*_PACKAGES, GGUF])}"
        )
    return package
