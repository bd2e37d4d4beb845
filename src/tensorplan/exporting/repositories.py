"""A folder or repository in the layout of transformers: which files it needs, and its export."""

from pathlib import Path, PurePosixPath

from tensorplan.errors import ModelError, UsageError, blaming
from tensorplan.exporting.cache import EXPORTING, PREPROCESSING_FILE, Progress, cached, require
from tensorplan.exporting.sentence_modules import read_modules
from tensorplan.formats.folders import CONFIG, entry_in
from tensorplan.formats.location import Location
from tensorplan.formats.safetensors import WEIGHTS, weight_files
from tensorplan.preprocessing.stored import Preprocessing, read_preprocessing
from tensorplan.records import Record

_SETTINGS = (".json", ".txt", ".model", ".spm")  # of the model, its tokenizer and its processor
_GENERATORS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")


def repository_at(address: str) -> Location | None:
    """The place of its config.json, if the address stands for a PyTorch checkpoint."""
    location = Location.of(address)
    if location.path.is_dir():
        return Location(location.path / CONFIG) if entry_in(location.path) == CONFIG else None
    return location if location.path.name == CONFIG else None


def exported_repository(location: Location, progress: Progress) -> Path:
    """The folder of its export. Weights are fetched only once all else is in order."""
    versions = require(["torch", "transformers", "onnxscript"], "running a PyTorch model")
    names = location.neighbours()
    with blaming(CONFIG):
        _check_config(Record.of_json(location.path), is_embedder="modules.json" in names)
    files = _settings(location, names)
    weights = weight_files(location, names)
    if not weights or not all(name.endswith(".safetensors") for name in weights):
        raise ModelError(
            f"it has no {WEIGHTS}, and other weights are pickles, which can run code. "
            "If you trust them, load the model with transformers and call save_pretrained"
        )
    for kind, path in read_modules(location.path.parent):
        if kind == "Dense":
            weights.append(str(PurePosixPath(path, WEIGHTS)))
    files += map(location.fetch, weights)
    with progress(EXPORTING):
        return cached("models.export_repository", location.path.parent, files, versions)


def preprocessing_at(address: str) -> Preprocessing:
    """That of a repository or a folder, whose model is not needed."""
    versions = require(["transformers"], "reading a repository's processor")
    location = Location.of(f"{address.rstrip('/')}/{CONFIG}" if "://" in address else address)
    if not location.path.is_file():
        location = Location(location.path / CONFIG)
    files = _settings(location, location.neighbours())
    folder = cached("processors.export_processor", location.path.parent, files, versions)
    return read_preprocessing(folder / PREPROCESSING_FILE)


def _settings(location: Location, names: list[str]) -> list[Path]:
    files = [location.fetch(name) for name in names if name.endswith(_SETTINGS)]
    for kind, path in read_modules(location.path.parent):
        if kind in ("Pooling", "Dense"):
            files.append(location.fetch(str(PurePosixPath(path, CONFIG))))
    return files


def _check_config(config: Record, *, is_embedder: bool) -> None:
    if "quantization_config" in config:
        raise UsageError("this checkpoint is quantized; name the one that it was made from")
    if "model_type" not in config:
        raise UsageError(
            "it has no `model_type`, so this is no model of transformers. Load it in Python, and "
            "pass tensorplan.load(module, example_inputs=(x,))"
        )
    architecture = next(iter(config.items("architectures", str)), "")
    if architecture.endswith(_GENERATORS) and not is_embedder:
        raise UsageError(
            f"{architecture} generates text, which needs a runtime with a cache. `llm` sizes such "
            "a model. To export it:\n"
            "  python -m onnxruntime_genai.models.builder -m OWNER/REPO -o FOLDER -p int4 -e cpu"
        )
