"""The pages of `partition`, `diff`, `tune` and `llm`, in a real browser."""

import pytest

import tensorplan
from tensorplan.formats.onnx.sample import sample_model
from tensorplan.report import text
from tests import oracle
from tests.generation.decoders import decoder
from tests.report.pages import column

LAYERS = """g (float[batch, 64] x, float[64, {0}] w) => (y) {{
    ["/encoder/MatMul"] a = MatMul (x, w) ["/head/Relu"] y = Relu (a) }}"""


@pytest.fixture
def plan(tmp_path):
    (toy := tmp_path / "toy.toml").write_text('name = "toy"\nops = ["MatMul"]')
    return tensorplan.partition(oracle.model(LAYERS.format(64)), toy, strategy="all")


def test_a_plan_gives_its_shapes_transfers_and_reasons(show, plan):
    page = show(plan)
    assert "x float32[batch, 64]" in page.inner_text("main > p")
    assert "supposing batch = 1" in page.inner_text("main > p")
    assert column(page, "pieces", "Side") == ["to the delegate", "toy", "to the host", "host"]
    assert column(page, "pieces", "Bytes") == ["16.6 kB", "", "256 B", ""]
    (reason,) = column(page, "fallbacks", "Reason")
    page.hover("#timeline button[aria-label=Relu]")
    assert "Relu" in reason
    assert reason in page.inner_text("#tip")


def test_a_chosen_piece_is_a_filter_in_the_address(show, plan):
    page = show(plan)
    page.click("#timeline button[aria-label=MatMul]")
    page.reload()
    assert column(page, "nodes", "Side") == ["toy"]
    page.click("#nodes .filter")
    assert column(page, "nodes", "Side") == ["toy", "host"]


def test_a_diff_says_where_the_cost_moved(show):
    a, b = (oracle.model(LAYERS.format(width)) for width in (64, 128))
    page = show(tensorplan.diff(a, b, dims={"batch": 1}, device="t4"))
    assert column(page, "modules", "Module") == ["encoder", "head"]
    assert column(page, "ops", "MACs in B") == ["8.19 k", "0"]
    assert column(page, "interface", "Name") == ["w", "y"]


def test_each_timed_candidate_is_a_point(show):
    tuning = tensorplan.tune(sample_model(), dims={"batch": 1}, backends="onnxruntime", seconds=1)
    page = show(tuning)
    page.wait_for_selector("#front circle")
    timed = [c for c in tuning.candidates if c.speedup and c.error is not None]
    assert page.locator("#front circle").count() == len(timed)
    assert column(page, "candidates", "Verdict").count("chosen") == 1
    assert "import onnxruntime" in page.inner_text("#usage")


def test_a_decoders_plots_pass_through_its_own_case(show, tmp_path):
    found = tensorplan.llm(decoder(tmp_path, "genai"), prompt=8, generate=4, batch=3, device="t4")
    page = show(found)

    def tips(section):
        page.wait_for_selector(f"#{section} circle")
        for point in page.locator(f"#{section} circle").all():
            point.focus()
            yield page.inner_text("#tip")

    memory = text.size(found.memory_bytes)
    assert any(tip.startswith("Batch of 3 ") and memory in tip for tip in tips("throughput"))
    assert any(tip.startswith(f"Context of 12: {memory}") for tip in tips("context"))
