"""The inspector's walk through calls, branches and loops, in a real browser."""

import pytest

import tensorplan
from tests import oracle
from tests.report.pages import focused

NESTED = """g (float[2] x, bool c, int64 n) => (y) <float[2] w = {1, 2}> {
    ["first"] a = Exp (x)
    ["call"] b = local.Scale (a, w)
    ["if"] d = If (c) <
        then_branch = t () => (float[2] r) { ["then"] r = Sin (b) },
        else_branch = e () => (float[2] s) { ["else"] s = Cos (b) }>
    ["loop"] e, same = Loop (n, "", d, w) <
        body = l (int64 i, bool go, float[2] v, float[2] k) => (go, float[2] u, float[2] kept) {
            ["step"] u = Sub (v, k)  kept = Identity (k) }>
    ["last"] y = Tanh (e) }
<domain: "local", opset_import: ["" : 18]>
Scale (p, weight) => (q) { ["scale"] q = Mul (p, weight) }"""


def neighbours(page, side):
    return page.locator(f".neighbours > div:{side}-child button")


def ops(page, side):
    return neighbours(page, side).locator("b").all_inner_texts()


@pytest.mark.parametrize("command", ["analyze", "partition"])
def test_the_walk_crosses_the_edges_of_subgraphs_both_ways(show, command, tmp_path):
    (toy := tmp_path / "toy.toml").write_text('name = "toy"\nops = ["Exp"]')
    delegate = [toy] if command == "partition" else []
    page = show(getattr(tensorplan, command)(oracle.model(NESTED), *delegate))
    page.click("#nodes button:text-is('first')")
    for op in ("Mul", "Cos", "Sub", "Tanh"):
        neighbours(page, "last").filter(has_text=op).click()
    assert focused(page) == "last"
    neighbours(page, "first").click()
    assert ops(page, "first") == ["Sub", "Sin", "Cos", "constant"]
    assert "loop variable" in page.inner_text("#inspector ol")
    for op in ("Sin", "Mul"):
        neighbours(page, "first").filter(has_text=op).click()
    assert ops(page, "first") == ["Exp", "constant"]
    page.click("#inspector dl button:has-text('call')")
    page.click("#inspector .links button:has-text('call/scale')")
    assert focused(page) == "call/scale"


def test_every_reader_can_be_listed(show):
    nodes = " ".join(f'["n{i}"] t{i} = Relu (x)' for i in range(120))
    page = show(tensorplan.analyze(oracle.model(f"g (float[4] x) => (t0) {{ {nodes} }}")))
    page.click("#tensors button:text-is('x')")
    neighbours(page, "last").last.click()
    assert focused(page) == "Read by"
    page.click("#inspector button:has-text('Show more: 70 left')")
    assert focused(page) == "n50 (Relu)"
    assert page.locator("#inspector .links button").count() == 120
