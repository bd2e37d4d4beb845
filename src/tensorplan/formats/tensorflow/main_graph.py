"""Encoding the main graph: as a GraphDef, as a SavedModel of its own, or back into its source."""

from collections.abc import Iterable, Mapping

from tensorplan.errors import UsageError, option
from tensorplan.formats.tensorflow.attributes import functions_in
from tensorplan.formats.tensorflow.node_defs import (
    NODE_NAME,
    LibraryEncoder,
    Scope,
    code_for,
    copy_node,
    in_order_of,
    store_output_shapes,
)
from tensorplan.formats.tensorflow.protos import GraphDef, NodeDef, Proto
from tensorplan.formats.tensorflow.source import (
    NAMES_MARK,
    OUTPUTS_MARK,
    Feed,
    Source,
    node_of,
    sinks,
    tensor_name,
)
from tensorplan.formats.tensorflow.types import code_of, store_shape
from tensorplan.ir import Model, Node, Value
from tensorplan.ops.state import Variable

# These list a loop's or a branch's tensors for `tf.gradients`. The loader fails if one is gone.
_CONTEXTS = ("cond_context", "while_context")


class MainGraph:
    def __init__(self, model: Model, source: Source) -> None:
        self._graph, self._source = model.graph, source
        self._library = LibraryEncoder(source)
        self._scope = Scope(model.graph, self._library)

    def as_graph_def(self) -> Proto:
        graph, scope = self._graph, self._scope
        if self._variables() or self._source.needs_loader(graph):
            raise UsageError(
                "a GraphDef cannot hold variables or tables. Name a folder, for a SavedModel; "
                f"`optimize` with {option('freeze', True)} makes constants of the variables "
                "that are only read"
            )
        is_returned = any(node.op == "_Retval" for node in graph.nodes)
        self._encode_inputs()
        for value in () if is_returned else graph.outputs:  # users fetch outputs by name
            node = value.producer
            if node and node.outputs[0] is value and self._is_free(value.name):
                scope.node_names[node] = scope.names.claim(value.name, is_valid=True)
        scope.encode()
        if not is_returned:
            self._mark_interface()
        whole = graph.source is not None and self._source.saved is None
        unused = self._source.functions.keys() - self._source.read_functions if whole else ()
        proto = GraphDef()
        self._store(proto, in_order_of(self._source.graph.node, scope.protos), unused)
        return proto

    def store_alone(self, proto: Proto, signature: Proto) -> str | None:
        """Returns the name of the node that gives variables their elements, if there are any."""
        scope, steps = self._scope, []
        self._encode_inputs()
        scope.encode()
        for name, spec in self._variables().items():
            assert spec.tensor is not None
            initial, code = scope.constant(f"{name}/initial", spec.tensor), code_of(spec.held.dtype)
            op, types = (
                ("Assign", {"T": code}) if spec.is_bare else ("AssignVariableOp", {"dtype": code})
            )
            step = scope.add(scope.names.claim(f"{name}/assign"), op, name, initial.name, **types)
            steps.append(f"^{step.name}")
        init = scope.add(scope.names.claim("init"), "NoOp", *steps).name if steps else None
        self._store(proto, scope.protos, ())
        self._store_signature(signature)
        signature.method_name = "tensorflow/serving/predict"
        return init

    def replace_in(self, meta_graph: Proto, signature: str | None) -> None:
        """The saver and other signatures keep their nodes, and any that they shared with ours."""
        graph, source, scope = self._graph, self._source, self._scope
        kept = self._unchanged()
        feeds = [v.source for v in graph.inputs if type(v.source) is Feed]
        shared = {*kept.values(), *(feed.node.name for feed in feeds if feed.is_placeholder)}
        roots = [name for name in source.nodes if name not in source.read_nodes]
        for name, other in meta_graph.signature_def.items():
            infos = (*other.inputs.values(), *other.outputs.values()) if name != signature else ()
            roots += [info.name for info in infos]
        for collection in meta_graph.collection_def.values():
            roots += collection.node_list.value
        others = source.needed_by(roots, shared)
        for name in _CONTEXTS if source.read_nodes - shared - others else ():
            meta_graph.collection_def.pop(name, None)
        scope.names.taken.update(others)
        for node, name in kept.items():
            scope.node_names[node] = scope.names.claim(name, is_valid=True)
        self._encode_inputs(in_source=True)
        scope.encode()
        order = {name: position for position, name in enumerate(source.nodes)}
        protos = [*(source.nodes[name] for name in others), *scope.protos]
        protos.sort(key=lambda proto: order.get(proto.name, len(order)))
        self._store(meta_graph.graph_def, protos, source.functions)
        if signature is not None:
            self._store_signature(meta_graph.signature_def[signature])

    def _unchanged(self) -> dict[Node, str]:
        """The names in the file of the nodes that still compute what they did there."""
        kept: dict[Node, str] = {}
        feedback = set(self._graph.feedback)

        def origin(value: Value) -> str | None:
            if isinstance(value.source, Feed):
                return str(value.source.node.name)
            if (node := value.producer) is None:
                return None
            return node.name if value in feedback else kept.get(node)

        for node in self._graph.nodes:
            proto: Proto = node.source
            is_own = isinstance(proto, NodeDef) and self._source.nodes.get(proto.name) is proto
            edges = zip(node.reads(), proto.input if is_own else (), strict=False)
            if is_own and all(origin(value) == node_of(edge) for value, edge in edges):
                kept[node] = proto.name
        return kept

    def _is_free(self, name: str) -> bool:
        return bool(NODE_NAME.fullmatch(name)) and name not in self._scope.names.taken

    def _variables(self) -> dict[str, Variable]:
        return {
            self._scope.node_names.get(node, node.name): node.spec
            for node in self._graph.nodes
            if isinstance(node.spec, Variable) and node.spec.tensor
        }

    def _encode_inputs(self, *, in_source: bool = False) -> None:
        scope = self._scope
        for value in self._graph.inputs:
            feed = value.source if isinstance(value.source, Feed) else None
            if feed and in_source and not feed.is_placeholder:
                scope.edges[value] = tensor_name(feed.node.name, feed.position)
                continue
            proto = scope.add("", "Placeholder", dtype=code_for(value))
            if feed and feed.is_placeholder:
                copy_node(feed.node, proto)
            is_kept = proto.name == value.name or (in_source and bool(proto.name))
            proto.name = scope.names.claim(proto.name if is_kept else value.name, is_valid=is_kept)
            if proto.op != "_Arg":
                self._store_type(value, proto)
            if value.data and not (in_source and proto.input):
                proto.op = "PlaceholderWithDefault"
                name = proto.input[0] if proto.input else f"{proto.name}/input"
                proto.input[:] = [scope.constant(name, value.data).name]
            elif not value.data and proto.input:
                proto.op = "Placeholder"
                proto.ClearField("input")
            scope.define(value, proto)

    def _store_type(self, value: Value, proto: Proto) -> None:
        fact = value.declared
        shape = fact.shape if fact and not fact.dtype.is_container else None
        if shape is not None or "shape" not in proto.attr:
            store_shape(shape, proto.attr["shape"].shape)
        if "_output_shapes" in proto.attr:
            store_output_shapes([value], proto)

    def _mark_interface(self) -> None:
        """Makes a reader find the graph's inputs and outputs under their names."""
        graph, scope = self._graph, self._scope
        for value in graph.outputs:
            if scope.edges[value] != value.name and self._is_free(value.name):
                name = scope.names.claim(value.name, is_valid=True)
                code = self._code(value)
                scope.define(value, scope.add(name, "Identity", scope.edges[value], T=code))
        for value in (*graph.inputs, *graph.outputs):
            proto, position = scope.defining[value]
            if scope.edges[value] != value.name:
                names = proto.attr[NAMES_MARK].list.s
                names.extend([b""] * (position + 1 - len(names)))
                names[position] = value.name.encode()
        for value in graph.outputs if set(graph.outputs) != set(sinks(graph)) else ():
            proto, position = scope.defining[value]
            proto.attr[OUTPUTS_MARK].list.i.append(position)

    def _code(self, value: Value) -> int:
        """A value's element type, as its node has it: the IR does not tell qint8 from int8."""
        proto, position = self._scope.defining.get(value, (None, 0))
        outputs = (proto and self._source.outputs.of(proto)) or ()
        return (position < len(outputs) and outputs[position].code) or code_for(value)

    def _store_signature(self, signature: Proto) -> None:
        sides = (self._graph.inputs, signature.inputs), (self._graph.outputs, signature.outputs)
        for values, infos in sides:
            for name in infos.keys() - {value.name for value in values}:
                del infos[name]
            for value in values:
                info, edge = infos[value.name], self._scope.edges[value]
                shape = value.declared.shape if value.declared else None
                if shape is not None or not info.name:
                    store_shape(shape, info.tensor_shape)
                info.name, info.dtype = edge if ":" in edge else f"{edge}:0", self._code(value)

    def _store(self, proto: Proto, nodes: list[Proto], functions: Iterable[str]) -> None:
        """Stores `nodes` and `functions`, with every function that they need."""
        source = self._source
        available: Mapping[str, Proto] = {**source.functions, **self._library.functions}
        needed, pending = set(), [*functions, *_callees(nodes)]
        while pending:
            if (name := pending.pop()) in available and name not in needed:
                needed.add(name)
                pending += _callees(available[name].node_def)
        proto.ClearField("node")
        proto.node.extend(nodes)
        if source.graph.HasField("versions"):
            proto.versions.CopyFrom(source.graph.versions)
        if needed or source.graph.HasField("library"):
            library = proto.library
            library.CopyFrom(source.graph.library)
            library.ClearField("function")
            library.function.extend(available[name] for name in available if name in needed)
            for position, pair in reversed(list(enumerate(library.gradient))):
                if not needed >= {pair.function_name, pair.gradient_func}:
                    del library.gradient[position]


def _callees(nodes: Iterable[Proto]) -> list[str]:
    """The names in `nodes` that may be those of functions."""
    names = []
    for node in nodes:
        names += [node.op, *(f.name for item in node.attr.values() for f in functions_in(item))]
    return names
