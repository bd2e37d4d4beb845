"""Keeping the cycle collector out of the way while a large graph is built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused(*, until_exit: bool = False) -> Iterator[None]:
    """Nearly everything made inside survives, so collections would rescan it and free nothing.

    `until_exit` also spares the one collection afterwards, for a process that is about to end.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled and not until_exit:
            gc.enable()
