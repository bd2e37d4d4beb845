"""How the host runs its pieces, where that is not as its runtime does by default."""

from tensorplan.placement.delegate import Delegate
from tensorplan.placement.engine import Engine


def host_engine(delegate: Delegate) -> Engine | None:
    """LiteRT applies XNNPACK unless it is told not to. Where that is the delegate, it is told."""
    is_xnnpack = delegate.backend == "litert" and not delegate.provider
    return Engine("litert", threads=1, optimize=False) if is_xnnpack else None
