"""`compile`."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tensorplan.api.arguments import GivenDims, GivenShapes, GivenValues, pins_of
from tensorplan.api.result import Checked, Deferred, Result, Transient, result
from tensorplan.api.running import Runnable, plan_of
from tensorplan.codegen.export import EXAMPLE, exported, is_edited
from tensorplan.engines.config import EngineConfig
from tensorplan.errors import UsageError, blaming, warn
from tensorplan.evaluation.compiled import check_compiled
from tensorplan.evaluation.verdict import TURNED_OFF, Verdict, enforced
from tensorplan.files import write_atomically
from tensorplan.report.compilation import compilation_document, compilation_page
from tensorplan.rewrite.specializing import specialized


@result
class Compilation(Result):
    """A model as machine code for one processor. `arena_bytes` is None while a dim is open."""

    cpu: str
    arena_bytes: int | None
    files: list[str]
    _contents: Transient[dict[str, bytes | bytearray]]
    _checked: Checked
    _verify: Transient[Callable[[], Verdict]]

    @property
    def check(self) -> Verdict:
        """Whether the code gives the model's outputs. `save` finds that out."""
        return self._checked.verdict

    def save(self, folder: str | os.PathLike[str], *, verify: bool = True) -> None:
        """Checks the code, writes `files` into a folder, and leaves what else is there."""
        path = Path(folder).expanduser()
        with blaming(folder):
            if path.exists() and not path.is_dir():
                raise UsageError("this is a file; name a folder")
        verdict = self._verify()() if verify else TURNED_OFF
        self._checked.verdict = enforced(verdict, "the code")
        with blaming(folder):
            path.mkdir(parents=True, exist_ok=True)
            files = {path / name: data for name, data in self._contents().items()}
            if is_edited(example := path / EXAMPLE):
                warn(f"{example} was edited, so it is kept; delete it to get a new one")
                del files[example]
            write_atomically({file: [memoryview(data)] for file, data in files.items()})


def compile(
    source: Runnable,
    *,
    cpu: str | None = None,
    shapes: GivenShapes = None,
    dims: GivenDims = None,
    values: GivenValues = None,
    ignore_stored_shapes: bool = False,
) -> Compilation:
    """Compiles a model, or a plan from `tune`, for this machine's processor or for `cpu`.

    The code needs no runtime and allocates nothing. Dims that are not pinned stay open.
    """
    with ExitStack() as stack:
        origin, plan = plan_of(source, stack)
        (piece, *others), pins = plan.pieces, pins_of(shapes, dims, values, ignore_stored_shapes)
        if others:
            raise UsageError("this plan has several pieces; compile the model, or one piece")
        model, pins = piece.model, pins.resolved(piece.model.graph.inputs)
        if pins.shapes or pins.dims or pins.values:
            model = specialized(model, pins)
        # Another engine's bfloat16 rounds other tensors, so what was checked would not hold.
        engine = piece.engine or EngineConfig()
        is_narrow = (engine.backend, engine.precision) == ("native", "bfloat16")
        with blaming(origin):
            made = exported(model, cpu, bfloat16=is_narrow)
    checked = Checked()
    verify = partial(check_compiled, piece.model, pins, model, made.target, bfloat16=is_narrow)
    return Compilation(
        Deferred(lambda: compilation_document(origin, made, checked.verdict)),
        Deferred(lambda: compilation_page(origin, made, checked.verdict)),
        made.target.cpu,
        made.arena_bytes,
        [*made.files],
        Transient(made.files),
        checked,
        Transient(verify),
    )
