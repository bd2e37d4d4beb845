"""Running an exported PyTorch program, one op at a time, from its JSON and its raw weights.

`torch.export.load` would unpickle what a file brings, and evaluate its formulas as code. This only
calls PyTorch's own tensor ops, and a few of Python's on sizes.
"""

import math
import operator
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from tensorplan.engines.base import RunError, engine_errors
from tensorplan.errors import needing
from tensorplan.formats.pytorch.arguments import decoded, names_in
from tensorplan.formats.pytorch.types import Json, dtype_of
from tensorplan.formats.pytorch.weights import WeightedProgram
from tensorplan.ir import Array, DType

_ON_SIZES = {
    "_operator": (
        operator,
        "add sub mul neg pos mod pow floordiv truediv eq ne lt le gt ge and_ or_ getitem",
    ),
    "math": (math, "ceil floor trunc sqrt"),
}
_SYMBOLIC: dict[str, Callable[..., Any]] = {
    "torch.sym_int": int,
    "torch.sym_float": float,
    "torch.sym_max": max,
    "torch.sym_min": min,
    "torch.sym_not": operator.not_,
    "torch.sym_ite": lambda condition, yes, no: yes if condition else no,
    "torch.sym_sum": sum,
    "torch.sym_sqrt": math.sqrt,
}


@cache
def _torch() -> Any:
    with needing("torch", "running a PyTorch model"):
        import torch
    return torch


_REACH_OUTSIDE = ("from_file", "_print")
_MEMORY_FORMATS = {2: "channels_last", 3: "channels_last_3d", 4: "preserve_format"}
_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "as_complex": lambda held: complex(held["real"], held["imag"]),
    "as_scalar_type": lambda code: getattr(_torch(), dtype_of(code)),
    "as_memory_format": lambda code: getattr(
        _torch(), _MEMORY_FORMATS.get(code, "contiguous_format")
    ),
    "as_layout": lambda _: _torch().strided,
    "as_device": lambda _: _torch().device("cpu"),
    "as_graph": lambda held: lambda *operands: _call(held["graph"], operands),
}
_WITHOUT_GRADIENTS = "torch.ops.higher_order.wrap_with_set_grad_enabled"
_UPDATED = ".update"
_KEYWORD = 2  # ArgumentKind


def as_array(tensor: Any) -> Array:
    """A view of a tensor's elements, on the CPU."""
    torch, tensor = _torch(), tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy().view(DType.BFLOAT16.numpy))
    return np.asarray(tensor.resolve_conj().numpy())


def as_tensor(array: Array) -> Any:
    torch = _torch()
    if array.dtype.name == DType.BFLOAT16:
        return as_tensor(array.view(np.int16)).view(torch.bfloat16)
    with warnings.catch_warnings(action="ignore"):  # of arrays that are read-only
        return torch.from_numpy(array)


def run_program(
    program: WeightedProgram, feeds: Mapping[str, Array], forced: Callable[[str], Array | None]
) -> Iterator[tuple[str, Array]]:
    """Gives each tensor of the main graph in turn, as a view that later ops may write to.

    Where `forced` gives an array for a tensor's name, the ops that follow read that instead.
    """
    module = program.document["graph_module"]
    graph, scope = module["graph"], _Scope(module["graph"])
    with engine_errors("pytorch", "run"):
        writes = any(_writes(node["target"]) for node in _all_nodes(graph))
        for given, spec in zip(graph["inputs"], module["signature"]["input_specs"], strict=True):
            ((kind, fields),) = spec.items()
            for name in names_in(given):
                stored = fields.get(f"{kind}_name")
                array = feeds[name] if stored is None else program.weights[stored]
                tensor = as_tensor(array.copy() if writes and kind != "parameter" else array)
                scope.values[name] = tensor if "as_tensor" in given else tensor.item()
        for own, name in scope.results(graph):
            if isinstance(tensor := own.values.get(name), _torch().Tensor):
                yield name, as_array(tensor)
                # A write to a view must still reach the tensor that it is a view of.
                is_shared = writes and (tensor._is_view() or name.endswith(_UPDATED))
                if not is_shared and (replacement := forced(name)) is not None:
                    own.values[name] = _torch().empty_like(tensor).copy_(as_tensor(replacement))


