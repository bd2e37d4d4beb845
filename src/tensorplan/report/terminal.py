"""Lines and tables for a terminal. Everything is plain text: nothing is read as markup."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from rich.console import Console, Group, RenderableType
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn
from rich.segment import Segment
from rich.style import Style
from rich.table import Table
from rich.text import Text

from tensorplan.errors import printable
from tensorplan.report.text import plural

_PIPED_WIDTH = 110


def line(text: str = "", style: str = "") -> Text:
    return Text(printable(text), style)


class Verbatim:
    """Lines to be copied, such as code. None is broken or cut, however narrow the terminal."""

    def __init__(self, lines: Iterable[str], style: str = "none") -> None:
        self.lines, self._style = [printable(text) for text in lines], Style.parse(style)

    def __str__(self) -> str:
        return "\n".join(self.lines)

    def __rich_console__(self, *_: object) -> Iterator[Segment]:
        return (Segment(f"{text}\n", self._style) for text in self.lines)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, names: int = 1) -> Table:
    """The first `names` columns are left-aligned. The rest are figures."""
    result = Table(box=None, pad_edge=False, header_style="bold dim")
    for position, heading in enumerate(headings):
        is_name = position < names
        result.add_column(line(heading), justify="left" if is_name else "right", overflow="fold")
    for row in rows:
        result.add_row(*map(line, row))
    return result


def facts(rows: Iterable[tuple[str, str]]) -> Table:
    """Labels, each with its text."""
    result = Table.grid(padding=(0, 2))
    result.add_column(style="bold", no_wrap=True)
    result.add_column(overflow="fold")
    for label, text in rows:
        result.add_row(line(label), line(text))
    return result


def left_out(rows: int, shown: int, noun: str) -> list[Text]:
    """What goes under a table that has only some of its rows."""
    return [line(f"and {plural(rows - shown, noun)} (see --json)", "dim")] if rows > shown else []


def clipped(text: str, width: int) -> str:
    """The end of a name says the most, so it is the start that goes."""
    return text if len(text) <= width else "..." + text[3 - width :]


def page(*sections: Sequence[RenderableType]) -> Group:
    """Sections with a blank line between them. Empty ones are left out."""
    parts = [part for section in sections if section for part in (line(), *section)]
    return Group(*parts[1:])


@contextmanager
def progress(title: str) -> Iterator[Callable[[str, float | None], None]]:
    """Shows long work on a terminal, and nothing when piped.

    It gives a function to call with the step at hand and, if it is known, the share that is done.
    """
    console = _error_console()
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn()
    is_shown = console.is_terminal and sys.stdout.isatty()
    with Progress(*columns, console=console, transient=True, disable=not is_shown) as bar:
        task = bar.add_task(printable(title), total=None)

        def update(step: str, done: float | None) -> None:
            total = None if done is None else 1
            bar.update(task, description=printable(f"{title}: {step}"), completed=done, total=total)

        yield update


@cache
def _error_console() -> Console:
    """One for all bars, so that one inside another is drawn below it."""
    return Console(stderr=True)


def show(renderable: RenderableType) -> None:
    console = Console()
    if console.is_terminal:
        console.print(renderable, crop=False)
    else:
        print(as_text(renderable))


def as_text(renderable: RenderableType) -> str:
    console = Console(width=_PIPED_WIDTH, color_system=None, force_jupyter=False)
    with console.capture() as capture:
        console.print(renderable, crop=False)
    return "\n".join(text.rstrip() for text in capture.get().splitlines())
