"""How much room a model takes on disk, with the files that belong to it."""

from collections.abc import Iterator
from contextlib import suppress

from tensorplan.formats.folders import SAVED_MODELS
from tensorplan.ir import Data, Model


def outside_constants(model: Model) -> Iterator[Data]:
    """Those whose elements are in other files than the model's own."""
    constants = (value.data for graph in model.graph.walk() for value in graph.values())
    return (data for data in constants if data and data.outside_path)


def has_linked_weights(model: Model) -> bool:
    """Engines refuse weights behind a link that leaves the folder, as in a Hugging Face cache."""
    return any(d.outside_path and d.outside_path.is_symlink() for d in outside_constants(model))


def bytes_on_disk(model: Model) -> int | None:
    """None for a model that came from no file, or whose files have gone since."""
    if model.path is None:
        return None
    own = model.path.parent.rglob("*") if model.path.name in SAVED_MODELS else [model.path]
    files = {*own, *filter(None, {data.outside_path for data in outside_constants(model)})}
    with suppress(OSError):
        return sum(file.stat().st_size for file in files if not file.is_dir())
    return None


def require_weights(model: Model) -> None:
    """Downloads the files that hold the weights, or says why they cannot be had."""
    if model.dialect.name == "pytorch":
        from tensorplan.formats.pytorch.dialect import refuse

        refuse()
    for data in outside_constants(model):
        if not data.is_at_hand:
            data.array()
