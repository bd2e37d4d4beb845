"""The table of bindings."""

from collections.abc import Callable
from typing import TypeAlias

from tensorplan.formats.pytorch.calls import Call
from tensorplan.ir import Op

Binding: TypeAlias = Callable[[Call], Op | None]
"""None declines a form of the op that its family does not cover."""

BINDINGS: dict[tuple[str, str], Binding] = {}
"""By domain and op. One binding serves all of an op's overloads."""


def binds(*ops: str, domain: str = "aten") -> Callable[[Binding], Binding]:
    """Each of `ops` may hold several names, with spaces between them."""

    def register(binding: Binding) -> Binding:
        BINDINGS.update(((domain, op), binding) for names in ops for op in names.split())
        return binding

    return register
