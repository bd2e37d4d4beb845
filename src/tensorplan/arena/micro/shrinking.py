"""A .tflite file that needs a smaller arena, and gives the same outputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tensorplan.arena.dataflow import Dataflow
from tensorplan.arena.footprint import Footprint, placed_in_order
from tensorplan.arena.micro.dataflow import dataflow_of
from tensorplan.arena.micro.interpreter import Structs, footprint_of, is_in_arena
from tensorplan.arena.micro.strip_building import in_strips
from tensorplan.arena.micro.strip_search import strip_choices
from tensorplan.arena.micro.strips import Strips
from tensorplan.arena.ordering import lowest_peak_order
from tensorplan.formats.tflite.schema import ETHOS_U
from tensorplan.formats.tflite.stored import StoredFile
from tensorplan.ir import Cloner, Model, Value

_ESTIMATE_MARGIN = 1.02  # strips estimated to be this far over a budget may yet keep it
_MAX_BUILT = 8  # choices of strips that are built for a budget
_LEAST_BUILT = 3  # and of those that need the least memory


@dataclass(frozen=True, eq=False)
class Version:
    """One file for a model, and what was done to get it."""

    file: StoredFile
    structs: Structs
    is_reordered: bool = False
    strips: Sequence[Strips] = ()

    @cached_property
    def footprint(self) -> Footprint:
        return footprint_of(self.file, self.structs)


class Shrinker:
    def __init__(self, file: StoredFile, structs: Structs) -> None:
        self.original = Version(file, structs)
        self._model = Cloner().model(file.model)
        graph = self._model.graph
        self._flow, self.is_order_optimal = (
            (dataflow_of(graph), False)
            if self.is_compiled
            else lowest_peak_order(dataflow_of(graph))
        )
        self._is_reordered = list(self._flow.nodes) != graph.nodes
        graph.nodes = list(self._flow.nodes)

    @property
    def is_compiled(self) -> bool:
        """Vela's commands hold the addresses of its own plan, so nothing in its files may move."""
        subgraphs = self.original.file.subgraphs
        return any(node.op == ETHOS_U for graph, _ in subgraphs for node in graph.nodes)

    @cached_property
    def takes_plan(self) -> bool:
        """Older interpreters give the tensors of other subgraphs the offsets of the first's."""
        others = self.original.file.subgraphs[1:]
        return not any(is_in_arena(value) for _, values in others for value in values)

    def smallest(self, max_ram: float | None, max_flash: float | None) -> Version:
        """Without strips, unless only they keep `max_ram`. If nothing does, the least reached."""

        def rank(version: Version) -> tuple[bool, int]:
            is_over = max_flash is not None and version.file.size > max_flash
            return is_over, version.footprint.arena_bytes

        if self.is_compiled:
            return self.original
        best = min(self.original, self._planned(self._model, self._flow), key=rank)
        if max_ram is None or best.footprint.arena_bytes <= max_ram:
            return best
        for version in self._in_strips(max_ram):
            best = min(best, version, key=rank)
            if best.footprint.arena_bytes <= max_ram:
                break
        return best

    def _in_strips(self, max_ram: float) -> Iterator[Version]:
        """Those that may fit, the fewest MACs first, and then those that need the least."""
        structs = self.original.structs
        choices = strip_choices(self._flow, structs)
        room = max_ram * _ESTIMATE_MARGIN - (self.original.footprint.persistent_bytes or 0)
        fitting = [choice for choice in choices if choice.cost.arena_bytes <= room]
        for choice in dict.fromkeys([*fitting[:_MAX_BUILT], *choices[-_LEAST_BUILT:]]):
            model = in_strips(self._model, choice.strips)
            yield replace(self._planned(model, dataflow_of(model.graph)), strips=choice.strips)

    def _planned(self, model: Model, flow: Dataflow) -> Version:
        placed = placed_in_order(flow) if self.takes_plan else ()
        offsets = {item.owner: item.offset for item in placed if isinstance(item.owner, Value)}
        return Version(
            StoredFile.encoding(model, offsets), self.original.structs, self._is_reordered
        )
