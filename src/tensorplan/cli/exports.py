"""Writing a report to the file that a flag names."""

from pathlib import Path

from tensorplan.errors import blaming
from tensorplan.files import check_replaceable, write_atomically


def export_html(page: str, target: str) -> None:
    _export(page.encode(), target, ".html", ".htm")


def export_csv(rows: str, target: str) -> None:
    _export(rows.encode("utf-8-sig"), target, ".csv")  # Excel needs the byte-order mark


def _export(report: bytes, target: str, *suffixes: str) -> None:
    path = Path(target).expanduser()
    with blaming(target):
        check_replaceable(path, *suffixes)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically({path: [report]})
