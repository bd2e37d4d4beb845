"""A plan on disk: a folder with plan.json and a model for each piece."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from tensorplan import formats
from tensorplan.errors import TensorplanError, UsageError, holding_warnings
from tensorplan.files import Chunk, holds, locked, same_file, write_atomically
from tensorplan.formats.folders import PLAN_FILE
from tensorplan.formats.footprint import outside_constants
from tensorplan.ir import Model
from tensorplan.preprocessing.stored import Preprocessing, encoded
from tensorplan.records import Record

_EXTRAS = ("preprocessing", "compiled")  # the tables that name a file which is no piece
_DRAFT = ".plan-draft-"
_COPIED_BYTES = 1 << 22  # at a time


def write_folder(
    models: Iterable[Model],
    document: Mapping[str, Any],
    folder: Path,
    source: Path,
    preprocessing: Preprocessing | None = None,
    compiled: bytes | None = None,
) -> None:
    """Writes a plan, such that plan.json always names a whole one: the old or the new.

    It deletes only what the old plan.json names. A second writer waits for the first.
    `compiled` is the whole model as a vendor's compiler made it.
    """
    extras = {"preprocessing": encoded(preprocessing)} if preprocessing else {}
    extras |= {"compiled": compiled} if compiled else {}
    check_writable(folder, source)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        _replace_plan(models, document, folder, _old_files(folder, source), extras)


def _replace_plan(
    models: Iterable[Model],
    document: Mapping[str, Any],
    folder: Path,
    old: set[Path],
    extras: Mapping[str, bytes],
) -> None:
    """The new pieces want the old ones' names. So they are written into a hidden folder, and
    plan.json names them there while they are copied into place."""
    draft, index = Path(mkdtemp(dir=folder, prefix=_DRAFT)), folder / PLAN_FILE

    def in_draft(fields: Mapping[str, Any]) -> dict[str, Any]:
        return {**fields, "file": f"{draft.name}/{fields['file']}"}

    moved: dict[str, Any] = {"pieces": list(map(in_draft, document["pieces"]))}
    interim = [b""]
    try:
        for model, piece in zip(models, document["pieces"], strict=True):
            model.dialect.write(model, draft / piece["file"])
        for key, contents in extras.items():
            (draft / document[key]["file"]).write_bytes(contents)
            moved[key] = in_draft(document[key])
        targets = {folder / path.name for path in draft.iterdir()}
        for path in sorted(targets - old):
            if path.exists() or path.is_symlink():
                raise UsageError(f"'{path.name}' is in the way, and is no part of a plan; move it")
        replaced = sorted(path.name for path in old | targets)  # for whoever finds this unfinished
        interim = [json.dumps({**document, **moved, "replacing": replaced}).encode()]
        write_atomically({index: interim})
        for path in old:
            _delete(path)
        new = {folder / p.relative_to(draft): p for p in sorted(draft.rglob("*")) if p.is_file()}
        for parent in {path.parent for path in new}:
            parent.mkdir(parents=True, exist_ok=True)
        files: dict[Path, Iterable[Chunk]] = {path: _contents(copy) for path, copy in new.items()}
        write_atomically(files | {index: [json.dumps(document, indent=1).encode()]})
    finally:
        if not holds(index, interim):
            shutil.rmtree(draft)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _contents(path: Path) -> Iterator[Chunk]:
    with path.open("rb") as file:
        while chunk := file.read(_COPIED_BYTES):
            yield chunk


def check_writable(folder: Path, source: Path) -> None:
    """Raises now what `write_folder` would raise later, and leaves nothing behind."""
    if folder.exists() and not folder.is_dir():
        raise UsageError("this is a file, and a plan needs a folder")
    _named_files(folder, source)
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    Path(mkdtemp(dir=nearest, prefix=".plan-test-")).rmdir()


def _old_files(folder: Path, source: Path) -> set[Path]:
    """What a new plan replaces: the old pieces, their weights, and drafts that were left."""
    named = _named_files(folder, source)
    weights: set[Path] = set()
    for path in named:
        with suppress(TensorplanError), holding_warnings():
            outside = (data.outside_path for data in outside_constants(formats.load(str(path))))
            weights.update(folder / p.name for p in outside if p and p.name.startswith(path.name))
    return {*named, *weights, *folder.glob(f"{_DRAFT}*")}


def _named_files(folder: Path, source: Path) -> set[Path]:
    """The pieces that plan.json names. A file that the user put in a piece's place is theirs."""
    if not (folder / PLAN_FILE).exists():
        return set()
    try:
        record = Record.of_json(folder / PLAN_FILE)
        record.get("pieces", list)
        names = [piece.get("file", str) for piece in record.tables("pieces")]
        names += record.items("replacing", str)
        names += [record.table(key).get("file", str, "") for key in _EXTRAS]
    except TensorplanError as error:
        raise UsageError(
            f"its {PLAN_FILE} is no plan; remove it, or choose another folder"
        ) from error
    paths = {folder / name for name in names if name.startswith("piece-") and "\0" not in name}
    paths = {path for path in paths if path.parent == folder}
    if any(same_file(source, path) for path in (folder, *paths)):
        raise UsageError("the model is a piece of the plan in this folder; choose another folder")
    return paths
