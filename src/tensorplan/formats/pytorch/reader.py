"""From an exported program's JSON to the IR. The schema is torch/_export/serde/schema.py."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from tensorplan.errors import LimitError, ModelError, ShapeError
from tensorplan.formats.pytorch.arguments import decoded, names_in
from tensorplan.formats.pytorch.bindings import BINDINGS
from tensorplan.formats.pytorch.calls import Call, Origin, listed, type_of, values_in
from tensorplan.formats.pytorch.dialect import Pytorch
from tensorplan.formats.pytorch.types import Json, Weight, size_of, tensor_fact
from tensorplan.ir import ABSENT, Attribute, Dim, DType, Fact, Graph, Model, Node, Op, Value
from tensorplan.ir.dims import identifier, symbol, symbols
from tensorplan.limits import MAX_NESTING
from tensorplan.ops.control import Branch, Ports
from tensorplan.ops.custom import Opaque
from tensorplan.ops.views import Identity

_SCHEMA = 8
_MALFORMED = (ArithmeticError, AttributeError, LookupError, SyntaxError, TypeError, ValueError)
_SCALARS = {"as_sym_int": DType.INT64, "as_sym_bool": DType.BOOL, "as_sym_float": DType.FLOAT64}
_CONSTANTS = ("parameter", "buffer", "tensor_constant")
_CHECKS = ("_assert", "sym_constrain_range")
_STRIDED_VIEWS = (
    *("slice", "select", "narrow", "transpose", "t", "permute", "movedim", "swapaxes", "expand"),
    *("split", "split_with_sizes", "chunk", "unbind", "unfold", "diagonal"),
)
_WRAPPERS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")  # which only set a mode


def read_program(
    program: Json, dim_names: Sequence[str] = (), *, counts_buffers: bool = True
) -> Model:
    """`dim_names` are for the inputs' symbols, in order. The program's own are like `s77`.

    With `counts_buffers`, those in the state dict are weights, as they are in other formats.
    """
    with _checking_the_schema():
        if (version := program["schema_version"]["major"]) > _SCHEMA:
            raise ModelError(
                f"its schema is of version {version}, and this release reads up to {_SCHEMA}; "
                "upgrade tensorplan"
            )
        module = program["graph_module"]
        source, specs = module["graph"], module["signature"]["input_specs"]
        names = _symbol_names(source, dim_names)
        graph = Graph(
            "main", is_pruned=True
        )  # export keeps dead nodes, and every compiler drops them
        reader = _GraphReader(source, graph, _Names(names))
        for argument, spec in zip(source["inputs"], specs, strict=True):
            for value in reader.define(argument):
                value.data = _weight(spec, value, counts_buffers)
                (graph.initializers if value.data else graph.inputs).append(value)
        graph.outputs = reader.read()
    for value in graph.inputs:
        value.dim_aliases = {own: str(name) for own, name in names.items()}
    return Model(graph, Pytorch())


@contextmanager
def _checking_the_schema() -> Iterator[None]:
    try:
        yield
    except (*_MALFORMED, RecursionError) as error:
        raise ModelError(f"its graph is not as torch.export writes one ({error!r:.200})") from error


def _symbol_names(graph: Json, wanted: Sequence[str]) -> dict[str, Dim]:
    """An open first axis is `batch`, and any other is named for its input and its place."""
    names: dict[str, str] = {}
    for tensor in (given["as_tensor"]["name"] for given in graph["inputs"] if "as_tensor" in given):
        for axis, size in enumerate(graph["tensor_values"][tensor]["sizes"]):
            for own in sorted(symbols(size_of(size)) - names.keys()):
                is_batch = axis == 0 and "batch" not in names.values()
                names[own] = "batch" if is_batch else identifier(f"{tensor}_{axis}")
    names.update(zip(list(names), wanted, strict=False))
    return {own: symbol(name) for own, name in names.items()}


def _weight(spec: Json, value: Value, counts_buffers: bool) -> Weight | None:
    ((kind, fields),) = spec.items()
    if kind not in _CONSTANTS:
        return None
    fact = type_of(value)
    is_state = counts_buffers and fields.get("persistent") and fact.dtype is not DType.INT64
    return Weight(fields[f"{kind}_name"], fact, is_learned=kind == "parameter" or bool(is_state))


class _Names:
    """Each subgraph has names of its own, and the IR wants each used once."""

    def __init__(self, dims: Mapping[str, Dim]) -> None:
        self.dims, self._taken, self._suffixes = dims, set[str](), count(1)

    def unique(self, name: str) -> str:
        found = name
        while found in self._taken:
            found = f"{name}.{next(self._suffixes)}"
        self._taken.add(found)
        return found


class _GraphReader:
    def __init__(
        self, source: Json, graph: Graph, names: _Names, outer: "_GraphReader | None" = None
    ) -> None:
        self._source, self._graph, self._names = source, graph, names
        self._depth: int = outer._depth + 1 if outer else 0
        self._origin: Origin = outer._origin if outer else Origin(())
        self._outer_origin = self._origin
        self._values: dict[str, Value] = {}
        self._updated: dict[Value, Value] = outer._updated if outer else {}
        # For a tensor, the writes to the memory that it shares, and how many of them it reflects.
        self._writes: dict[Value, tuple[list[Value], int]] = outer._writes if outer else {}
        if self._depth > MAX_NESTING:
            raise LimitError(f"its subgraphs are nested past the limit of {MAX_NESTING}")

    def read(self) -> list[Value]:
        """Adds the nodes to the graph, and gives the results."""
        for record in self._source["nodes"]:
            self._node(record)
        results = {str(at): self._argument(x) for at, x in enumerate(self._source["outputs"])}
        return list(values_in(results))

    def define(self, argument: Json) -> list[Value]:
        (kind,) = (key.removesuffix("s") for key in argument)
        found = []
        for name in names_in(argument):
            fact = Fact(_SCALARS.get(kind, DType.UNKNOWN), ())
            if kind not in _SCALARS:
                fact = tensor_fact(self._source["tensor_values"][name], self._names.dims)
            self._values[name] = Value(self._names.unique(name), declared=fact)
            found.append(self._values[name])
        return found

    def _argument(self, argument: Json) -> Any:
        return decoded(argument, self._value)

    def _value(self, name: str) -> Value:
        self._values[name] = self._latest(self._values[name])
        return self._values[name]

    def _latest(self, value: Value) -> Value:
        """After the ops that have written in place to it, or to a view of its memory."""
        while value in self._updated:
            value = self._updated[value]
        writes, reflected = self._writes.get(value, ([], 0))
        if reflected < len(writes):
            update = self._emit("update", Identity(), [value, writes[-1]], type_of(value))
            self._updated[value], self._writes[update] = update, (writes, len(writes))
            return update
        return value

    def _node(self, record: Json) -> None:
        domain, op = _op_of(record["target"])
        if op.startswith(_CHECKS):
            return
        modules = _modules(record["metadata"].get("nn_module_stack", ""))
        self._origin = Origin(modules) if modules else self._outer_origin
        arguments = {
            given["name"] or str(at): self._argument(given["arg"])
            for at, given in enumerate(record["inputs"])
        }
        if op in _WRAPPERS:
            self._inline(list(arguments.values()), record["outputs"])
            return
        outputs = [value for output in record["outputs"] for value in self.define(output)]
        name = (
            outputs[0].name if len(outputs) == 1 else self._names.unique(record.get("name") or op)
        )
        inputs, attributes = list(values_in(arguments)), dict(_attributes(arguments))
        node = Node(name, op, domain, [*inputs], [*outputs], attributes, Op(), source=self._origin)
        if len(record["outputs"]) > 1:  # such as a norm's statistics, which only training makes
            node.outputs[1:] = [None if "_unused_" in v.name else v for v in outputs[1:]]
        if (domain, op) == ("higher_order", "cond"):
            self._branch(node, *arguments.values())
        else:
            node.spec = self._bound(Call(node, arguments, self._emit))
        self._add(node)
        if _is_aliasing(node) and node.inputs and (base := node.inputs[0]):
            shared = self._writes.setdefault(base, ([], 0))
            self._writes.update(dict.fromkeys(filter(None, node.outputs), shared))
        if op.endswith("_") and not op.endswith("__") and domain == "aten" and inputs and outputs:
            self._write_back(inputs[0], outputs[0])

    def _bound(self, call: Call) -> Op:
        """A form of an op that its binding does not cover keeps its stored types, and no cost."""
        node, inputs, first_added = call.node, call.node.inputs[:], len(self._graph.nodes)
        binding = BINDINGS.get((node.domain, call.op))
        with suppress(ShapeError, *_MALFORMED):
            if binding and node.outputs and (spec := binding(call)):
                facts = [type_of(value) if value else ABSENT for value in node.inputs]
                pairs = zip(spec.infer(spec.operands(facts)), node.outputs, strict=False)
                if not any(fact.contradicts(type_of(value)) for fact, value in pairs):
                    return spec
        node.inputs = inputs
        del self._graph.nodes[first_added:]
        return Opaque.of(node)

    def _add(self, node: Node) -> None:
        self._graph.nodes.append(node)
        for value in filter(None, node.outputs):
            value.producer = node

    def _emit(self, op: str, spec: Op, inputs: Sequence[Value], fact: Fact) -> Value:
        result = Value(self._names.unique(f"{inputs[0].name}.{op}"), declared=fact)
        self._add(
            Node(result.name, op, "prims", [*inputs], [result], {}, spec, source=self._origin)
        )
        return result

    def _write_back(self, target: Value, written: Value) -> None:
        """Records a write in place: after `x[:2].copy_(y)`, whatever reads `x` depends on `y`."""
        self._updated[target] = written
        writes, _ = self._writes.get(target, ([], 0))
        writes.append(written)
        self._writes[written] = writes, len(writes)

    def _body(self, held: Json, graph: Graph) -> "_GraphReader":
        return _GraphReader(held["graph"], graph, self._names, self)

    def _inline(self, arguments: list[Any], outputs: list[Json]) -> None:
        at = next(at for at, argument in enumerate(arguments) if isinstance(argument, dict))
        body = self._body(arguments[at], self._graph)
        for parameter, given in zip(body._source["inputs"], arguments[at + 1 :], strict=True):
            body._values.update(dict.fromkeys(names_in(parameter), given))
        for name, result in zip(names_in(*outputs), body.read(), strict=True):
            self._values[name] = result
            if result.producer and result not in arguments:
                result.name = name if name == result.name else self._names.unique(name)

    def _branch(self, node: Node, condition: Any, *rest: Any) -> None:
        *sides, operands = rest
        for side in sides:
            graph = Graph(side["name"])
            body = self._body(side, graph)
            graph.inputs = [value for x in body._source["inputs"] for value in body.define(x)]
            graph.outputs = body.read()
            node.bodies += (graph,)
        node.inputs = [condition, *listed(operands)]
        node.spec = Branch((Ports.in_order(len(node.inputs) - 1, len(node.outputs), 1),) * 2)


def _op_of(target: str) -> tuple[str, str]:
    """`torch.ops.aten.add.Tensor` is (aten, add), and `_operator.mul` is (_operator, mul)."""
    domain, op, *_ = target.removeprefix("torch.ops.").split(".")
    return domain, op


def _attributes(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Attribute]]:
    for name, argument in arguments.items():
        if argument is not None and all(isinstance(x, int | float | str) for x in listed(argument)):
            yield name, tuple(argument) if isinstance(argument, list) else argument


def _modules(stack: str) -> tuple[str, ...]:
    """The stack is `key,name,class;...`. Nodes that export itself adds have a made-up entry."""
    names = (entry.split(",")[1] for entry in stack.split(";") if entry.count(",") > 1)
    return tuple(name for name in names if name and not name.startswith("_empty_nn_module_stack"))


def _is_aliasing(node: Node) -> bool:
    return node.domain == "aten" and (node.spec.is_view or node.op in _STRIDED_VIEWS)
