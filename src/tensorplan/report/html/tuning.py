"""The page of `tune --html`."""

from tensorplan.engines.config import EngineConfig
from tensorplan.evaluation.metrics import ROUNDING
from tensorplan.report.documents import Json
from tensorplan.report.html.page import html_page
from tensorplan.report.tuned_plan import TriedCandidate
from tensorplan.report.tuning import (
    advice,
    headlines,
    layers_text,
    rejection,
)


def tuning_html(report: Json, usage: list[str]) -> str:
    candidates = [TriedCandidate(**fields) for fields in report["candidates"]]
    limit = report["error_limit"]
    data = {
        "subtitle": f"{report['format']} \u00b7 measured on {report['processor']}",
        "facts": list(headlines(report, candidates)),
        "notes": [str(note) for note in advice(report)],
        "goal": report["goal"],
        "limit": limit,
        "rounding": ROUNDING,
        "candidates": [_candidate(c, limit, is_original=c is candidates[0]) for c in candidates],
        "wideLayers": report["wide_layers"],
        "usage": usage,
    }
    return html_page(report["model"], data, "plot", "tuning")


def _candidate(candidate: TriedCandidate, limit: float, *, is_original: bool) -> Json:
    verdict = "within" if candidate.within_error else rejection(candidate, limit)
    verdict = "chosen" if candidate.chosen else "original" if is_original else verdict
    return {
        "verdict": "fails" if candidate.failure else verdict,
        "failure": candidate.failure,
        "engine": str(EngineConfig(**candidate.engine)),
        "threads": candidate.engine["threads"],
        "form": candidate.form,
        "layers": layers_text(candidate),
        "speedup": candidate.speedup,
        "error": candidate.error,
        "isHeldOut": candidate.held_out,
        "bytes": candidate.file_bytes,
    }
