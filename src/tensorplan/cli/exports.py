"""Writing a report to the file that a flag names."""

from argparse import ArgumentParser
from pathlib import Path
from typing import TYPE_CHECKING

from tensorplan.errors import blaming
from tensorplan.files import check_replaceable, write_atomically

if TYPE_CHECKING:
    from tensorplan.api.result import PagedResult

_PAGE_SUFFIXES = ".html", ".htm"


def add_html_option(parser: ArgumentParser) -> None:
    parser.add_argument("--html", metavar="FILE", help="write the report as a page")


def export_html(result: "PagedResult", target: str | None) -> None:
    if target:
        _export(result.to_html().encode(), target, *_PAGE_SUFFIXES)


def check_html(target: str | None) -> None:
    """Refuses a page's path before long work, and not after it."""
    if target:
        with blaming(target):
            check_replaceable(Path(target).expanduser(), *_PAGE_SUFFIXES)


def export_csv(rows: str, target: str) -> None:
    _export(rows.encode("utf-8-sig"), target, ".csv")  # Excel needs the byte-order mark


def _export(report: bytes, target: str, *suffixes: str) -> None:
    path = Path(target).expanduser()
    with blaming(target):
        check_replaceable(path, *suffixes)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically({path: [report]})
