"""The page of `analyze`, in a real browser."""

import pytest

import tensorplan
from tensorplan.formats.onnx import from_proto
from tests import oracle
from tests.report.pages import column, focused, is_on_screen, on_a_phone

LAYERS = """g (float[batch, 64] x, float[64, 64] w, float[64, 512] v) => (y) {
    ["/encoder/small/MatMul"] a = MatMul (x, w)
    ["/encoder/large/MatMul"] b = MatMul (a, v)
    ["/head/BiasAdd"] c = Mul (b, b)
    ["/head/Relu"] y = LeakyRelu <alpha = 0.1> (c) }"""
BRANCH = """g (float[256] x, bool c) => (y) {
    y = If (c) <
        then_branch = a () => (r) { p = Concat <axis = 0> (x, x) q = Exp (p) r = ReduceMax (q) },
        else_branch = b () => (s) { s = ReduceMax (x) }> }"""


@pytest.fixture
def page(show):
    return show(tensorplan.analyze(oracle.model(LAYERS), dims={"batch": 8}, device="t4"))


def test_the_page_has_the_figures_and_plots(page):
    assert "295 k" in page.inner_text(".tiles")
    assert "not a prediction" in page.inner_text(".tiles")
    page.wait_for_selector("#roofline circle")
    assert page.locator("#roofline circle").count() == 4
    assert "8.1 T ops/s" in page.text_content("#roofline svg")
    assert column(page, "peak", "Tensor") == ["v", "w", "b", "c", "x"]


def test_the_table_sorts(page):
    assert column(page, "nodes", "Node")[0] == "/encoder/large/MatMul"
    page.click("#nodes th >> text=MACs")
    assert column(page, "nodes", "MACs") == ["262 k", "32.8 k", "0", "0"]
    page.click("#nodes th >> text=MACs")
    assert column(page, "nodes", "MACs") == ["0", "0", "32.8 k", "262 k"]
    page.reload()
    assert column(page, "nodes", "MACs") == ["0", "0", "32.8 k", "262 k"]


def test_open_dims_give_formulas_that_sort_by_size_and_no_times(show):
    page = show(tensorplan.analyze(oracle.model(LAYERS)))
    assert "--dim batch=N" in page.inner_text(".note")
    page.click("#nodes th >> text=MACs")
    assert column(page, "nodes", "MACs") == ["32768*batch", "4096*batch", "0", "0"]
    assert page.locator("svg").count() == 0


def test_search_takes_a_whole_op_type_exactly_and_a_part_of_one_in_any_spelling(page):
    found = {
        "Mul": ["Mul"],
        "op:matmul small": ["MatMul"],
        "name:Mul": ["MatMul", "MatMul"],
        "output:64]": ["MatMul"],
        "ADD": [],
        "op:Add": [],
        "Leaky": ["LeakyRelu"],
        "LEAKY_RE": ["LeakyRelu"],
        "op:MAT": ["MatMul", "MatMul"],
    }
    for query, ops in found.items():
        page.fill("#nodes input", query)
        assert column(page, "nodes", "Op") == ops, query
    page.reload()
    assert column(page, "nodes", "Op") == ["MatMul", "MatMul"]


def test_a_zoom_is_a_filter_that_shows_clears_and_lives_in_the_address(page):
    page.click("#flame button:has-text('small')")
    page.reload()
    assert column(page, "nodes", "Node") == ["/encoder/small/MatMul"]
    assert "encoder/small" in page.inner_text("#nodes .filter")
    page.click("#nodes .filter")
    assert len(column(page, "nodes", "Node")) == 4
    page.go_back()
    assert column(page, "nodes", "Node") == ["/encoder/small/MatMul"]


