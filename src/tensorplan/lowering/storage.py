"""A runtime's rules as TOML: the built-in ones, and the `rules` table of a profile."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from tensorplan.errors import no_such
from tensorplan.lowering.graph import kind_of
from tensorplan.lowering.rules import Fusion, KernelPattern, LoweringRules, Patterns
from tensorplan.ops import formulas
from tensorplan.ops.formulas import Placeholder, Term
from tensorplan.records import Record

_PATTERN_LISTS = ("dropped", "free", "unfolded", "quantized", "blocked")
_FUSION_LISTS = ("fusions", "late_fusions")
_MAX_CHAIN = 16


@cache
def built_in_rules(runtime: str) -> LoweringRules:
    return read_rules(Record.of_toml(Path(__file__).with_name("runtimes") / f"{runtime}.toml"))


def read_rules(record: Record) -> LoweringRules:
    record.allow(LoweringRules._fields)

    def patterns(key: str) -> Patterns:
        return tuple(map(KernelPattern.parse, record.items(key, str)))

    return LoweringRules(
        tuple(map(_fusion, record.tables("fusions"))),
        patterns("dropped"),
        patterns("free"),
        patterns("unfolded"),
        patterns("quantized"),
        patterns("blocked"),
        tuple(map(_fusion, record.tables("late_fusions"))),
        record.get("merges_duplicates", bool, False),
        record.get("knows_shapes", bool, False),
        int(record.count("block", 1)),
        int(record.count("tile", 0)),
    )


def _fusion(record: Record) -> Fusion:
    record.allow(Fusion._fields)
    chain = tuple(step for word in record.get("chain", str).split() for step in _steps(word))
    if not 2 <= len(chain) <= _MAX_CHAIN:
        raise record.error("chain", f"2 to {_MAX_CHAIN} steps with spaces between them")
    return Fusion(chain, *(record.get(key, str, "") for key in Fusion._fields[1:]))


def _steps(word: str) -> Iterator[KernelPattern]:
    """One step, or for `@gelu`, those along that formula's longest path."""
    if not word.startswith("@"):
        yield KernelPattern.parse(word)
        return
    named = _formulas()
    if word[1:] not in named:
        raise no_such("formula", word[1:], named)
    for term in formulas.longest_path(named[word[1:]]):
        kind = kind_of(term.spec)
        has_number = kind != "pow" and any(map(formulas.is_number, term.operands))
        yield KernelPattern((kind,), ("scalar",) if has_number else ())


def _formulas() -> dict[str, Term]:
    x, scale, bias, axes, epsilon = (Placeholder() for _ in range(5))
    return {
        "gelu": formulas.gelu(x),
        "gelu_tanh": formulas.gelu_tanh(x),
        "layer_norm": formulas.layer_norm(x, scale, bias, axes, epsilon),
        "rms_norm": formulas.layer_norm(x, scale, None, axes, epsilon, centers=False),
    }


def rules_table(rules: LoweringRules) -> dict[str, object]:
    patterns = {key: list(map(str, getattr(rules, key))) for key in _PATTERN_LISTS}
    fusions = {key: list(map(_fusion_fields, getattr(rules, key))) for key in _FUSION_LISTS}
    return rules._asdict() | patterns | fusions


def _fusion_fields(fusion: Fusion) -> dict[str, str]:
    given = {key: text for key, text in fusion._asdict().items() if text}
    return given | {"chain": " ".join(map(str, fusion.chain))}
