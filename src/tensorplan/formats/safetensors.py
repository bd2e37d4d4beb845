"""The sizes of a checkpoint's tensors, from the headers of its safetensors files."""

import json
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import prod
from typing import NamedTuple

from tensorplan.errors import ModelError, blaming
from tensorplan.formats.location import Location

WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_READERS = 8  # a large model has a hundred shards, and each takes a request or two


class StoredTensor(NamedTuple):
    name: str
    dtype: str  # as the format spells it, such as BF16
    elements: int
    bytes: int


def stored_tensors(config: Location) -> list[StoredTensor]:
    """Of the checkpoint beside a config.json. Empty unless all of its files are there."""
    names = config.neighbours()
    if not set(shards := weight_files(config, names)).issubset(names):
        return []
    with ThreadPoolExecutor(_READERS) as pool:
        return [tensor for found in pool.map(partial(_header, config), shards) for tensor in found]


def weight_files(config: Location, names: Collection[str]) -> list[str]:
    """The one file, or the shards that the index lists. `names` are those beside the config."""
    if WEIGHTS in names:
        return [WEIGHTS]
    if _INDEX not in names:
        return []
    with blaming(_INDEX), config.fetch(_INDEX).open("rb") as file:
        try:
            return sorted(set(map(str, json.load(file)["weight_map"].values())))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ModelError("this is no index of a checkpoint's shards") from error


def _header(config: Location, name: str) -> list[StoredTensor]:
    with blaming(name), config.open(name) as file:
        length = int.from_bytes(file.read(8), "little")
        if length > _MAX_HEADER_BYTES:
            raise ModelError("this is no safetensors file; it may be a Git LFS pointer")
        try:
            entries = json.loads(file.read(length))
            entries.pop("__metadata__", None)
            tensors = [
                StoredTensor(key, str(entry["dtype"]), int(prod(entry["shape"])), int(end - start))
                for key, entry in entries.items()
                for start, end in [entry["data_offsets"]]
            ]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ModelError("its header is cut off or damaged") from error
    return tensors
