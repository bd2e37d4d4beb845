"""The pages, in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import tensorplan
from tensorplan.formats.onnx import from_proto
from tests import oracle

LAYERS = """g (float[batch, 64] x, float[64, 64] w, float[64, 512] v) => (y) {
    ["/encoder/small/MatMul"] a = MatMul (x, w)
    ["/encoder/large/MatMul"] b = MatMul (a, v)
    ["/head/Relu"] y = Relu (b) }"""
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not (chromium or os.environ.get("CI")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a result's page, which must log no error and ask for nothing else."""
    page, path, trouble = browser.new_page(), tmp_path / "report.html", []
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))

    def opened(result):
        path.write_text(result.to_html(), encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield opened
    page.close()
    assert trouble == []


@pytest.fixture
def page(show):
    return show(tensorplan.analyze(oracle.model(LAYERS), dims={"batch": 8}, device="t4"))


def column(page, section, position):
    return page.locator(f"#{section} td:nth-child({position})").all_inner_texts()


def test_the_page_has_the_figures_and_plots(page):
    assert "295 k" in page.inner_text(".tiles")
    assert "not a prediction" in page.inner_text(".tiles")
    assert page.locator("#roofline circle").count() == 3
    assert column(page, "peak", 1) == ["v", "w", "b", "y", "x"]


def test_the_table_sorts(page):
    assert column(page, "nodes", 2)[0] == "/encoder/large/MatMul"
    page.click("#nodes >> text=MACs")
    assert column(page, "nodes", 5) == ["262 k", "32.8 k", "0"]
    page.click("#nodes >> text=MACs")
    assert column(page, "nodes", 5) == ["0", "32.8 k", "262 k"]


def test_a_click_on_a_module_lists_its_nodes(page):
    page.click("#modules button:has-text('small')")
    assert column(page, "nodes", 2) == ["/encoder/small/MatMul"]
    page.click("#modules button:has-text('whole model')")
    assert len(column(page, "nodes", 2)) == 3


def test_the_page_follows_the_colour_scheme(page):
    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        return int(
            page.evaluate(r"getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]")
        )

    assert brightness("dark") < 64 < 192 < brightness("light")


def test_open_dims_give_formulas_and_no_times(show):
    page = show(tensorplan.analyze(oracle.model(LAYERS)))
    assert "--dim batch=N" in page.inner_text(".note")
    assert column(page, "nodes", 5) == ["4096*batch", "32768*batch", "0"]
    assert page.locator("svg").count() == 0


def test_names_stay_text(show):
    name = "<!--<script></script><img src=x onerror=alert(1)>/$data&amp;"
    source = oracle.proto(LAYERS)
    source.graph.node[1].name = name
    model = from_proto(source)
    model.origin = name
    page = show(tensorplan.analyze(model, dims={"batch": 8}))
    assert page.inner_text("h1") == name
    assert name in column(page, "nodes", 2)
    assert page.locator("img").count() == 0


def test_ten_thousand_nodes_are_searchable_and_few_are_drawn(show):
    nodes = " ".join(f'["/block{i // 10}/n{i}"] t{i + 1} = Relu (t{i})' for i in range(10_000))
    page = show(tensorplan.analyze(oracle.model(f"g (float[64] t0) => (t10000) {{ {nodes} }}")))
    assert page.locator("body *").count() < 2000
    page.fill("#nodes input", "N9876 relu")
    assert column(page, "nodes", 2) == ["/block987/n9876"]


def test_a_plan_is_a_timeline_with_each_fallbacks_reason(show, tmp_path):
    (tmp_path / "toy.toml").write_text('name = "toy"\nops = ["MatMul"]')
    model = oracle.model(LAYERS)
    page = show(
        tensorplan.partition(model, tmp_path / "toy.toml", strategy="all", dims={"batch": 8})
    )
    (reason,) = column(page, "fallbacks", 1)
    assert "Relu" in reason
    page.hover("#timeline button[aria-label=Relu]")
    assert reason in page.inner_text("#tip")
    page.click("#timeline button[aria-label=MatMul]")
    assert column(page, "nodes", 3) == ["toy", "toy"]
