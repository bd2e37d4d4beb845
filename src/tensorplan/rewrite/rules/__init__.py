"""The built-in rules. At each node they are tried in the order of `RULES`."""

from collections.abc import Iterable

from tensorplan.errors import UsageError, no_such
from tensorplan.rewrite.rule import Rule
from tensorplan.rewrite.rules import (
    activations,
    chains,
    constants,
    control,
    datasets,
    layers,
    no_ops,
    norms,
    redundancy,
    shapes,
    transposes,
    views,
)

RULES: tuple[Rule, ...] = (
    redundancy.dead_code,
    redundancy.share_constants,
    no_ops.no_ops,
    constants.fold_shapes,
    constants.fold_constants,
    shapes.share_shapes,
    redundancy.merge_duplicates,
    control.inline_branches,
    control.inline_calls,
    control.unpack_sequences,
    datasets.drop_idle_stages,
    datasets.fuse_maps,
    datasets.fuse_map_and_batch,
    datasets.numa_map_and_batch,
    datasets.upgrade_map_and_batch,
    shapes.shorten_shapes,
    shapes.constant_targets,
    shapes.constant_bounds,
    views.merge_views,
    transposes.merge_transposes,
    transposes.hoist_transposes,
    transposes.cancel_transposes,
    chains.merge_casts,
    chains.merge_slices,
    chains.merge_concats,
    no_ops.drop_broadcasts,
    no_ops.drop_zero_states,
    norms.fuse_layer_norm,
    activations.fuse_gelu,
    activations.fuse_hard_swish,
    layers.fold_padding,
    layers.fold_transposes,
    layers.fold_scale_and_bias,
    layers.fuse_activations,
)


def select(
    only: Iterable[str | Rule] | None = None,
    add: Iterable[str | Rule] = (),
    skip: Iterable[str] = (),
) -> list[Rule]:
    """The default rules, or `only` these; with `add`, and without `skip`. Users' own go first."""
    default = [rule for rule in RULES if not rule.on_request]
    asked = [*(default if only is None else only), *add]
    own = [rule for rule in asked if isinstance(rule, Rule) and rule not in RULES]
    known = {rule.name: rule for rule in (*own, *RULES)}

    def named(rule: str | Rule) -> Rule:
        if not isinstance(rule, str | Rule):
            raise UsageError(f"{rule!r:.60} is no rule; decorate it with @tensorplan.rule(OP)")
        if isinstance(rule, str) and rule not in known:
            raise no_such("rule", rule, known)
        return known[rule] if isinstance(rule, str) else rule

    chosen = {*map(named, asked)} - {*map(named, skip)}
    return [rule for rule in dict.fromkeys((*own, *RULES)) if rule in chosen]
