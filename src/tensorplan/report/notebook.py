"""A terminal page as plain HTML tables, for notebooks."""

from collections.abc import Iterable
from html import escape

from rich.console import Group, RenderableType
from rich.table import Table

from tensorplan.report.terminal import Verbatim


def as_html(renderable: RenderableType) -> str:
    # Without these classes, Jupyter reads text between dollar signs as TeX.
    return f'<div class="tex2jax_ignore mathjax_ignore">{_html(renderable)}</div>'


def _html(renderable: RenderableType) -> str:
    if isinstance(renderable, Group):
        return "".join(map(_html, renderable.renderables))
    if isinstance(renderable, Table):
        return _table(renderable)
    text, tag = str(renderable), "pre" if isinstance(renderable, Verbatim) else "p"
    return f"<{tag}>{escape(text)}</{tag}>" if text else ""


def _table(table: Table) -> str:
    def row(tag: str, cells: Iterable[RenderableType]) -> str:
        pairs = zip(table.columns, cells, strict=True)
        styled = (
            f'<{tag} style="text-align:{c.justify}">{escape(str(x))}</{tag}>' for c, x in pairs
        )
        return f"<tr>{''.join(styled)}</tr>"

    head = row("th", (column.header for column in table.columns)) if table.show_header else ""
    rows = zip(*(column.cells for column in table.columns), strict=True)
    return (
        f"<table><thead>{head}</thead><tbody>{''.join(row('td', r) for r in rows)}</tbody></table>"
    )
