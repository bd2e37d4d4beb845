"""The nodes and tensors that a page's inspector walks."""

from collections.abc import Iterable
from functools import cache
from typing import TypeAlias

from tensorplan.analyses.liveness import idle_nodes
from tensorplan.cost.instances import site_name
from tensorplan.inference import Frame, Visit
from tensorplan.ir import BodyRef, Data, Fact, Node, ParameterRef, Value
from tensorplan.ir.serializing import amount
from tensorplan.lowering.graph import Site
from tensorplan.ops.control import Control, Loop, Ports
from tensorplan.ops.views import Identity
from tensorplan.report import text
from tensorplan.report.documents import Json

_Place: TypeAlias = tuple[Frame[Fact], Value]
_ITEMS_SHOWN = 16
_ATTRIBUTE_CHARS = 200


class GraphData:
    """Numbers the tensors as nodes name them. A page finds producers and readers from that.

    What a body captures, or is handed unchanged, is the caller's own tensor. Its other parameters,
    and the outputs of its node, have `sources`: the tensors whose elements they take.
    """

    def __init__(self) -> None:
        self.first_of: dict[Value, int] = {}  # a function's values have a tensor for each call
        self._tensors: list[Json] = []
        self._numbers: dict[_Place, int] = {}
        self._sites: list[Site] = []
        self._captures = cache(lambda graph: set(graph.captures))
        self._arguments = cache(_unchanged_arguments)

    def node(self, name: str, site: Site) -> Json:
        """The page must list its nodes in the order of these calls."""
        frame, node = site
        self._sites.append(site)
        return {
            "name": name,
            "op": node.op,
            "attributes": [[key, _shown(entry)] for key, entry in node.attributes.items()],
            "inputs": self._numbered(frame, node.inputs),
            "outputs": self._numbered(frame, node.outputs),
        }

    def fields(self) -> Json:
        """The tensors, and the nodes inside bodies that the page has not listed itself."""
        numbers = {site: at for at, site in enumerate(self._sites)}
        inner, members = list[Json](), list[tuple[int, list[int]]]()
        for at, site in enumerate(self._sites):  # which grows, so that inner bodies are reached
            for body, ports in _bodies(site):
                idle = idle_nodes(body.graph)
                sites = [(body, node) for node in body.graph.nodes if node not in idle]
                for each in sites:
                    if each not in numbers:
                        numbers[each] = len(self._sites)
                        inner.append(self.node(site_name(each), each))
                members.append((at, [numbers[each] for each in sites]))
                if ports:
                    self._connect(site, body, ports)
        return {"tensors": self._tensors, "innerNodes": inner, "bodies": members}

    def _connect(self, site: Site, body: Frame[Fact], ports: Ports) -> None:
        frame, node = site
        results = body.graph.outputs
        for result, position in zip(results, ports.results, strict=True):
            if position is not None and (output := node.outputs[position]):
                self._add_source((frame, output), (body, result))
        is_loop = isinstance(node.spec, Loop)
        carried = dict(node.spec.carried) if isinstance(node.spec, Loop) else {}
        for parameter, position in zip(body.graph.inputs, ports.parameters, strict=True):
            if parameter in self._arguments(body):
                continue
            kind = "loop variable" if is_loop else "parameter"
            self._tensors[self._number(body, parameter)]["kind"] = kind
            if position is not None and (argument := node.inputs[position]):
                self._add_source((body, parameter), (frame, argument))
            if position is not None and position in carried and body.caller:
                trip = body.caller.bodies[-1]
                self._add_source((body, parameter), (trip, trip.graph.outputs[carried[position]]))

    def _add_source(self, place: _Place, source: _Place) -> None:
        tensor, number = self._tensors[self._number(*place)], self._number(*source)
        tensor.setdefault("sources", []).append(number)

    def _numbered(self, frame: Frame[Fact], values: Iterable[Value | None]) -> list[int | None]:
        return [None if value is None else self._number(frame, value) for value in values]

    def _number(self, frame: Frame[Fact], value: Value) -> int:
        while frame.caller:
            if value not in self._captures(frame.graph):
                if value not in (arguments := self._arguments(frame)):
                    break
                value = arguments[value]
            frame = frame.caller.frame
        if (frame, value) not in self._numbers:
            self._numbers[frame, value] = len(self._tensors)
            self.first_of.setdefault(value, len(self._tensors))
            self._tensors.append(_tensor(value, frame.facts.get(value) or value.declared))
        return self._numbers[frame, value]


def _bodies(site: Site) -> list[tuple[Frame[Fact], Ports | None]]:
    """Those that can run. Where inference did not enter them, they have their declared types."""
    frame, node = site
    if not node.bodies:
        return []
    if (visit := frame.visits.get(node)) is None:
        ports = node.spec.ports if isinstance(node.spec, Control) else ()
        visit = Visit(node, frame, ports, active=[*range(len(node.bodies))])
        visit.bodies = [Frame(body, visit) for body in node.bodies]
    return [(visit.bodies[at], visit.ports[at] if visit.ports else None) for at in visit.active]


def _unchanged_arguments(body: Frame[Fact]) -> dict[Value, Value]:
    """For each parameter that always holds one of its node's inputs, that input."""
    if not (body.caller and body.caller.ports):
        return {}
    node, ports = body.caller.node, body.caller.ports[body.caller.bodies.index(body)]
    changing = _changing_inputs(node.spec, node) if isinstance(node.spec, Loop) else set()
    return {
        parameter: argument
        for parameter, position in zip(body.graph.inputs, ports.parameters, strict=True)
        if position is not None and position not in changing and (argument := node.inputs[position])
    }


def _changing_inputs(loop: Loop, node: Node) -> set[int]:
    """TensorFlow's loops carry their weights too, and hand them back as they were."""
    if loop.over_sequences:
        return set(range(len(node.inputs)))
    trip, changing = node.bodies[-1], {position for position, _ in loop.sliced}
    parameters = dict(zip(loop.ports[-1].parameters, trip.inputs, strict=True))
    for position, result in loop.carried:
        value: Value | None = trip.outputs[result]
        while value and value.producer and isinstance(value.producer.spec, Identity):
            value = value.producer.inputs[value.producer.outputs.index(value)]
        if value is not parameters.get(position):
            changing.add(position)
    return changing


def _tensor(value: Value, fact: Fact | None) -> Json:
    return {
        "name": value.name,
        "type": str(fact) if fact else "unknown",
        "bytes": amount(fact.nbytes) if fact else None,
        "kind": "constant" if value.data else "computed" if value.producer else "input",
    }


def _shown(attribute: object) -> str:
    match attribute:
        case BodyRef():
            return "a subgraph"
        case ParameterRef(name):
            return f"the caller's {name}"
        case tuple() if not isinstance(attribute, Fact):
            items = [_shown(item) for item in attribute[:_ITEMS_SHOWN]]
            rest = f" and {len(attribute) - len(items):,} more" if attribute[len(items) :] else ""
            return f"[{', '.join(items)}{rest}]"
        case Data() if attribute.size <= _ITEMS_SHOWN and attribute.is_at_hand:
            return _shown(tuple(attribute.array().ravel().tolist()))
        case Data():
            return f"a constant, {attribute.dtype.value}{list(attribute.shape)}"
        case float():
            return f"{attribute:.7g}"
        case bytes():
            return _shown(attribute.decode(errors="replace"))
    return text.shortened(str(attribute), _ATTRIBUTE_CHARS)
