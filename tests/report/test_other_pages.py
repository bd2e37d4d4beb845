"""The pages of `partition`, `diff`, `tune` and `llm`, in a real browser."""

from types import SimpleNamespace

import pytest

import tensorplan
from tensorplan.formats.onnx.sample import sample_model
from tensorplan.report import text
from tensorplan.report.html.tuning import tuning_html
from tests import oracle
from tests.generation.decoders import decoder
from tests.report.pages import column, is_on_screen, on_a_phone, tips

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
    on_a_phone(page).click("#timeline button:has-text('nodes of piece 0')")
    assert is_on_screen(page.locator("#nodes tbody tr"))
    page.click("#nodes .filter")
    assert column(page, "nodes", "Side") == ["toy", "host"]


def test_a_diff_says_where_the_cost_moved(show):
    a, b = (oracle.model(LAYERS.format(width)) for width in (64, 128))
    page = show(tensorplan.diff(a, b, dims={"batch": 1}, device="t4", max_memory_bytes=20_000))
    assert "over the budget of 20 kB" in page.inner_text("#budget")
    assert "x float32[1, 64], w float32[64, 128]" in page.inner_text("#b")
    on_a_phone(page)
    assert column(page, "modules", "Module") == ["encoder", "head"]
    assert column(page, "ops", "MACs in B") == ["8.19 k", "0"]
    assert column(page, "interface", "Name") == ["w", "y"]


def test_each_timed_candidate_is_a_point(show):
    tuning = tensorplan.tune(sample_model(), dims={"batch": 1}, backends="onnxruntime", seconds=1)
    page = show(tuning)
    page.wait_for_selector("#front circle")
    timed = [c for c in tuning.candidates if c.speedup and c.error is not None]
    assert page.locator("#front circle").count() == len(timed)
    assert column(page, "candidates [aria-current]", "Verdict") == ["chosen"]
    assert "chosen: " in page.text_content("#front svg")
    assert "import onnxruntime" in page.inner_text("#usage")
    on_a_phone(page)

    for_size = tuning.to_dict() | {"goal": "size"}
    page = show(SimpleNamespace(to_html=lambda: tuning_html(for_size, [])))
    size = text.size(next(c.file_bytes for c in tuning.candidates if c.chosen))
    assert page.inner_text("#front h2") == "Size against error"
    assert f"chosen: {size}" in page.text_content("#front svg")


def test_a_decoders_plots_pass_through_its_own_case(show, tmp_path):
    found = tensorplan.llm(decoder(tmp_path, "genai"), prompt=8, generate=4, batch=3, device="t4")
    page = show(found)
    memory, points = text.size(found.memory_bytes), tips(page, "#throughput .tipped")
    assert any(tip.startswith("Batch of 3 ") and memory in tip for tip in points)
    points = tips(page, "#context .tipped")
    assert any(tip.startswith(f"Context of 12: {memory}") for tip in points)


@pytest.fixture
def sweep(tmp_path):
    """Its budget holds a batch of 40 in float32, at a context of 12."""
    path, work = decoder(tmp_path, "genai"), {"prompt": 8, "generate": 4, "device": "h100-vllm"}
    budget = tensorplan.llm(path, batch=40, weights="float32", **work).memory_bytes
    sizes = {"batch": [3, 40, 3000], "weights": ["float32", "fp8"]}
    return tensorplan.llm(path, max_memory=budget, **sizes, **work)


def test_a_sweep_shows_the_case_that_is_picked(show, sweep):
    page = show(sweep)
    longest = [f"{c.longest_context:,}" if c.longest_context else "none fits" for c in sweep.cases]
    assert column(page, "cases", "Longest context") == longest
    assert column(page, "cases", "Limited by")[1:3] == ["memory", "memory"]
    assert "memory runs out past a batch of 40" in page.text_content("#throughput svg")
    points = tips(page, "#throughput [role=button]")
    assert sorted(tip.split()[2] for tip in points) == sorted(["3", "40", "3,000"] * 2)
    assert sum("does not fit" in tip for tip in points) == 2
    for at, case in enumerate(sweep.cases):
        page.select_option("#verdict select", index=at)
        assert page.locator("#verdict .note").all_inner_texts() == [
            f"Note: {n}." for n in case.notes
        ]
        commands = page.locator("#command pre").all_inner_texts()
        assert commands == [*filter(None, [case.vllm_command])]
    page.click("#cases button:text-is('float32, batch 40')")
    page.reload()
    assert column(page, "cases [aria-current]", "Case") == ["float32, batch 40"]
    assert f"memory runs out past {longest[1]}" in page.text_content("#context svg")
    on_a_phone(page)


def test_a_sweeps_terminal_report_says_whose_each_note_is(sweep):
    report = " ".join(repr(sweep).split())
    assert "for float32, batch 3000: only 40 requests fit at once" in report
    assert "Note: the figures are for this architecture in vLLM" in report
    assert f"float32 1 40 {sweep.cases[1].longest_context} memory" in report
