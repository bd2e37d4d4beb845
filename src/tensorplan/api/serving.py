"""`Session`."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from itertools import islice
from os import PathLike
from typing import Any, Self, cast
from weakref import finalize

import numpy as np

from tensorplan.api.arguments import by_name, checked_threads
from tensorplan.api.raw import feeder_for, no_preprocessing
from tensorplan.api.running import Runnable, on_engine, plan_of
from tensorplan.engines.config import EngineConfig
from tensorplan.errors import UsageError, blaming
from tensorplan.evaluation.arrays import fitted
from tensorplan.exporting.sources import exported_preprocessing
from tensorplan.inference.pins import NO_PINS
from tensorplan.ir import Array
from tensorplan.ops.datasets import is_pipeline
from tensorplan.plans.inputs import feeds_for
from tensorplan.plans.runner import PlanRunner, open_plan
from tensorplan.preprocessing.feeding import Feeder, joined
from tensorplan.preprocessing.stored import Preprocessing
from tensorplan.preprocessing.text import TextProcessor
from tensorplan.report.handovers import handover_fields

_PREPARED_AT_ONCE = {"text": 4096, "image": 1, "sound": 1}  # only texts share a batch


class Session:
    """A plan or a model that is loaded once, to be run many times.

    Threads may share it, and their requests run side by side unless the model has state. It still
    works in a process that is forked.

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
        threads = checked_threads(threads)
        with ExitStack() as stack:
            self._origin, plan = plan_of(source, stack)
            if is_pipeline(plan.pieces[0].model.graph):
                raise UsageError("this is a tf.data graph; use tensorplan.pipeline.run")
            self._plan = on_engine(plan, backend, provider)
            runner = open_plan(self._plan, EngineConfig(backend, threads, provider))
            stack.callback(runner.close)
            self._close = finalize(self, stack.pop_all().close)
            self._close.atexit = False  # another thread may be inside an engine
        self._runner = runner
        self.inputs, self.outputs = [value.name for value in plan.inputs], [*plan.outputs]
        self._required = set(self.inputs) - plan.optional.difference(plan.values)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name, for arrays by name."""
        given, runner = by_name("inputs", inputs), self._open_runner()
        if given.keys() == self._required:
            feeds = fitted(self._plan.inputs, given)
        else:
            with blaming(self._origin):
                feeds = feeds_for(self._plan, given, NO_PINS)
        return dict(runner(feeds))

    def predict(self, inputs: Iterable[Any] | str | bytes | PathLike[str]) -> Array:
        """The main output, with a row for each text, pair of texts, image or sound.

        Images and sounds are paths, bytes or arrays. Rows that are shorter than others end in
        zeros. One input, outside a list, gives its row alone.
        """
        if self._is_one(inputs):
            return np.asarray(self.predict([inputs])[0])
        feeder, items, rows = self._feeder, iter(cast(Iterable[Any], inputs)), list[Array]()
        while some := list(islice(items, _PREPARED_AT_ONCE[feeder.processor.kind])):
            own: dict[int, Array] = {}
            for places, feeds in feeder.batches(list(map(feeder.feeds, some))):
                output = self.run(feeds)[self.outputs[0]]
                is_batch = np.ndim(output) and len(output) == len(places)
                own.update(zip(places, output if is_batch else [output], strict=True))
            rows += (own[place] for place in range(len(some)))
        return joined(rows) if rows else self._no_rows()

    def _is_one(self, inputs: object) -> bool:
        processor = self._feeder.processor
        match inputs:
            case np.ndarray() if processor.kind == "image":
                return inputs.ndim == 2 or (inputs.ndim == 3 and inputs.shape[2] in (3, 4))
            case np.ndarray() if processor.kind == "sound":
                return inputs.ndim == 1
            case (str(), str()) if isinstance(processor, TextProcessor):
                return processor.ranks_pairs
        return isinstance(inputs, str | bytes | PathLike) or not isinstance(inputs, Iterable)

    @property
    def handed_over(self) -> list[dict[str, Any]]:
        """The pieces that `native` leaves to another engine, as `run` reports them. The times are
        those of the last run."""
        return handover_fields(self._open_runner().handovers())

    @property
    def labels(self) -> list[str]:
        """The names of the classes that `predict` scores, if the model has any."""
        return [*self._preprocessing.labels] if self._preprocessing else []

    @cached_property
    def _preprocessing(self) -> Preprocessing | None:
        return self._plan.preprocessing or exported_preprocessing(self._plan.pieces[0].model)

    @cached_property
    def _feeder(self) -> Feeder:
        model = self._plan.pieces[0].model
        with blaming(self._origin):
            if self._preprocessing is None:
                raise no_preprocessing(model, "Tune it from its repository, or with `processor`")
            return feeder_for(model, self._preprocessing)

    def _no_rows(self) -> Array:
        fact = self._plan.pieces[-1].model.graph.outputs[0].declared
        dims = (fact.shape or ())[1:] if fact else ()
        return np.zeros([0, *(dim if isinstance(dim, int) else 0 for dim in dims)], np.float32)

    def reset(self) -> None:
        """Puts a stateful model's variables back as the file has them, as for a new stream."""
        self._open_runner().reset()

    def _open_runner(self) -> PlanRunner:
        if not self._close.alive:
            raise UsageError("this session is closed")
        return self._runner

    def close(self) -> None:
        """Frees the engines' memory now, and not when the session is collected."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Session of {self._origin!r}>"
