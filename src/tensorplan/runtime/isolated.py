"""Sessions in a child process. Engines crash on some models, and on some odd sizes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar
from uuid import UUID, uuid4

from tensorplan import formats
from tensorplan.ir import Model, Value
from tensorplan.isolation import CrashError, in_child
from tensorplan.runtime.backends import Options, RunError, Session, Tensors, open_file
from tensorplan.runtime.stopwatch import Turns, in_turns

_T = TypeVar("_T")
_MAX_SECONDS = 600  # of one call
_open_sessions: dict[UUID, Session] = {}  # in the child


class IsolatedSession(NamedTuple):
    """The child opens it on first use, and again after a crash or `close`."""

    key: UUID
    path: Path
    signature: str | None
    inputs: list[str]
    outputs: list[str]
    backend: str
    options: Options

    @classmethod
    def of(cls, model: Model, path: Path, backend: str, options: Options) -> "IsolatedSession":
        """`path` holds the model as a file."""
        graph = model.graph
        inputs, outputs = ([v.name for v in values] for values in (graph.inputs, graph.outputs))
        signature = model.signature if graph.source else None
        return cls(uuid4(), path, signature, inputs, outputs, backend, options)

    def __call__(self, feeds: Tensors) -> Tensors:
        return self.in_child(_run, dict(feeds))

    def race(self, rival: "IsolatedSession", feeds: Tensors, seconds: float, rounds: int) -> Turns:
        """Times both, in turns. The rival is the first of each round's times."""
        return self.in_child(_race, rival, dict(feeds), seconds, rounds)

    def in_child(self, function: Callable[..., _T], *arguments: object) -> _T:
        """Calls a module's function with this session and `arguments`. A crash is a RunError."""
        try:
            return in_child(function, self, *arguments, seconds=_MAX_SECONDS)
        except CrashError as error:
            raise RunError(f"{self.backend} cannot run the model: {error}") from error

    def close(self) -> None:
        with suppress(CrashError):
            in_child(_close, self.key)


@contextmanager
def isolated(model: Model, path: Path, backend: str, options: Options) -> Iterator[IsolatedSession]:
    session = IsolatedSession.of(model, path, backend, options)
    try:
        yield session
    finally:
        session.close()


def opened_here(session: IsolatedSession) -> Session:
    """The engine's own session, for a function that runs in the child."""
    if session.key not in _open_sessions:
        model = formats.load(str(session.path), session.signature)
        run = open_file(model, session.path, session.backend, session.options)
        is_positional = model.dialect.name == "tflite"
        _open_sessions[session.key] = _by_position(run, model, session) if is_positional else run
    return _open_sessions[session.key]


def _by_position(run: Session, model: Model, session: IsolatedSession) -> Session:
    """TFLite's tensors may have no names, so a file's need not be those of the model in memory."""

    def pairs(values: Sequence[Value], names: list[str]) -> list[tuple[str, str]]:
        return [(value.name, name) for value, name in zip(values, names, strict=True)]

    inputs = pairs(model.graph.inputs, session.inputs)
    outputs = pairs(model.graph.outputs, session.outputs)

    def renaming(feeds: Tensors) -> Tensors:
        results = run({own: feeds[name] for own, name in inputs if name in feeds})
        return {name: results[own] for own, name in outputs}

    return renaming


def _run(session: IsolatedSession, feeds: Tensors) -> Tensors:
    return opened_here(session)(feeds)


def _race(
    session: IsolatedSession, rival: IsolatedSession, feeds: Tensors, seconds: float, rounds: int
) -> Turns:
    is_warm = session.key in _open_sessions and rival.key in _open_sessions
    calls = [partial(opened_here(each), feeds) for each in (rival, session)]
    return in_turns(calls, seconds, rounds, is_warm=is_warm)


def _close(key: UUID) -> None:
    _open_sessions.pop(key, None)
