"""From a path or an address to a model, whatever its format."""

from importlib import import_module
from pathlib import Path

from tensorplan.errors import ModelError, UsageError, blaming, no_such
from tensorplan.files import map_file
from tensorplan.formats.location import Location
from tensorplan.formats.mistakes import refuse_known_mistakes
from tensorplan.ir import Dialect, Model

# Each package has `read` and `LATEST`. They are imported on first use, as some need an extra.
_PACKAGES = {
    ".onnx": "onnx",
    ".onnxtxt": "onnx",
    ".tflite": "tflite",
    ".pb": "tensorflow",
    ".pbtxt": "tensorflow",
}
_SAVED_MODELS = ("saved_model.pb", "saved_model.pbtxt")


def load(address: str, signature: str | None = None) -> Model:
    with blaming(address):
        location = Location.of(address)
        if location.path.is_dir():
            location = Location(_saved_model_in(location.path))
        package = import_module(f"tensorplan.formats.{_package_for(location.path)}")
        model: Model = package.read(location, signature)
    model.origin, model.path, model.files = address, location.path, location.files
    model.signature = signature
    return model


def check_name(model: Model, path: Path) -> None:
    """Refuses a name under which the model could not be read again."""
    own = [suffix for suffix, package in _PACKAGES.items() if package == model.dialect.name]
    may_be_folder = ".pb" in own
    if path.suffix.lower() not in own and (path.suffix.lower() in _PACKAGES or not may_be_folder):
        raise UsageError(
            f"a model keeps its format, so end the name in {' or '.join(own)}"
            + (", or name a folder" if may_be_folder else "")
        )


def dialect_named(name: str) -> Dialect:
    """The latest version of a format, for nodes that belong to no model."""
    if name not in _PACKAGES.values():
        raise no_such("dialect", name, dict.fromkeys(_PACKAGES.values()))
    dialect: Dialect = import_module(f"tensorplan.formats.{name}").LATEST
    return dialect


def _saved_model_in(folder: Path) -> Path:
    for name in _SAVED_MODELS:
        if (folder / name).is_file():
            return folder / name
    if (folder / "plan.json").is_file():
        raise ModelError("this folder is a plan, which only `run` takes")
    inside = [path.parent for name in _SAVED_MODELS for path in sorted(folder.glob(f"*/{name}"))]
    inside += sorted(path for path in folder.iterdir() if path.suffix.lower() in _PACKAGES)
    hint = f"; did you mean '{inside[0].name}' inside it?" if inside else ""
    raise ModelError(f"this folder is no SavedModel, as it has no saved_model.pb{hint}")


def _package_for(path: Path) -> str:
    refuse_known_mistakes(map_file(path))
    if path.suffix.lower() not in _PACKAGES:
        raise ModelError(f"cannot tell the format: the name must end in {', '.join(_PACKAGES)}")
    return _PACKAGES[path.suffix.lower()]
