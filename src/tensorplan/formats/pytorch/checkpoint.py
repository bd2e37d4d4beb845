"""A folder or repository in the layout of `transformers`, read from its `config.json` alone."""

import hashlib
import json
import os
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_cache_path

from tensorplan.errors import LimitError, ModelError, TensorplanError, needing
from tensorplan.files import read_text, write_atomically
from tensorplan.formats.pytorch.layers import with_all_layers
from tensorplan.formats.pytorch.reader import read_program
from tensorplan.formats.pytorch.types import Json
from tensorplan.ir import Model
from tensorplan.isolation import in_child
from tensorplan.limits import MAX_LAYERS, TRACE_SECONDS

# These name code to download or import, or ask for weights in another form.
_IGNORED = ("auto_map", "custom_pipelines", "quantization_config", "use_kernels")
_LAYER_COUNTS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")


class Checkpoint(NamedTuple):
    """The `source` of a traced model."""

    architecture: str
    positions: int | None  # the longest context that it was made for
    is_partial: bool  # it has encoders of images or sound, which were left out
    parameters: int  # all that it has, whether a step uses them or not
    parameter_bytes: int
    quantization: Json  # as the configuration has it


def read_checkpoint(path: Path) -> Model:
    try:
        config = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"its config.json is not valid JSON: {error}") from error
    if not (isinstance(config, dict) and isinstance(config.get("model_type"), str)):
        raise ModelError("its config.json has no `model_type`, so the architecture is unknown")
    quantization = config.get("quantization_config")
    settings = _harmless(config)
    if quantization and not settings.keys() & {"dtype", "torch_dtype"}:
        settings["dtype"] = "bfloat16"  # what is not quantized is never kept in float32
    trace = _cached_trace(settings)
    model = read_program(trace["program"], trace["dims"], counts_buffers=False)
    model.graph = with_all_layers(model.graph)
    stated = quantization if isinstance(quantization, dict) else {}
    model.source = Checkpoint(**trace["checkpoint"], quantization=stated)
    return model


def _harmless(settings: Any) -> Any:
    if isinstance(settings, list):
        return list(map(_harmless, settings))
    if not isinstance(settings, dict):
        return settings
    if settings.get("__float__") in ("Infinity", "-Infinity", "NaN"):  # as transformers writes them
        return float(settings["__float__"])
    if any(isinstance(n := settings.get(key), int) and n > MAX_LAYERS for key in _LAYER_COUNTS):
        raise LimitError(f"it is past the limit of {MAX_LAYERS:,} layers")
    return {
        key: _harmless(setting)
        for key, setting in settings.items()
        if key not in _IGNORED and "_implementation" not in key
    }


def _cached_trace(settings: Json) -> Json:
    """A trace holds until the configuration, the tracer or either library changes."""
    with needing("torch", "reading a model from its config.json"):
        versions = [_version(package) for package in ("torch", "transformers")]
    key = json.dumps([settings, versions], sort_keys=True).encode()
    digest = hashlib.sha256(key + Path(__file__).with_name("tracing.py").read_bytes()).hexdigest()
    folder = os.environ.get("TENSORPLAN_CACHE") or user_cache_path("tensorplan")
    path = Path(folder).expanduser() / "traces" / f"{digest[:32]}.json"
    with suppress(OSError, ValueError):
        trace: Json = json.loads(path.read_bytes())
        return trace
    trace = in_child(_trace, settings, seconds=TRACE_SECONDS)
    with suppress(OSError, TensorplanError):  # without a cache, the next answer is only slower
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically({path: [json.dumps(trace).encode()]})
    return trace


def _version(package: str) -> str:
    try:
        return version(package)
    except ModuleNotFoundError:
        raise ModuleNotFoundError(name=package) from None


def _trace(settings: Json) -> Json:
    """Runs in a child, which keeps PyTorch out of the caller's process, and off the network."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    from tensorplan.formats.pytorch.tracing import trace

    return trace(settings)
