"""What the reports of `tune` and `quantize` say alike."""

from collections.abc import Iterator
from math import isfinite

from tensorplan.errors import option
from tensorplan.evaluation.verdict import Verdict
from tensorplan.report import text
from tensorplan.report.documents import Json
from tensorplan.report.verdict import verdict_lines


def finite(number: float | None) -> float | None:
    """For JSON, which has no infinity."""
    return number if number is not None and isfinite(number) else None


def check_lines(report: Json) -> Iterator[tuple[str, str]]:
    kind = "held-out" if report["samples"]["given"] else "seeded"
    on = text.plural(report["samples"]["held_out"], f"{kind} sample")
    claim = "it keeps its targets" if report["keep"] else f"it is within the error on {on}"
    yield from verdict_lines(Verdict(**report["check"]), claim)


def ending_notes(report: Json) -> Iterator[str]:
    if report["ending"] == "out of time":
        yield f"The search ran out of time; more {option('seconds')} may find better."
    if report["ending"] == "interrupted":
        yield "The search was interrupted. This is the best that it had found."
