"""The user's samples, or seeded ones: some to fit to, and others to be judged on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import sha1
from math import ceil
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorplan.engines.base import Tensors
from tensorplan.errors import UsageError
from tensorplan.evaluation.arrays import check_input_names, check_pinned, fitted, missing_input
from tensorplan.evaluation.feeds import seeded_feeds
from tensorplan.evaluation.metrics import arrays_in
from tensorplan.inference import Pins
from tensorplan.inference.pins import input_facts, unaliased
from tensorplan.inference.symbols import Symbols
from tensorplan.ir import Array, Fact, Model, Value
from tensorplan.ops.elementwise import Cast
from tensorplan.ops.indexing import Gather

_Sample = TypeVar("_Sample", bound=Tensors)
FEW = 4  # with fewer, neither ranges nor errors can be trusted to hold on other inputs
_SEEDED = 16
_LABELS = ("labels", "label")
_SHORTEST_SHIFTED_AXIS = 16  # a shorter one holds settings or channels, and no signal


class Annotated(dict[str, Any]):
    """A sample's arrays, with what task metrics need to know beside them."""

    def __init__(self, feeds: Tensors, label: Any = None, query: object = None) -> None:
        super().__init__(feeds)
        self.label = label  # the right class, or one for each row or position
        self.query = query  # samples with the same one are ranked against each other


class Samples(NamedTuple):
    fitted: list[Tensors]
    held_out: list[Tensors]
    given: int  # how many the user gave; 0 if they are seeded
    requests: Sequence[Tensors] = ()  # the calls to expect, if they are not the samples one by one

    def at_most(self, fitted: int, held_out: int) -> "Samples":
        """Real samples that are not fitted to are held out too."""
        kept = spread(self.fitted, fitted)
        taken = set(map(id, kept))
        spare = [sample for sample in self.fitted if self.given > 1 and id(sample) not in taken]
        return self._replace(fitted=kept, held_out=spread(self.held_out + spare, held_out))


def spread(samples: Sequence[_Sample], count: int) -> list[_Sample]:
    """Some from all over. Those that share a query stay together, to be ranked."""
    by_query = defaultdict(list)
    for at, sample in enumerate(samples):
        query = sample.query if isinstance(sample, Annotated) else None
        by_query[at if query is None else repr(query)].append(sample)
    groups = list(by_query.values())
    wanted = min(ceil(count * len(groups) / max(len(samples), 1)), len(groups))
    places = dict.fromkeys(
        [*map(round, np.linspace(0, len(groups) - 1, wanted)), *range(len(groups))]
    )
    return [sample for place in places for sample in groups[place]][:count]


def given_sample(model: Model, pins: Pins, given: Tensors) -> dict[str, Any]:
    """The user's arrays, with pinned values in their gaps."""
    inputs = {value.name: value for value in model.graph.inputs}
    given = unaliased(given, model.graph.inputs)
    check_input_names(given, model.graph.inputs)
    pinned: list[Value] = []
    for name, value in inputs.items():
        if name in pins.values:
            pinned.append(value)
        elif name not in given and not value.is_optional:
            raise missing_input(value)
    feeds = fitted(model.graph.inputs, given)
    shapes = {name: getattr(array, "shape", ()) for name, array in feeds.items()}
    for name, shape in pins.shapes.items():
        pairs = zip(shape, shapes.get(name, shape), strict=False)
        if any(isinstance(size, int) and size not in (-1, found) for size, found in pairs):
            raise UsageError(f"input '{name}' is pinned to {list(shape)}, not {list(shapes[name])}")
    known = {name: shape for name, shape in (shapes | {**pins.shapes}).items() if shape}
    filled = seeded_feeds(model, replace(pins, shapes=known)) if pinned else {}
    return feeds | {value.name: filled[value.name] for value in pinned}


def each_sample(model: Model, pins: Pins, given: Sequence[Tensors]) -> list[Tensors]:
    """One by one, from arrays that may each hold many."""
    facts = input_facts(model.graph, pins, Symbols(pins.dim_values()))
    wanted = {value.name: fact for value, fact in zip(model.graph.inputs, facts, strict=True)}
    samples: list[Tensors] = []
    for arrays in given:
        key = next((key for key in _LABELS if key in arrays and key not in wanted), None)
        groups = _numbered({k: x for k, x in arrays.items() if k != key}, model.graph.inputs)
        own = [given_sample(model, pins, x) for group in groups for x in _unstacked(group, wanted)]
        if isinstance(arrays, Annotated):
            samples += [Annotated(feeds, arrays.label, arrays.query) for feeds in own]
        else:
            samples += _labelled(own, np.atleast_1d(arrays[key])) if key and own else own
    for sample in samples if pins.dims else ():
        for name, array in sample.items():
            check_pinned(name, wanted[name], array)
    if not samples:
        raise UsageError("there are no samples in this")
    return samples


def _labelled(samples: Sequence[Tensors], labels: Array) -> list[Annotated]:
    if len(labels) % len(samples) or labels.dtype.kind not in "iub":
        found = f"{labels.dtype}{list(labels.shape)}"
        raise UsageError(f"the labels must be integers for {len(samples)} samples, not {found}")
    return list(map(Annotated, samples, np.split(labels, len(samples))))


