"""A model that is open in an engine, for any number of threads and across a fork."""

import ctypes
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from queue import Empty, LifoQueue
from threading import Lock, Thread
from typing import cast
from weakref import WeakSet

from tensorplan.cpus import usable_cpus
from tensorplan.engines.base import Executable, Handover, RunError, Tensors, engine_errors
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.isolated import IsolatedSession
from tensorplan.engines.registry import resolved
from tensorplan.errors import TensorplanError, holding_warnings
from tensorplan.files import FileStamp
from tensorplan.formats.scratch import written
from tensorplan.ir import Effect, Model, Node
from tensorplan.ops.custom import Opaque

_DEFAULTS = EngineConfig()
_MOST_COPIES = 8  # of one model, or as many as there are CPUs
_PATIENCE_S = 0.02  # a caller that has waited this long gets a copy even if no CPU is idle
_first_users: dict[str | None, int] = {}  # the process that first used each engine
_open_sessions: "WeakSet[EngineSession]" = WeakSet()


class EngineSession:
    """Runs a model. Calls from several threads run side by side, unless the model has state.

    Few engines let two threads into one loaded model. For the others, more copies are loaded when
    callers have to wait, so the file must last as long as the session.
    """

    def __init__(self, model: Model, path: Path, config: EngineConfig) -> None:
        self.engine, self.config = resolved(model, config)
        self._model, self._path, self._stamp = model, path, FileStamp.of(path)
        self._forget_copies()
        self._add_copy()
        _open_sessions.add(self)

    def __call__(self, inputs: Tensors) -> Tensors:
        try:
            if self._shared:
                return self._shared(inputs)
            idle, copy = self._idle, self._idle_copy()
            try:
                return copy(inputs)
            finally:
                idle.put(copy)
        except Exception:  # entering `engine_errors` on every call would cost a microsecond
            with engine_errors(self.config.backend, "run"):
                raise

    def handovers(self) -> list[Handover]:
        """The pieces that the engine leaves to another. An executable with some has this method."""
        ask = getattr(next(iter(self._copies), None), "handovers", list)
        return list(ask())

    def reset(self) -> None:
        """Puts a model's variables back as the file has them."""
        if self._has_state:
            self.close()
            self._add_copy()

    def close(self) -> None:
        """Frees the engine's memory, and its hold on the file. A later call loads it again."""
        copies = self._copies
        self._forget_copies()
        for copy in copies:
            if isinstance(copy, IsolatedSession):
                copy.close()

    def after_fork(self) -> None:
        """The copies' threads did not come along. Running or freeing one would wait for them."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._copies))
        self._forget_copies()

    def _forget_copies(self) -> None:
        self._copies: list[Executable] = []
        self._idle: LifoQueue[Executable] = LifoQueue()
        self._shared: Executable | None = None
        self._loading = Lock()

    def _idle_copy(self) -> Executable:
        if not self._copies:
            with self._loading:
                if not self._copies:
                    self._add_copy()
        idle, patience_s = self._idle, 0.0
        while True:
            with suppress(Empty):
                return idle.get(timeout=patience_s)
            if idle is not self._idle:  # it was reset meanwhile
                return self._idle_copy()
            if self._wants_copy(has_waited=bool(patience_s)) and self._loading.acquire(False):
                Thread(target=self._add_spare_copy, args=(self._loading,)).start()
            patience_s = _PATIENCE_S

    def _wants_copy(self, *, has_waited: bool) -> bool:
        copies, cpus = len(self._copies), usable_cpus()
        if self._has_state or isinstance(self._copies[0], IsolatedSession):
            return False
        has_idle_cpus = copies * (self.config.threads or self.engine.default_threads()) < cpus
        return copies < max(_MOST_COPIES, cpus) and (has_waited or has_idle_cpus)

    def _add_spare_copy(self, loading: Lock) -> None:
        """If that fails, the lock stays held, and the copies that there are must do."""
        with suppress(TensorplanError, MemoryError), holding_warnings():
            self._add_copy()
            loading.release()

    def _add_copy(self) -> None:
        engine, config, process = self.engine, self.config, os.getpid()
        if FileStamp.of(self._path) != self._stamp:
            raise RunError(f"'{self._path.name}' has changed since it was opened; open it again")
        is_forked = _first_users.setdefault(config.backend, process) != process
        copy: Executable
        if engine.is_isolated or (is_forked and not engine.survives_fork):
            copy = cast(Executable, IsolatedSession.of(self._model, self._path, config).opened())
        else:
            with engine_errors(config.backend, "load"):
                copy = engine.open(self._model, self._path, config)
        self._copies.append(copy)
        self._idle.put(copy)
        if engine.is_reentrant:
            self._shared = copy

    @cached_property
    def _has_state(self) -> bool:
        return has_state(self._model)


def has_state(model: Model) -> bool:
    specs = (node.spec for graph in model.graph.walk() for node in graph.nodes)
    return any(Effect.STATEFUL in s.effects and not isinstance(s, Opaque) for s in specs)


def open_file(model: Model, path: Path, config: EngineConfig = _DEFAULTS) -> EngineSession:
    """A session for the model that is saved at `path`, by default in its format's own runtime."""
    return EngineSession(model, path, config)


@contextmanager
def opened(model: Model, config: EngineConfig = _DEFAULTS) -> Iterator[EngineSession]:
    """A session for a model in memory, through a file that lasts as long as the block."""
    with written(model) as path, closing(open_file(model, path, config)) as session:
        yield session


def refusals(model: Model, config: EngineConfig) -> Mapping[Node, str]:
    """Asks an engine which of the main graph's nodes it does not take, and why."""
    engine, config = resolved(model, config)
    with written(model) as path, engine_errors(config.backend, "read"):
        return engine.refusals(model, path, config)


def _after_fork() -> None:
    for session in _open_sessions:
        session.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
