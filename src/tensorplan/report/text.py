"""Numbers and names as a terminal shows them."""

from collections.abc import Sequence

from tensorplan.ir import UNKNOWN, Dim

NOT_COUNTED = "not counted"
_CELL_CHARS = 28
_COUNTS = ("", " k", " M", " G", " T", " P")
_BYTES = (" B", " kB", " MB", " GB", " TB", " PB")
_TIMES = (" ns", " us", " ms", " s")


def count(amount: Dim) -> str:
    return _scaled(amount, _COUNTS)


def size(amount: Dim) -> str:
    return _scaled(amount, _BYTES)


def duration(nanoseconds: float | None) -> str:
    return "unknown" if nanoseconds is None else _scaled(round(nanoseconds), _TIMES)


def percent(share: float) -> str:
    """A small share is never rounded to nothing."""
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


def change(old: Dim | float, new: Dim | float) -> str:
    """As a share of the old figure, where both are numbers."""
    if old == new and old is not UNKNOWN:
        return "same"
    if not (isinstance(old, int | float) and isinstance(new, int | float) and old):
        return ""
    share = new / old - 1
    return f"{share:+.1%}" if abs(share) >= 0.001 else "<0.1%"


def shortened(cell: str, width: int = _CELL_CHARS) -> str:
    """For formulas, of which the start says the most."""
    return cell if len(cell) <= width else cell[: width - 3] + "..."


def first_few(items: Sequence[str], shown: int, separator: str = ", ") -> str:
    more = f" and {len(items) - shown:,} more" if items[shown:] else ""
    return separator.join(items[:shown]) + more


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _scaled(amount: Dim, units: tuple[str, ...]) -> str:
    if not isinstance(amount, int):
        formula = f"({amount})" if units[0] and " " in str(amount) else amount
        return NOT_COUNTED if amount is UNKNOWN else f"{formula}{units[0]}"
    rounded = int(float(f"{amount:.3g}"))
    power = min((len(str(rounded)) - 1) // 3, len(units) - 1)
    scaled = rounded / 1000**power
    return f"{scaled:,.0f}{units[power]}" if scaled >= 1000 else f"{scaled:.3g}{units[power]}"