def given_samples(model: Model, pins: Pins, given: Sequence[Tensors]) -> Samples:
    """Every other one is held out. One alone is held out, and shifted copies are fitted to.

    A repeat shows nothing new, so it is dropped.
    """
    samples = list({_digest(sample): sample for sample in each_sample(model, pins, given)}.values())
    if not samples[1:]:
        return Samples([shifted(samples[0], share) for share in (0.3, 0.7)], samples, 1)
    return Samples(samples[::2], samples[1::2], len(samples), _batches(model, given))


def _batches(model: Model, given: Sequence[Tensors]) -> list[Tensors]:
    """Several batches of different sizes are requests as they came, and no stacks of samples."""
    inputs = model.graph.inputs
    batches = [each for arrays in given for each in _numbered(arrays, inputs)]
    sizes = {np.shape(each.get(value.name, ()))[:1] for each in batches for value in inputs[:1]}
    is_whole = all(value.name in each for each in batches for value in inputs)
    with suppress(UsageError):
        if len(batches) >= FEW and len(sizes) > 1 and is_whole:
            return [fitted(inputs, each) for each in batches]
    return []


def _digest(sample: Tensors) -> bytes:
    digest = sha1(usedforsecurity=False)
    for array in (array for name in sorted(sample) for array in arrays_in(sample[name])):
        digest.update(repr(array.shape).encode())
        digest.update(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
    return digest.digest()


def _numbered(arrays: Tensors, inputs: Sequence[Value]) -> Iterator[Tensors]:
    """Samples of different sizes come as NAME/0, NAME/1 and so on. Other arrays serve for all."""
    names = {name for value in inputs for name in (value.name, value.alias)}
    shared: dict[str, Any] = {}
    by_number: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    for key, array in arrays.items():
        name, _, number = str(key).rpartition("/")
        if key not in names and name in names and number.isdecimal():
            by_number[int(number)][name] = array
        else:
            shared[key] = array
    for own in [by_number[number] for number in sorted(by_number)] or [{}]:
        yield unaliased(shared | own, inputs)


def _unstacked(arrays: Tensors, wanted: dict[str, Fact]) -> Iterator[Tensors]:
    """Samples lie along an extra first axis, or along the batch. Other arrays serve for all."""
    tensors = {
        name: np.asarray(array)
        for name, array in arrays.items()
        if name in wanted and wanted[name].shape is not None and not wanted[name].dtype.is_container
    }
    lengths = {len(array) if array.ndim > 1 else None for array in tensors.values() if array.ndim}
    stacks: dict[str, Array] = {}
    for name, array in tensors.items():
        shape = wanted[name].shape or ()
        if array.ndim == len(shape) + 1:
            stacks[name] = array
        elif array.ndim == len(shape) > 0:
            is_batch = len(lengths) == 1 and None not in lengths
            batch = shape[0] if isinstance(shape[0], int) else 1 if is_batch else len(array)
            if len(array) > batch > 0:  # rows that do not fill a last batch are left out
                whole = array[: len(array) // batch * batch]
                stacks[name] = whole.reshape(-1, batch, *array.shape[1:])
    counts = {name: len(stack) for name, stack in stacks.items()}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"'{name}' has {count}" for name, count in counts.items())
        raise UsageError(f"the inputs need as many samples each, but {listed}")
    for index in range(max(counts.values(), default=1)):
        yield {**arrays, **{name: stack[index] for name, stack in stacks.items()}}


def shifted(sample: Tensors, share: float, shortest: int = _SHORTEST_SHIFTED_AXIS) -> Tensors:
    """The sample, rolled by a share of each axis that is long enough."""

    def rolled(array: Any) -> Any:
        lengths = enumerate(getattr(array, "shape", ()))
        axes = {axis: round(share * n) for axis, n in lengths if n >= shortest}
        return np.roll(array, [*axes.values()], [*axes]) if axes else array

    return {name: rolled(array) for name, array in sample.items()}


def seeded_samples(model: Model, pins: Pins) -> Samples:
    """Indices span the table that they look into, so that a text model sees many words."""
    tables = {n: rows for n, rows in _table_lengths(model).items() if n not in pins.values}
    samples: list[Tensors] = []
    for seed in range(_SEEDED):
        feeds, random = seeded_feeds(model, pins, seed), np.random.default_rng([seed, 1])
        for name in sorted(feeds.keys() & tables.keys()):
            feeds[name] = random.integers(
                tables[name], size=feeds[name].shape, dtype=feeds[name].dtype
            )
        samples.append(feeds)
    return Samples(samples[::2], samples[1::2], 0)


def _table_lengths(model: Model) -> dict[str, int]:
    """For each input that is an index, the rows of the shortest stored table that it reads."""
    inputs = {value: value for value in model.graph.inputs if value.declared}
    lengths: dict[str, int] = {}
    for node in model.graph.nodes:
        match node.spec, node.inputs, node.outputs:
            case Gather(axis=0), [Value(data=table), Value() as index, *_], _ if (
                table and index in inputs
            ):
                name = inputs[index].name
                lengths[name] = min(table.shape[0], lengths.get(name, table.shape[0]))
            case spec, [Value() as x, *_], [Value() as y] if x in inputs:
                if spec.is_view or isinstance(spec, Cast):
                    inputs[y] = inputs[x]
    return {
        value.name: min(lengths[value.name], int(np.iinfo(value.declared.dtype.numpy).max))
        for value in model.graph.inputs
        if lengths.get(value.name) and value.declared and value.declared.dtype.is_integer
    }