def test_repeated_layers_are_one_row(show):
    nodes = " ".join(
        f'["/layers.{i}/attention/MatMul"] a{i} = MatMul (t{i}, w) '
        f'["/layers.{i}/mlp/fc1/MatMul"] b{i} = MatMul (a{i}, w) '
        f'["/layers.{i}/mlp/fc2/MatMul"] t{i + 1} = MatMul (b{i}, w)'
        for i in range(30)
    )
    model = oracle.model(f"g (float[10, 10] t0, float[10, 10] w) => (t30) {{ {nodes} }}")
    page = show(tensorplan.analyze(model))
    assert column(page, "modules", "Module")[:3] == [
        "layers.*",
        "layers.*/mlp",
        "layers.*/attention",
    ]
    assert column(page, "modules", "MACs") == ["90 k", "60 k", "30 k", "30 k", "30 k"]
    assert set(column(page, "modules", "Repeats")) == {"30"}


def test_a_node_can_be_inspected_and_its_neighbours_walked(page):
    page.click("#nodes button:text-is('/head/Relu')")
    panel = page.locator("#inspector")
    assert all(word in panel.inner_text() for word in ("alpha", "0.1", "float32[8, 512]", "Kernel"))
    panel.locator(".neighbours button:has-text('Mul')").click()
    assert focused(page) == "/head/BiasAdd"
    page.go_back()
    assert focused(page) == "/head/Relu"
    page.keyboard.press("Escape")
    assert not panel.is_visible()


def test_a_fused_node_names_its_kernel_and_its_partners(show):
    text = """g (uint8[4] x) => (y) <float s = {0.5}, uint8 z = {0}> {
        a = DequantizeLinear (x, s, z)
        ["add"] b = Add (a, a) ["q"] y = QuantizeLinear (b, s, z) }"""
    page = show(tensorplan.analyze(oracle.model(text)))
    page.click("#nodes button:text-is('add')")
    assert "Fused with\nq (QuantizeLinear)" in page.inner_text("#inspector dl")


def test_a_tensor_at_the_peak_leads_to_its_nodes(page):
    page.click("#peak button:text-is('b')")
    assert page.locator("#inspector .links").all_inner_texts() == [
        "/encoder/large/MatMul (MatMul)",
        "/head/BiasAdd (Mul)",
    ]


def test_every_output_is_shown(show):
    text = "g (float[6] x) => (a, b, c) <int64[3] s = {1, 2, 3}> { a, b, c = Split (x, s) }"
    page = show(tensorplan.analyze(oracle.model(text)))
    assert column(page, "nodes", "Output") == ["float32[1], float32[2], float32[3]"]


def test_the_tensors_alive_inside_a_branch_add_up_to_the_peak(show):
    analysis = tensorplan.analyze(oracle.model(BRANCH))
    page = show(analysis)
    assert column(page, "peak", "Tensor") == ["p", "q", "x", "y", "c"]
    alive = page.evaluate("sum(data.memory.live, (tensor) => tensor.bytes)")
    assert alive == analysis.totals.peak_activation_bytes


def test_what_follows_an_unknown_shape_is_never_a_small_number(show):
    text = """g (float[64, 64] x) => (y) {
        ["/a/mm"] a = MatMul (x, x) ["/b/odd"] b = custom.Odd (a)
        ["/c/relu"] c = Relu (b) ["/c/exp"] y = Exp (c) }"""
    source = oracle.proto(text)
    source.opset_import.add(domain="custom", version=1)
    page = show(tensorplan.analyze(from_proto(source)))
    assert column(page, "nodes", "Time")[1:] == ["unknown"] * 3
    assert "could be counted" in page.inner_text("#flame")
    assert "others unknown" in page.inner_text("#flame")
    assert "runs: at least" in page.inner_text("#peak")
    assert column(page, "modules", "Share of what is counted")[1:] == ["unknown"] * 2
    times = dict(
        zip(column(page, "modules", "Module"), column(page, "modules", "Time"), strict=True)
    )
    page.locator("#flame .bars button", has_text="whole model").focus()
    page.keyboard.press("ArrowRight")
    assert times["a"] in page.inner_text("#tip")
    page.locator("#memory .column").last.focus()
    assert "at least 16.4 kB" in page.inner_text("#tip")


