import pytest

from tensorplan.cli.budgets import byte_size
from tensorplan.cli.options import shape
from tensorplan.errors import command_line, install_hint


def test_a_size_with_a_fraction_is_exact():
    assert byte_size("8.2MB") == 8_200_000


@pytest.mark.parametrize(
    ("text", "dims"),
    [("1xmax_len", [1, "max_len"]), ("max_lenx64", ["max_len", 64]), ("NxCx8", ["N", "C", 8])],
)
def test_an_x_in_a_name_is_a_letter(text, dims):
    assert shape(text) == dims


def test_commands_are_quoted_for_the_systems_shell(monkeypatch):
    words = ["run", r"C:\m.onnx", "my model.onnx", 'a"&b']
    monkeypatch.setattr("sys.platform", "win32")
    assert command_line(words) == r'run C:\m.onnx "my model.onnx" "a?&b"'
    assert install_hint("qnn") == 'run: pip install "tensorplan[qnn]"'
