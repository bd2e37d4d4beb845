"""Loading and saving."""

import copyreg
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from tensorplan import formats
from tensorplan.errors import UsageError, blaming
from tensorplan.formats.folders import plan_file_at
from tensorplan.heap import gc_paused
from tensorplan.ir import Model
from tensorplan.scratch import new_folder, scratch_folder

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch.export import ExportedProgram
    from torch.nn import Module
    from torch.onnx import ONNXProgram

ModelSource: TypeAlias = (
    "Model | str | os.PathLike[str] | ModelProto | ExportedProgram | ONNXProgram | Module"
)

_MODULE = "torch.nn.modules.module.Module"
_FILE = re.compile(r"\.(onnx|onnxtxt|tflite|pb|pbtxt|pt2|json|gguf)$", re.IGNORECASE)
# By the package that defines a class, which is then recognised without importing it.
_EXPORTS = {
    "keras": "write a SavedModel with `model.export(folder)`",
    "tensorflow": "write a SavedModel with tf.saved_model.save",
    "tensorplan": "the result of `optimize` has its model as `.model`",
}


def load(
    source: ModelSource,
    *,
    signature: str | None = None,
    example_inputs: object = None,
    dynamic_shapes: object = None,
) -> Model:
    """Reads a model from a path, `hf://owner/repo/path`, an `onnx.ModelProto`, or PyTorch's
    `ExportedProgram` or `ONNXProgram`. A folder or repository with a `config.json` is traced.
    The folder of a plan with one piece gives that piece.

    A PyTorch module needs `example_inputs`: a tensor, a tuple or a dict. `dynamic_shapes` goes to
    `torch.export.export` with them.

    `signature` picks an entry point of a SavedModel or a TFLite file. Weights are read when needed,
    so once another program has written over the file, the model must be loaded again.
    """
    if _MODULE in _classes(source):
        return _from_module(source, example_inputs, dynamic_shapes)
    if example_inputs is not None or dynamic_shapes is not None:
        raise UsageError("example_inputs and dynamic_shapes are only for a PyTorch module")
    with gc_paused():
        if isinstance(source, str | os.PathLike):
            if plan_file := plan_file_at(source):
                return replace(_only_piece(plan_file), origin=os.fspath(source))
            _refuse_bare_repository(os.fspath(source))
            return formats.load(os.fspath(source), signature)
        if signature is not None:
            raise UsageError("a signature can be chosen only while a file is read")
        if not isinstance(source, Model):
            return _from_memory(source)
    source.files.check_mapped()
    return source


def load_runnable(
    source: ModelSource, *, signature: str | None = None, example: Mapping[str, Any] | None = None
) -> Model:
    """`load`, for a command that runs or writes the model. One from PyTorch is exported to ONNX.

    `example` has arrays by the names of a module's arguments.
    """
    from tensorplan.exporting.repositories import exported_repository, repository_at
    from tensorplan.exporting.sources import exported, read_export
    from tensorplan.report.terminal import progress

    if isinstance(source, str | os.PathLike) and not plan_file_at(source):
        with blaming(address := os.fspath(source)):
            if location := repository_at(address):
                return read_export(exported_repository(location, progress), address)
    if example and _MODULE in _classes(source):
        from tensorplan.exporting.programs import as_tensors

        model = load(source, example_inputs=as_tensors(example))
    else:
        model = load(source, signature=signature)
    if model.dialect.name != "pytorch":
        return model
    with blaming(model.origin):
        return exported(model, progress)


def _refuse_bare_repository(address: str) -> None:
    is_like_one = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", address) and not _FILE.search(address)
    if is_like_one and not Path(address).exists():
        raise UsageError(
            f"{address}: there is no such file or folder. "
            f"For a repository on the Hugging Face Hub, write hf://{address}"
        )


def _only_piece(plan_file: Path) -> Model:
    from tensorplan.plans.schema import read_plan

    first, *others = read_plan(plan_file).pieces
    if others:
        raise UsageError(
            f"{plan_file.parent}: this is a plan of {len(others) + 1} pieces, which only `run` "
            f"takes; name one of them, such as '{first.path.name}'"
        )
    return first.model


def _classes(source: object) -> list[str]:
    return [f"{kind.__module__}.{kind.__name__}" for kind in type(source).__mro__]


def _from_module(module: object, example_inputs: object, dynamic_shapes: object) -> Model:
    from tensorplan.exporting.sources import InMemory
    from tensorplan.formats.pytorch.exporting import export

    if example_inputs is None:
        raise UsageError(
            "a PyTorch module has no graph until it is traced; "
            "pass tensorplan.load(module, example_inputs=(x,))"
        )
    program = export(module, example_inputs, dynamic_shapes)
    source = InMemory(module, example_inputs, dynamic_shapes)
    return replace(_from_memory(program), origin=type(module).__name__, source=source)


def _from_memory(source: Any) -> Model:
    classes = _classes(source)
    if "torch.export.exported_program.ExportedProgram" in classes:
        from tensorplan.exporting.sources import InMemory
        from tensorplan.formats.pytorch.exporting import program_of
        from tensorplan.formats.pytorch.reader import read_program

        return replace(read_program(program_of(source)), source=InMemory(source))
    if classes[0].startswith("torch.onnx.") and classes[0].endswith(".ONNXProgram"):
        source = source.model_proto

    from onnx import ModelProto

    from tensorplan.formats.onnx import from_proto

    if isinstance(source, ModelProto):
        return from_proto(source)
    packages = (name.partition(".")[0] for name in classes)
    cure = next((f"; {_EXPORTS[package]}" for package in packages if package in _EXPORTS), "")
    raise UsageError(f"expected a model or its path, found {type(source).__name__}{cure}")


def save(model: ModelSource, path: str | os.PathLike[str]) -> None:
    """Writes a model in its own format, or one from PyTorch as ONNX. `path` may be its own file."""
    loaded, target = load_runnable(model), Path(path).expanduser()
    with blaming(path), gc_paused():
        formats.check_name(loaded, target)
        target.parent.mkdir(parents=True, exist_ok=True)
        loaded.dialect.write(loaded, target)


def _as_files(model: Model) -> tuple[Callable[..., Model], tuple[Any, ...]]:
    """A model is pickled as the files that `save` writes."""
    name = f"model{model.dialect.suffix}"
    with scratch_folder() as folder:
        save(model, folder / name)
        paths = (path for path in folder.rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return _from_files, (files, name, model.origin, model.signature)


def _from_files(files: Mapping[str, bytes], name: str, origin: str, signature: str | None) -> Model:
    """The files stay in a temporary folder until the program ends, as weights are read late."""
    folder = new_folder()
    for relative, contents in files.items():
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        (folder / relative).write_bytes(contents)
    return replace(load(folder / name, signature=signature), origin=origin)


copyreg.pickle(Model, _as_files)
