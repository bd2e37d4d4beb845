"""`register_op`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from tensorplan.api.arguments import several, users_code
from tensorplan.api.types import TensorType, described, dim_of, fact_of
from tensorplan.errors import UsageError
from tensorplan.ir import Attribute, Data, Dim, Facts, Work
from tensorplan.ops.custom import REGISTERED, CustomRules

Types: TypeAlias = Sequence[TensorType]
Attributes: TypeAlias = Mapping[str, Any]
CountRule: TypeAlias = Callable[[Types, Types, Attributes], Any]


def register_op(
    op: str,
    *,
    shapes: Callable[[Types, Attributes], Types],
    macs: CountRule | None = None,
    ops: CountRule | None = None,
    domain: str = "",
) -> None:
    """Gives rules to an op that tensorplan does not know. One that it knows keeps its own.

    `shapes(inputs, attributes)` returns the outputs' types. `macs` and `ops` take
    `(inputs, outputs, attributes)`, and `ops` counts what is done besides the MACs. A dim that is
    not static arrives as a formula, on which `+`, `-`, `*`, `//` and `%` work.
    """

    for name, given in (("shapes", shapes), ("macs", macs), ("ops", ops)):
        if not (callable(given) or (given is None and name != "shapes")):
            raise UsageError(f"{name} must be a function, not {given!r:.40}")

    def infer(inputs: Facts, attributes: Mapping[str, Attribute]) -> Facts:
        with users_code(f"the shapes rule of {op}"):
            return list(map(fact_of, several(shapes(_types(inputs), _plain(attributes)))))

    def work(inputs: Facts, outputs: Facts, attributes: Mapping[str, Attribute]) -> Work:
        arguments = _types(inputs), _types(outputs), _plain(attributes)
        with users_code(f"a cost rule of {op}"):
            multiplied, other = (_count(rule(*arguments)) if rule else 0 for rule in (macs, ops))
        return Work.of_macs(multiplied, (*inputs, *outputs)[0].dtype, other)

    REGISTERED[domain, op] = CustomRules(infer, work if macs or ops else None)


def _count(given: object) -> Dim:
    return dim_of(round(given) if isinstance(given, float) else given)


def _types(facts: Facts) -> Types:
    return [described(fact, live_formulas=True) for fact in facts]


def _plain(attributes: Mapping[str, Attribute]) -> Attributes:
    return {k: item.array() if isinstance(item, Data) else item for k, item in attributes.items()}
