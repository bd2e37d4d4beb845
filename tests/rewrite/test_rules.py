import tomllib
from pathlib import Path

import pytest

from tensorplan.rewrite.rules import RULES
from tests.rewrite.checking import ops_of, optimized, proto

CASES = tomllib.loads(Path(__file__).with_name("rule_cases.toml").read_text())
TESTED_ELSEWHERE = {
    "inline-calls",
    "fuse-activations",
    "drop-idle-stages",
    "fuse-maps",
    "fuse-map-and-batch",
    "numa-map-and-batch",
    "upgrade-map-and-batch",
}


def text_of(case):
    takes, gives = case.get("takes", "float[n, 4, m] x"), case.get("gives", "float[n, 4, m] y")
    return f"g ({takes}) => ({gives}) <{case.get('has', '')}> {{ {case['nodes']} }}"


@pytest.mark.parametrize(("rule", "name"), [(rule, name) for rule in CASES for name in CASES[rule]])
def test_rule(rule, name):
    case = CASES[rule][name]
    text, version = text_of(case), case.get("version", 18)
    left, used = optimized(text, version, assume=case.get("assume"))
    assert left == case.get("left", " ".join(ops_of(proto(text, version).graph)))
    assert (rule in used) == ("left" in case)


def test_every_rule_has_a_case():
    assert {rule.name for rule in RULES} - TESTED_ELSEWHERE <= set(CASES)
