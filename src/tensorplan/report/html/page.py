"""The file around a page's data."""

import json
from collections.abc import Iterable
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

from tensorplan.errors import printable
from tensorplan.ir.dims import UNKNOWN, Dim, typical
from tensorplan.report.documents import Json

_ASSETS = files(__package__) / "assets"
_SHARED_SCRIPTS = ("basics", "address", "tips", "search", "table")


def html_page(title: str, data: Json, *scripts: str) -> str:
    """The last of `scripts` builds the page from `data`."""

    def asset(name: str) -> str:
        return (_ASSETS / name).read_text(encoding="utf-8")

    packed = json.dumps(_printable(data), allow_nan=False, separators=(",", ":"))
    return Template(asset("page.html")).substitute(
        title=escape(printable(title)),
        style=asset("style.css"),
        data=packed.replace("<", r"\u003c"),  # so that nothing in it can end its element
        script="\n".join(asset(f"{name}.js") for name in (*_SHARED_SCRIPTS, *scripts)),
    )


def formula_sizes(amounts: Iterable[Dim]) -> list[tuple[str, float]]:
    """Each formula's value at typical dims, by which tables sort it."""
    formulas = (dim for dim in amounts if not isinstance(dim, int) and dim is not UNKNOWN)
    return sorted((str(dim), typical(dim)) for dim in formulas)


def _printable(item: Any) -> Any:
    if isinstance(item, str):
        return printable(item)
    if isinstance(item, dict):
        return {key: _printable(entry) for key, entry in item.items()}
    return list(map(_printable, item)) if isinstance(item, list | tuple) else item
