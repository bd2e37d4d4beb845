"""From a module or a program of `torch.export` to an ONNX file that is checked against it."""

import logging
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import torch
from torch.fx.experimental import _config as shape_settings
from torch.utils import _pytree as pytree

from tensorplan import formats
from tensorplan.engines.pytorch import as_array
from tensorplan.engines.sessions import open_file
from tensorplan.errors import ModelError
from tensorplan.evaluation.arrays import shapes_of
from tensorplan.evaluation.metrics import ErrorMeter, largest_error
from tensorplan.exporting.cache import cause_of
from tensorplan.formats.pytorch.exporting import export

_OPSET = 20
_SAME_WITHIN = 1e-3  # a relative L2 distance; deep models add up their rounding
# It warns of each op of torchvision, if that is not installed.
logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)
_Named = Mapping[str, Any]


def traced(module: Any, example_inputs: Any, dynamic_shapes: Any = None) -> Any:
    """Without `dynamic_shapes`, each dim stays open if the module allows it."""
    if dynamic_shapes is None:
        is_several = isinstance(example_inputs, tuple | list | Mapping)
        given = example_inputs if is_several else (example_inputs,)
        given = dict(given) if isinstance(given, Mapping) else tuple(given)
        dynamic_shapes = pytree.tree_map(_all_open, given)
    with shape_settings.patch(backed_size_oblivious=True):  # or an example's 1 would be fixed
        return export(module, example_inputs, dynamic_shapes)


def _all_open(leaf: Any) -> dict[int, Any] | None:
    is_tensor = isinstance(leaf, torch.Tensor)
    return dict.fromkeys(range(leaf.ndim), torch.export.Dim.AUTO) if is_tensor else None


def as_tensors(arrays: _Named) -> dict[str, Any]:
    return {name: torch.as_tensor(array) for name, array in arrays.items()}


def write_onnx(
    program: Any,
    path: Path,
    axes: Mapping[str, Mapping[int, str]] | None = None,
    outputs: Sequence[str] | None = None,
) -> None:
    """`axes` has the inputs' names, each with names for its open axes."""
    try:
        with warnings.catch_warnings(action="ignore"):
            exported = torch.onnx.export(
                program,
                input_names=[*axes] if axes else None,
                output_names=outputs,
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise ModelError(f"the export failed: {cause_of(error)}") from error
    _name_dims(exported.model.graph, axes or {})
    exported.save(path, external_data=True)


def _name_dims(graph: Any, axes: Mapping[str, Mapping[int, str]]) -> None:
    """PyTorch calls them s77 and the like. Inner tensors lose their shapes, and stack traces go."""
    names: dict[str, str] = {}
    for value in graph.inputs:
        for axis, dim in enumerate(value.shape or ()):
            usual = f"{value.name}_{axis}" if axis or "batch" in names.values() else "batch"
            if str(dim).isidentifier():
                names.setdefault(str(dim), axes.get(value.name, {}).get(axis, usual))
    ends = {*graph.inputs, *graph.outputs}
    for node in graph.all_nodes():
        node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)
        for value in set(node.outputs) - ends:
            value.shape = None

    def renamed(dim: Any) -> int | str | None:
        if str(dim).isdecimal():  # which PyTorch may have left as a symbol
            return int(str(dim))
        formula: str | None = dim.value
        return formula and re.sub(r"\w+", lambda word: names.get(word[0], word[0]), formula)

    for value in ends:
        if value.shape is not None:
            value.shape = type(value.shape)(map(renamed, value.shape))


def check_export(path: Path, cases: Sequence[tuple[_Named, _Named]]) -> None:
    """Each case has inputs, and PyTorch's outputs for them, in the file's order."""
    model = formats.load(str(path))
    inputs, outputs = (
        [v.name for v in values] for values in (model.graph.inputs, model.graph.outputs)
    )
    arrays = [(_arrays(inputs, given), _arrays(outputs, expected)) for given, expected in cases]
    meter = ErrorMeter(model)
    for feeds, expected in arrays:
        meter.learn(feeds, expected)
    with closing(open_file(model, path)) as session:
        for feeds, expected in arrays:
            error, name = largest_error([meter.error(feeds, expected, session(feeds))])
            if error > _SAME_WITHIN:
                raise ModelError(
                    f"the export failed its check: at {shapes_of(feeds)}, '{name}' is off from "
                    f"PyTorch's by {error:.2g}. A module must be in eval mode, and draw no noise"
                )


def _arrays(names: Sequence[str], tensors: _Named) -> dict[str, Any]:
    return dict(zip(names, map(as_array, tensors.values()), strict=True))


def export_program(program: Any, path: Path) -> None:
    write_onnx(program, path)
    if not (cases := list(_seeded_cases(program))):
        raise ModelError("the export cannot be checked, as PyTorch does not run the program")
    check_export(path, cases)


def _seeded_cases(program: Any) -> Iterator[tuple[_Named, _Named]]:
    """At the example's sizes, and with each open dim larger, where PyTorch takes that."""
    module, random = program.module(), torch.Generator().manual_seed(0)
    wanted = program.graph_signature.user_inputs
    facts = {
        node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"
    }
    for grown in (0, 1, 32):
        leaves = [_seeded(facts.get(name, name), grown, random) for name in wanted]
        arguments, keywords = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
        with suppress(AssertionError, IndexError, RuntimeError, ValueError), torch.no_grad():
            results = pytree.tree_leaves(module(*_copies(arguments), **_copies(keywords)))
            yield _tensors_among(leaves), _tensors_among(list(map(_as_result, results)))


def _seeded(fact: Any, grown: int, random: Any) -> Any:
    if not isinstance(fact, torch.Tensor):
        return fact
    shape = [dim if isinstance(dim, int) else (dim.node.hint or 2) + grown for dim in fact.shape]
    if grown > 1 and shape and not isinstance(fact.shape[0], int):
        shape[0] -= grown - 2  # a batch has no stride to keep to
    if fact.dtype.is_floating_point:
        return torch.randn(shape, generator=random).to(fact.dtype)
    return torch.ones(shape, dtype=fact.dtype)


def _as_result(leaf: Any) -> Any:
    """ONNX gives a size that the module returns as a tensor."""
    return torch.tensor(leaf) if isinstance(leaf, int | float) else leaf


def _copies(tree: Any) -> Any:
    """As a program may write to its inputs."""
    return pytree.tree_map_only(torch.Tensor, torch.clone, tree)


def _tensors_among(leaves: Sequence[Any]) -> dict[str, Any]:
    return {str(at): leaf for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)}
