"""The page of `memory`, in a real browser."""

import tensorplan
from tests import oracle
from tests.arena.random_models import small_mobilenet
from tests.report.pages import column, on_a_phone


def test_each_tensor_is_drawn_before_and_after(show, tmp_path):
    path = small_mobilenet(tmp_path / "model.tflite")
    memory = tensorplan.memory(path, max_ram=26_000, output=tmp_path / "small.tflite")
    page = show(memory)
    page.wait_for_selector("#arena1 .tensor")
    assert page.locator("#arena0 .tensor").count() == len(tensorplan.memory(path).tensors)
    assert page.locator("#arena1 .tensor").count() == len(memory.tensors)
    assert f"{memory.arena_bytes:,} bytes" in page.inner_text("#arena1 h2")
    for table, plot, found in (("", 1, memory), ("-other", 0, tensorplan.memory(path))):
        ends = {name: tensor.offset + tensor.bytes for name, tensor in found.tensors.items()}
        highest = {name for name, end in ends.items() if end == found.activation_bytes}
        assert set(column(page, f"tensors{table} [aria-current]", "Tensor")) == highest
        assert page.locator(f"#arena{plot} rect.top").count() == len(highest)
        assert column(page, f"peak{table}", "Tensor") == found.to_dict()["peak"]["tensors"][:10]
    page.locator("#arena0 .tensor").first.hover()
    assert "27,648 bytes at 0" in page.inner_text("#tip")
    on_a_phone(page)


def test_a_tensors_name_stays_text(show):
    name = "</script><img src=x>"
    page = show(
        tensorplan.memory(oracle.model(f'g (float[4] x) => ("{name}") {{ "{name}" = Relu (x) }}'))
    )
    assert set(column(page, "tensors", "Tensor")) == {"x", name}
