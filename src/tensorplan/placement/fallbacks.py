"""Why nodes stay on the host, and what each reason costs."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from tensorplan.placement.plan import HostNodes
from tensorplan.placement.problem import Placement, Problem, flipped
from tensorplan.placement.problem_builder import ProblemBuilder

_PAST_LIMITS = "supported, but past the limits on pieces"
_UNTIMED = "supported, but its time is unknown"
_SLOWER = "supported, but faster on the host"


def fallbacks_of(
    builder: ProblemBuilder, problem: Problem, placement: Placement, everything: Placement | None
) -> list[HostNodes]:
    """The costliest first. `everything` is the placement of all that is supported."""
    clusters_by_reason: defaultdict[str, list[int]] = defaultdict(list)
    for cluster in np.flatnonzero(~placement.delegated).tolist():
        if not problem.allowed[cluster]:
            clusters_by_reason[builder.reason(cluster)].append(cluster)
        elif everything and not everything.delegated[cluster]:
            clusters_by_reason[_PAST_LIMITS].append(cluster)
        else:
            is_untimed = builder.cost_model.is_partial(builder.nodes[cluster])
            clusters_by_reason[_UNTIMED if is_untimed else _SLOWER].append(cluster)

    # Each reason is priced alone. In the plan itself, one may hide what another would cost.
    unpinned = replace(problem, required=np.zeros_like(problem.required))
    whole = np.ones_like(problem.allowed)

    def total_ns(on_host: list[int]) -> float:
        limited = unpinned.within_limits(flipped(whole, on_host))
        assert limited is not None  # as nothing is required
        return limited.total_ns

    least_ns = total_ns([])
    fallbacks = [
        HostNodes(
            reason,
            [node for cluster in clusters for node in builder.nodes[cluster]],
            is_refused=reason not in (_SLOWER, _PAST_LIMITS, _UNTIMED),
            host_ns=float(problem.host_ns[clusters].sum()),
            cost_ns=max(total_ns(clusters) - least_ns, 0),
        )
        for reason, clusters in clusters_by_reason.items()
    ]
    return sorted(fallbacks, key=lambda f: (not f.is_refused, -f.cost_ns, -f.host_ns))