class _Scope:
    """The values of one graph while it runs."""

    def __init__(self, graph: Json, operands: Iterable[Any] = ()) -> None:
        pairs = zip(graph["inputs"], operands, strict=False)
        self.values = {name: x for parameter, x in pairs for name in names_in(parameter)}
        self._last_readers = {
            name: id(node) for node in graph["nodes"] for name in _read_by(node)
        } | dict.fromkeys(names_in(*graph["outputs"]), 0)

    def results(self, graph: Json) -> Iterator[tuple["_Scope", str]]:
        """Runs a graph, and pauses at each result. A block under `no_grad` is part of it."""
        own = set(
            names_in(*graph["inputs"], *(y for node in graph["nodes"] for y in node["outputs"]))
        )
        for node in graph["nodes"]:
            if node["target"] == _WITHOUT_GRADIENTS:
                _, body, *operands = (given["arg"] for given in node["inputs"])
                inner = _Scope(body := body["as_graph"]["graph"], map(self.argument, operands))
                yield from (each for each in inner.results(body) if each[1] not in own)
                result = list(map(inner.argument, body["outputs"]))
            else:
                result = self._result_of(node)
            yield from ((self, name) for name in self._store(node["outputs"], result))
            if _writes(node["target"]):
                yield from ((self, name) for name in self._written_bases(node))
            for name in _read_by(node):
                if self._last_readers[name] == id(node):
                    self.values.pop(name, None)

    def _result_of(self, node: Json) -> Any:
        positional, keywords = list[Any](), dict[str, Any]()
        for given in node["inputs"]:
            # Schemas name every argument, but `self` and `from` cannot be passed by name.
            if given["name"] and (keywords or given.get("kind") == _KEYWORD):
                keywords[given["name"]] = self.argument(given["arg"])
            else:
                positional.append(self.argument(given["arg"]))
        with _torch().no_grad():
            return _function(node["target"])(*positional, **keywords)

    def _store(self, outputs: list[Json], result: Any) -> list[str]:
        is_list = len(outputs) == 1 and isinstance(next(iter(outputs[0].values())), list)
        results = result if isinstance(result, tuple | list) and not is_list else [result]
        for output, item in zip(outputs, results, strict=False):
            items = item if isinstance(item, tuple | list) else [item]
            self.values.update(zip(names_in(output), items, strict=False))
        return names_in(*outputs)

    def _written_bases(self, node: Json) -> Iterator[str]:
        """The tensors that a node has changed through a view, as the reader names them then."""
        base = getattr(self.values.get(next(iter(_read_by(node)), "")), "_base", None)
        for name, tensor in list(self.values.items()):
            if base is not None and tensor is base and name + _UPDATED not in self.values:
                self.values[name + _UPDATED] = tensor
                yield name + _UPDATED

    def argument(self, argument: Json) -> Any:
        return decoded(argument, self.values.__getitem__, _CONVERTERS)


def _call(graph: Json, operands: Iterable[Any]) -> list[Any]:
    scope = _Scope(graph, operands)
    deque(scope.results(graph), maxlen=0)
    return list(map(scope.argument, graph["outputs"]))


def _read_by(node: Json) -> list[str]:
    return names_in(*(given["arg"] for given in node["inputs"]))


def _all_nodes(graph: Json) -> Iterator[Json]:
    for node in graph["nodes"]:
        yield node
        for given in node["inputs"]:
            if "as_graph" in given["arg"]:
                yield from _all_nodes(given["arg"]["as_graph"]["graph"])


def _writes(target: str) -> bool:
    function = None if target == _WITHOUT_GRADIENTS else _function(target)
    return bool((schema := getattr(function, "_schema", None)) and schema.is_mutable)


def is_allowed(target: str) -> bool:
    """Whether a program from a file may call this."""
    with suppress(RunError):
        return target == _WITHOUT_GRADIENTS or bool(_function(target))
    return False


@cache
def _function(target: str) -> Callable[..., Any]:
    torch = _torch()
    match target.split("."):
        case ["torch", "ops", "higher_order", "cond"]:
            return lambda condition, yes, no, operands: (yes if condition else no)(*operands)
        case ["torch", "ops", "higher_order", "wrap_with_autocast"]:
            return _with_autocast
        case ["torch", "ops", "aten" | "prims" as domain, op, overload] if op not in _REACH_OUTSIDE:
            name = f"{domain}::{op}" if overload == "default" else f"{domain}::{op}.{overload}"
            if torch._C._dispatch_has_kernel(name):  # TorchScript's ops, which write files, do not
                if op.startswith(("_assert", "sym_constrain")):
                    return lambda *_, **__: None
                function: Callable[..., Any] = getattr(getattr(torch.ops, domain), op)
                return getattr(function, overload)  # type: ignore[no-any-return]
        case [module, name] if module in _ON_SIZES and name in _ON_SIZES[module][1].split():
            return getattr(_ON_SIZES[module][0], name)  # type: ignore[no-any-return]
    if target not in _SYMBOLIC:
        raise RunError(f"it calls {target:.100}, and only PyTorch's own tensor ops are run")
    return _SYMBOLIC[target]


def _with_autocast(_: str, dtype: Any, is_on: bool, __: bool, body: Any, *operands: Any) -> Any:
    with _torch().autocast("cpu", dtype if is_on else None, is_on):
        return body(*operands)
