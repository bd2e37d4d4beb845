"""Writing a report to the file that a flag names."""

from argparse import ArgumentParser, Namespace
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


def check_report_paths(arguments: Namespace) -> None:
    """Refuses the path of a page or a table before long work, and not after it."""
    for flag, suffixes in ("html", _PAGE_SUFFIXES), ("csv", [".csv"]):
        if target := getattr(arguments, flag, None):
            with blaming(target):
                check_replaceable(Path(target).expanduser(), *suffixes)


def export_csv(rows: str, target: str) -> None:
    _export(rows.encode("utf-8-sig"), target, ".csv")  # Excel needs the byte-order mark


def _export(report: bytes, target: str, *suffixes: str) -> None:
    path = Path(target).expanduser()
    with blaming(target):
        check_replaceable(path, *suffixes)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically({path: [report]})
