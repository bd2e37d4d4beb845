"""Which file of a folder or a repository stands for its model."""

import re
from collections.abc import Collection, Iterator
from os import PathLike
from pathlib import Path

from tensorplan.errors import blaming
from tensorplan.records import Record

CONFIG, GENAI_CONFIG = "config.json", "genai_config.json"
GGUF, PLAN_FILE = ".gguf", "plan.json"
# Projectors, importance matrices, and shards after the first.
_AUXILIARY_GGUF = re.compile(r"mmproj|(^|\.)imatrix[^-]*\.gguf$|-(?!00001)\d{5}-of-\d{5}\.gguf$")
_MODEL_FILE = re.compile(r"[^.].*\.(onnx|onnxtxt|tflite|pb|pbtxt|pt2|gguf)", re.IGNORECASE)
SAVED_MODELS = ("saved_model.pb", "saved_model.pbtxt")
_OPTIMUM = ("decoder_model_merged.onnx", "decoder_with_past_model.onnx", "model.onnx")
_CHECKPOINTS = (".safetensors", ".bin", ".pt", ".pth")


def is_model_file(name: str) -> bool:
    """By its ending. Hidden files, which macOS leaves beside others, are none."""
    return bool(_MODEL_FILE.fullmatch(name))


def entry_of(names: Collection[str], *, has_exports: bool) -> str | None:
    """Picks the file that stands for a folder. `has_exports`: it holds model files.

    A `config.json` beside an export describes that export, unless PyTorch's weights are there too.
    """
    if found := next((name for name in (*SAVED_MODELS, GENAI_CONFIG) if name in names), None):
        return found
    has_weights = any(name.endswith(_CHECKPOINTS) for name in names)
    if CONFIG in names and (has_weights or not has_exports):
        return CONFIG
    if CONFIG in names and (found := next((name for name in _OPTIMUM if name in names), None)):
        return found
    models = [name for name in names if is_model_file(name) and not _AUXILIARY_GGUF.search(name)]
    return models[0] if len(models) == 1 and models[0].lower().endswith(GGUF) else None


def entry_in(folder: Path) -> str | None:
    """`entry_of` for a local folder. As on the Hub, exports may lie in a subfolder like `onnx`."""
    names = [path.name for path in folder.iterdir()]
    return entry_of(
        names, has_exports=any(map(is_model_file, names)) or any(nested_exports(folder))
    )


def nested_exports(folder: Path) -> Iterator[Path]:
    """The models one level down, in a folder that has a config.json."""
    if (folder / CONFIG).exists():
        yield from (path for path in sorted(folder.glob("*/*")) if is_model_file(path.name))


def plan_file_at(address: str | PathLike[str]) -> Path | None:
    """Where the plan is, if the address names a plan's folder or its file, and not a model."""
    path = Path(address).expanduser()
    if (path / PLAN_FILE).exists() or any(path.glob("piece-*")):
        return path / PLAN_FILE
    is_of_repository = path.name.endswith((CONFIG, "tokenizer.json"))
    return path if path.suffix.lower() == ".json" and not is_of_repository else None


def genai_decoder(path: Path) -> str:
    """The name of the file that a `genai_config.json` gives as its decoder."""
    with blaming(path.name):
        return Record.of_json(path).table("model").table("decoder").get("filename", str)
