"""`Session`."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from threading import Lock
from typing import Any, Self

from tensorplan.api.arguments import by_name, whole_number
from tensorplan.api.running import Runnable, on_engine, plan_of
from tensorplan.errors import UsageError, blaming
from tensorplan.inference.pins import NO_PINS
from tensorplan.ops.datasets import is_pipeline
from tensorplan.runtime.arrays import fitted
from tensorplan.runtime.backends import Options
from tensorplan.runtime.runner import Runner, open_plan
from tensorplan.runtime.trial import feeds_for


class Session:
    """A plan or a model that is loaded once, to be run many times. Threads may share it.

    The arguments are those of `run`. A tuned plan brings its own engine and number of threads.
    """

    inputs: list[str]
    outputs: list[str]

    def __init__(
        self,
        source: Runnable,
        *,
        backend: str | None = None,
        provider: str | None = None,
        threads: int | None = None,
    ) -> None:
        threads = None if threads is None else whole_number("threads", threads)
        with ExitStack() as stack:
            self._origin, plan = plan_of(source, stack)
            if is_pipeline(plan.pieces[0].model.graph):
                raise UsageError("this is a tf.data graph; use tensorplan.pipeline.run")
            self._plan = on_engine(plan, backend, provider)
            runner = open_plan(self._plan, backend, Options(threads, provider=provider))
            self._files = stack.pop_all()
        self._runner: Runner | None = runner
        self.inputs, self.outputs = [value.name for value in plan.inputs], [*plan.outputs]
        self._required = set(self.inputs) - plan.optional.difference(plan.values)
        # Of the engines, only ONNX Runtime lets two threads into one session.
        is_reentrant = all(stage.backend == "onnxruntime" for stage in runner.stages)
        self._lock: AbstractContextManager[object] = nullcontext() if is_reentrant else Lock()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name, for arrays by name."""
        given, runner = by_name("inputs", inputs), self._runner
        if runner is None:
            raise UsageError("this session is closed")
        if given.keys() == self._required:
            feeds = fitted(self._plan.inputs, given)
        else:
            with blaming(self._origin):
                feeds = feeds_for(self._plan, given, NO_PINS)
        with self._lock:
            return dict(runner(feeds))

    def close(self) -> None:
        """Frees the engines' memory now, and not when the session is collected."""
        self._runner = None
        self._files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Session of {self._origin!r}>"
