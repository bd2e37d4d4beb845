"""Task metrics, as every report shows them."""

from collections.abc import Iterator, Sequence

from tensorplan.evaluation.task_metrics import metric_named
from tensorplan.report import text
from tensorplan.report.documents import Json


def score_lines(scores: Sequence[Json]) -> Iterator[tuple[str, str]]:
    """Labels with their text, from the `metrics` of a document."""
    names_outputs = len({score["output"] for score in scores}) > 1
    for score in scores:
        where = f" in '{score['output']}'" if names_outputs else ""
        yield score["metric"], f"{_estimate(score)}{where}{_against_target(score)}"
        if (before := score.get("before")) is not None:
            yield "accuracy", f"{before:.3f} before, and {before - score['value']:.3f} after"


def _estimate(score: Json) -> str:
    if score["value"] is None:
        return "the outputs are unlike"
    digits = ".5f" if 0.99 < score["value"] <= 1 else ".3g"
    value, samples = f"{score['value']:{digits}}", text.plural(score["samples"], "sample")
    if score["low"] is None or score["high"] is None:
        return f"{value} on {samples}"
    return f"{value} ({score['low']:{digits}} to {score['high']:{digits}}) on {samples}"


def _against_target(score: Json) -> str:
    if score["target"] is None:
        return ""
    is_loss = metric_named(score["metric"]).is_loss
    asked = f"{'at most' if is_loss else 'at least'} {score['target']}"
    worse = score["high"] if is_loss else score["low"]
    is_shown = worse is not None and (
        worse <= score["target"] if is_loss else worse >= score["target"]
    )
    if score["status"] == "kept" and not is_shown:
        return f"; {asked} is kept, as only rounding differs"
    if score["status"] != "unsure":
        return f"; {asked} is {score['status']}"
    cure = f", which takes about {score['needed']:,} samples" if score["needed"] else ""
    return f"; {asked} is not yet shown{cure}"
