"""The page of `llm --html`."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from tensorplan.generation.engine import Workload
from tensorplan.generation.planning import Estimate, Setup, estimate
from tensorplan.report.documents import Json, as_json
from tensorplan.report.html.page import html_page
from tensorplan.report.llm import GenerationCase, MeasuredGeneration
from tensorplan.report.llm_page import (
    case_labels,
    context_limit,
    load_facts,
    memory_facts,
    model_facts,
    speed_facts,
)

_USUAL_BATCHES = [2**power for power in range(11)]
_CONTEXTS = 16  # the points of the plot of memory
_UNBOUNDED_CONTEXT = 8  # times the workload's, where nothing is known to limit it
_PAST_MEMORY = 1.5  # times the longest context that fits, where that plot ends


def llm_html(
    estimates: Sequence[Estimate],
    cases: Sequence[GenerationCase],
    run: MeasuredGeneration | None,
    is_choice: bool,
    over_budget: Sequence[str],
) -> str:
    """With `is_choice`, the first case was chosen from among them."""
    curves: defaultdict[Hashable, list[Estimate]] = defaultdict(list)
    for found in estimates:  # cases that differ only in their batch lie on one curve
        work = found.work._replace(batch=1)
        curves[id(found.device), found.gpus, found.subject.weights, work].append(found)
    curve_of = {found: at for at, members in enumerate(curves.values()) for found in members}
    data = {
        "model": list(model_facts(estimates[0].subject.decoder)),
        "overBudget": over_budget,
        "isChoice": is_choice,
        "cases": [
            as_json(case) | _details(found, case, run) | {"label": label, "curve": curve_of[found]}
            for found, case, label in zip(estimates, cases, case_labels(cases), strict=True)
        ],
        "curves": list(map(_by_batch, curves.values())),
    }
    return html_page(estimates[0].subject.model.origin, data, "plot", "llm")


def _details(found: Estimate, case: GenerationCase, run: MeasuredGeneration | None) -> Json:
    return {
        "facts": [
            *(load_facts(case) if case.rps else ()),
            *memory_facts(found, case),
            *speed_facts(found, case, run),
        ],
        "contextLimit": context_limit(found, case),
        "byContext": list(_by_context(found, case)),
    }


def _by_batch(members: Sequence[Estimate]) -> Json:
    """The batches that were asked for, the powers of two that fit, and the largest that does."""
    setup, work = members[0].setup, members[0].work
    largest = _largest_batch(setup, work)
    usual = [batch for batch in _USUAL_BATCHES if largest is None or batch <= largest]
    batches = {*usual, *(found.work.batch for found in members)}
    if largest and (largest <= max(batches) or largest < _USUAL_BATCHES[-1]):
        batches.add(largest)
    points = (estimate(setup, work._replace(batch=batch)) for batch in sorted(batches))
    return {"largestBatch": largest, "points": list(map(_point, points))}


def _largest_batch(setup: Setup, work: Workload) -> int | None:
    """0 if not even one request fits, and None if the capacity is not known."""
    if setup.engine.capacity_bytes is None:
        return None
    found = estimate(setup, work, "batch")
    return found.work.batch if found.fits else 0


def _point(found: Estimate) -> Json:
    first, each = found.speed.first_token, found.speed.each_token
    return {
        "batch": found.work.batch,
        "fits": found.fits,
        "memory_bytes": found.footprint.total,
        "tokens_per_s": found.speed.tokens_per_s(found.work),
        "ttft_ms": first.ns / 1e6,
        "ttft_bound": first.bound,
        "tpot_ms": each.ns / 1e6,
        "tpot_bound": each.bound,
    }


def _by_context(found: Estimate, case: GenerationCase) -> Iterator[Json]:
    """The same batch with other prompts, up to the model's limit or a little past the memory's."""
    longest = case.longest_context if context_limit(found, case) == "memory" else None
    ends = case.max_context, longest and round(_PAST_MEMORY * longest)
    end = max(min(filter(None, ends), default=_UNBOUNDED_CONTEXT * case.context), case.context)
    contexts = {end * step // _CONTEXTS for step in range(_CONTEXTS + 1)}
    for context in sorted({max(each, 2) for each in (*contexts, case.context, longest or 0)}):
        generate = min(case.generate, context - 1)
        work = found.work._replace(prompt=context - generate, generate=generate)
        yield {"context": context, **found.engine.footprint(work)._asdict()}