def test_the_keyboard_reaches_tips_and_keeps_its_place(page):
    page.locator("#flame .bars button").first.focus()
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#tip").startswith("encoder\n")
    page.keyboard.press("Enter")
    assert focused(page).startswith("encoder")
    assert len(column(page, "nodes", "Node")) == 2
    assert page.locator("#flame [tabindex='0']").count() == 1


def test_the_search_box_is_a_few_keys_away(page):
    for _ in range(6):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert focused(page) == "Search nodes"


def test_a_phone_gets_legible_plots_whole_rows_and_tips_by_touch(page):
    page.wait_for_selector("#roofline svg")
    on_a_phone(page)
    assert page.locator("#roofline text").first.bounding_box()["height"] >= 12
    cells = page.locator("td").evaluate_all("(all) => all.map((td) => td.getBoundingClientRect())")
    assert max(cell["right"] for cell in cells) <= 390
    page.locator("#roofline circle").last.tap()
    assert page.locator("#tip").is_visible()
    assert "ops a byte" in page.inner_text("#tip")


def test_on_a_phone_results_come_onto_the_screen(show):
    name = "/model/encoder.layers.{}/final_layer_normalization/LayerNormalization"
    nodes = " ".join(
        f'["{name.format(i)}"] t{i + 1} = LayerNormalization (t{i}, t0)' for i in range(60)
    )
    model = oracle.model(f"g (float[64] t0) => (t60) {{ {nodes} }}")
    page = on_a_phone(show(tensorplan.analyze(model, max_memory_bytes=1)))
    assert "over the budget of 1 B" in page.inner_text("#budget")
    first = page.locator("#nodes tbody tr").first
    page.click("#nodes button:text-is('Next')")
    assert is_on_screen(first)
    page.locator("#nodes input").evaluate("(box) => (box.scrollIntoView(false), box.focus())")
    page.keyboard.type("layers.7")
    assert is_on_screen(first)
    first.locator("button").click()
    page.click("#inspector button:text-is('t0')")
    on_a_phone(page)


def test_a_double_click_is_one_step_of_history(page):
    for target in (
        "#flame button:has-text('small')",
        "#nodes td button",
        "#inspector header button",
    ):
        steps = page.evaluate("history.length")
        page.dblclick(target)
        assert page.evaluate("history.length") == steps + 1
    steps = page.evaluate("history.length")
    page.click("#flame button:has-text('small')")  # which is chosen already
    assert page.evaluate("history.length") == steps


def test_a_plot_leaves_the_browsers_shortcuts_alone(page):
    page.evaluate("addEventListener('keydown', (event) => (window.taken = event.defaultPrevented))")
    page.locator("#roofline circle").first.focus()
    for keys, is_taken in (("ArrowRight", True), ("Alt+ArrowRight", False), ("Meta+Home", False)):
        page.keyboard.press(keys)
        assert page.evaluate("taken") is is_taken


def test_the_page_follows_the_colour_scheme(page):
    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        return int(
            page.evaluate(r"getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]")
        )

    assert brightness("dark") < 64 < 192 < brightness("light")


def test_names_stay_text(show):
    name = "<!--<script></script><img src=x onerror=alert(1)>/$data&amp;"
    source = oracle.proto(LAYERS)
    source.graph.node[1].name = name
    model = from_proto(source)
    model.origin = name
    page = show(tensorplan.analyze(model, dims={"batch": 8}))
    assert page.inner_text("h1") == name
    page.locator("#nodes td button").first.click()
    assert page.inner_text("#inspector h2") == name
    assert page.locator("img").count() == 0


def test_ten_thousand_nodes_are_searchable_and_few_are_drawn(show):
    nodes = " ".join(f'["/block{i // 10}/n{i}"] t{i + 1} = Relu (t{i})' for i in range(10_000))
    page = show(tensorplan.analyze(oracle.model(f"g (float[64] t0) => (t10000) {{ {nodes} }}")))
    assert page.locator("body *").count() < 2000
    page.fill("#nodes input", "n9876 relu")
    assert column(page, "nodes", "Node") == ["/block987/n9876"]
