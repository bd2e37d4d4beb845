"""A plan on disk: a folder with plan.json and a model for each piece."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

from tensorplan import formats
from tensorplan.errors import (
    TensorplanError,
    UsageError,
    blaming,
    holding_warnings,
)
from tensorplan.files import Chunk, holds, map_file, write_atomically
from tensorplan.ir import UNKNOWN, Dim, DType, Fact, Model, Value
from tensorplan.ir.dims import parse
from tensorplan.placement.engine import Engine
from tensorplan.placement.extraction import piece_models
from tensorplan.placement.plan import Plan
from tensorplan.records import Record

PLAN_VERSION = 1
TUNED_PLAN_VERSION = 2  # its pieces have engines, which a reader of version 1 would ignore
PLAN_FILE = "plan.json"
_DRAFT = ".plan-draft-"
_PIECE = re.compile(r"piece-\d+-(host|delegate)(\..*)?")


class StoredPiece(NamedTuple):
    model: Model
    path: Path
    delegated: bool = False
    planned_ms: float = 0  # 0 where the plan has no time for it
    engine: Engine | None = None  # that it was tuned for


@dataclass(frozen=True)
class StoredPlan:
    inputs: list[Value]
    outputs: list[str]
    pieces: list[StoredPiece]
    optional: frozenset[str] = frozenset()  # inputs that have a default
    values: Mapping[str, object] = field(default_factory=dict)  # pinned when it was planned
    delegate: str = ""  # empty for a lone model, tuned or not
    backend: str | None = None
    provider: str | None = None
    max_error: float | None = None  # by which a tuned plan may differ from its original
    processor: str = ""  # that it was tuned on


def piece_files(plan: Plan) -> list[str]:
    digits, suffix = len(str(len(plan.pieces))), plan.loaded.model.dialect.suffix
    return [
        f"piece-{index:0{digits}}-{'delegate' if piece.delegated else 'host'}{suffix}"
        for index, piece in enumerate(plan.pieces)
    ]


def write_plan(plan: Plan, document: Mapping[str, Any], folder: Path) -> None:
    write_folder(piece_models(plan), document, folder, Path(plan.loaded.model.origin))


def write_folder(
    models: Iterable[Model], document: Mapping[str, Any], folder: Path, source: Path
) -> None:
    """Writes a plan, such that plan.json always names a whole one: the old or the new.

    The new pieces want the old ones' names. So they are written into a hidden folder, and
    plan.json names them there while they are copied into place.
    """
    old = _old_files(folder, source)
    folder.mkdir(parents=True, exist_ok=True)
    draft, index = Path(mkdtemp(dir=folder, prefix=_DRAFT)), folder / PLAN_FILE
    moved = [{**piece, "file": f"{draft.name}/{piece['file']}"} for piece in document["pieces"]]
    interim = [json.dumps({**document, "pieces": moved}).encode()]
    try:
        for model, piece in zip(models, document["pieces"], strict=True):
            model.dialect.write(model, draft / piece["file"])
        if index.exists():
            write_atomically({index: interim})
        for path in old:
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        new = {folder / p.relative_to(draft): p for p in sorted(draft.rglob("*")) if p.is_file()}
        for parent in {path.parent for path in new}:
            parent.mkdir(parents=True, exist_ok=True)
        files: dict[Path, Iterable[Chunk]] = {path: _contents(copy) for path, copy in new.items()}
        write_atomically(files | {index: [json.dumps(document, indent=1).encode()]})
    finally:
        if not holds(index, interim):
            shutil.rmtree(draft)


def _contents(path: Path) -> Iterator[Chunk]:
    yield map_file(path)


def check_writable(folder: Path, source: Path) -> None:
    """Raises now what `write_folder` would raise later, and leaves nothing behind."""
    _old_files(folder, source)
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    Path(mkdtemp(dir=nearest, prefix=_DRAFT)).rmdir()


def _old_files(folder: Path, source: Path) -> list[Path]:
    """The pieces and drafts that a new plan replaces. Nothing else may be in its way."""
    if folder.exists() and not folder.is_dir():
        raise UsageError("this is a file, and a plan needs a folder")
    pieces = [path for path in folder.glob("piece-*") if _PIECE.fullmatch(path.name)]
    if source.expanduser().resolve() in (path.resolve() for path in pieces):
        raise UsageError("the model is a piece of the plan in this folder; choose another folder")
    pieces += folder.glob(f"{_DRAFT}*")
    if not (folder / PLAN_FILE).exists():
        return pieces
    try:
        Record.of_json(folder / PLAN_FILE).get("pieces", list)
    except TensorplanError as error:
        raise UsageError(
            f"its {PLAN_FILE} is no plan; remove it, or choose another folder"
        ) from error
    return pieces


def plan_file_at(path: Path) -> Path | None:
    """Where the plan is, if `path` names a plan and not a model."""
    if (path / PLAN_FILE).exists() or any(path.glob("piece-*")):
        return path / PLAN_FILE
    return path if path.suffix.lower() == ".json" else None


def read_plan(path: Path) -> StoredPlan:
    """Loads the pieces, and checks that each gets all that it reads."""
    with blaming(path):
        if not _is_inside(path, path.parent):
            raise UsageError("this is a link that leads out of the plan's folder")
        record = Record.of_json(path)
        for key, kind in (("version", int), ("inputs", list), ("outputs", list), ("pieces", list)):
            record.get(key, kind)
        record.version(TUNED_PLAN_VERSION)
        inputs = {table.get("name", str): table for table in record.tables("inputs")}
        given = set(inputs)
        pieces = [_piece(table, path.parent, given) for table in record.tables("pieces")]
        if not pieces:
            raise record.misfit("pieces", "is empty")
        outputs = record.items("outputs", str)
        _check_given(record, "outputs", outputs, given)
        delegate, is_tuned = record.table("delegate"), pieces[0].engine is not None
        return StoredPlan(
            list(map(_input, inputs.values())),
            outputs,
            pieces,
            frozenset(name for name, table in inputs.items() if table.get("optional", bool, False)),
            {
                name: table.get("value", object)
                for name, table in inputs.items()
                if "value" in table
            },
            delegate.get("name", str, "") or ("" if is_tuned else "the delegate"),
            delegate.get("backend", str, "") or None,
            delegate.get("provider", str, "") or None,
            record.number("max_error", or_zero=True) if "max_error" in record else None,
            record.get("processor", str, ""),
        )


def _piece(record: Record, folder: Path, given: set[str]) -> StoredPiece:
    """Reads a stored piece, and adds its outputs to `given`."""
    file, delegated = record.get("file", str), record.get("delegated", bool)
    path = (folder / file).absolute()
    parts = chain([path], path.glob("**/*"))  # a SavedModel is a folder
    if "\0" in file or not all(_is_inside(part, folder) for part in parts):
        raise record.error("file", "inside the plan's folder")
    if not path.exists():
        raise record.misfit("file", f"names '{file}', which is not there")
    with holding_warnings() as gaps:  # of weights that are missing, or outside the model's folder
        model = formats.load(str(path))
    if gaps:
        raise record.misfit("file", f"names '{file}', which is not whole: {gaps[0]}")
    read = [value.name for value in model.graph.inputs if not value.data]
    made = [value.name for value in model.graph.outputs]
    if stray := set(record.items("inputs", str)).symmetric_difference(read):
        raise record.misfit("inputs", f"and the inputs of '{file}' differ in '{min(stray)}'")
    if stray := set(record.items("outputs", str)).difference(made):
        raise record.misfit("outputs", f"has '{min(stray)}', which '{file}' does not give")
    _check_given(record, "inputs", read, given)
    given.update(made)
    engine = Engine.read(record.table("engine")) if "engine" in record else None
    return StoredPiece(model, path, delegated, record.number("latency_ms", 0, or_zero=True), engine)


def _check_given(record: Record, key: str, names: Iterable[str], given: set[str]) -> None:
    for name in names:
        if name not in given:
            raise record.misfit(key, f"has '{name}', which no input or earlier piece gives")


def _is_inside(path: Path, folder: Path) -> bool:
    return folder.resolve() in path.resolve().parents


def _input(record: Record) -> Value:
    alias = record.get("alias", str, "") or None
    return Value(record.get("name", str), declared=_fact(record), alias=alias)


def _fact(record: Record) -> Fact:
    name = record.get("dtype", str, DType.UNKNOWN.value)
    if name not in list(DType):
        raise record.error("dtype", "a NumPy type")

    def dim(size: object) -> Dim:
        if size is None or isinstance(size, str):
            return parse(size) if size else UNKNOWN
        if type(size) is not int or size < 0:
            raise record.error("shape", "a list of sizes, formulas and nulls")
        return size

    shape = tuple(map(dim, record.items("shape", object))) if "shape" in record else None
    return Fact(DType(name), shape)
