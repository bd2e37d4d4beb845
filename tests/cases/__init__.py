"""Small models, one for each kind of fault that users of other graph tools have reported."""

import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

_FOLDER = Path(__file__).parent


def each_case(kind, folder=_FOLDER):
    """Parametrizes a test's `case` with the tables of cases.toml that are of one kind."""
    cases = [
        SimpleNamespace(name=name, path=folder / f"{name}.onnxtxt", **{"values": {}} | table)
        for name, table in tomllib.loads((folder / "cases.toml").read_text()).items()
        if table["kind"] == kind
    ]
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)
