"""Models as temporary files, which is how engines and compilers take them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tensorplan.files import without_syncing
from tensorplan.ir import Model
from tensorplan.scratch import needing_room, scratch_folder


def write_into(model: Model, folder: Path) -> Path:
    path = folder / f"model{model.dialect.suffix}"
    with needing_room(), without_syncing():
        model.dialect.write(model, path)
    return path


@contextmanager
def written(model: Model) -> Iterator[Path]:
    """The model as a file that lasts as long as the block."""
    with scratch_folder() as folder:
        yield write_into(model, folder)
