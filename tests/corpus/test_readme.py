"""The README's recipes print what it shows.

Numbers are masked, since some depend on the machine. `tune` chooses by measuring, so only the first
word of each of its lines is compared.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from corpus import MODELS
from corpus.samples import samples

README = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
RECIPES = re.findall(r"^\$ tensorplan ([^\n]*)\n(.*?)^```", README.replace("\\\n", ""), re.M | re.S)


def masked(text):
    return " ".join(re.sub(r"\d[\d,.]*( [num]?s\b)?", "#", text).split())


@pytest.mark.parametrize(("command", "shown"), RECIPES, ids=[c.split()[0] for c, _ in RECIPES])
def test_a_recipe_prints_what_is_shown(command, shown, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments, lines = shlex.split(command), shown.splitlines()
    if arguments[0] == "memory":
        if not MODELS["tiny-vww"].path.exists():
            pytest.skip("not a download; see docs/development.md")
        shutil.copy(MODELS["tiny-vww"].path, tmp_path)
    elif arguments[0] == "tune":
        shutil.copy(samples("minilm", 24), "samples.npz")
        arguments += ["--seconds", "30"]
        lines = [line.partition(" ")[0] for line in lines]

    result = cli(*arguments)

    assert result.status == (1 if "error:" in shown else 0), result.err
    printed = masked(result.out + result.err)
    assert [line for line in lines if line != "..." and masked(line) not in printed] == []
