"""Sessions in a child process. The check feeds engines odd sizes, and some crash on those."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from uuid import uuid4

from tensorplan import formats
from tensorplan.ir import Model
from tensorplan.isolation import CrashError, in_child
from tensorplan.runtime.backends import Options, RunError, Session, Tensors, open_file

_MAX_SECONDS = 600  # of one run


@contextmanager
def isolated(model: Model, path: Path, backend: str, options: Options) -> Iterator[Session]:
    """A fresh session for the model that is saved at `path`. A crash is a RunError."""
    key = uuid4(), path, model.signature if model.graph.source else None, backend, options
    inputs = [value.name for value in model.graph.inputs]
    outputs = [value.name for value in model.graph.outputs]

    def run(feeds: Tensors) -> Tensors:
        try:
            return in_child(_run, key, inputs, outputs, dict(feeds), seconds=_MAX_SECONDS)
        except CrashError as error:
            raise RunError(f"{backend} cannot run the model: {error}") from error

    try:
        yield run
    finally:
        with suppress(CrashError):
            in_child(_close)


_Key = tuple[object, Path, str | None, str, Options]


@lru_cache(maxsize=1)
def _opened(key: _Key) -> tuple[Model, Session]:
    _, path, signature, backend, options = key
    model = formats.load(str(path), signature)
    return model, open_file(model, path, backend, options)


def _run(key: _Key, inputs: list[str], outputs: list[str], feeds: Tensors) -> Tensors:
    """TFLite's tensors may have no names, so there they are matched by their positions."""
    model, session = _opened(key)
    if model.dialect.name != "tflite":
        return session(feeds)
    given = zip(model.graph.inputs, inputs, strict=True)
    results = session({value.name: feeds[name] for value, name in given if name in feeds})
    return {name: results[v.name] for v, name in zip(model.graph.outputs, outputs, strict=True)}


def _close() -> None:
    _opened.cache_clear()
