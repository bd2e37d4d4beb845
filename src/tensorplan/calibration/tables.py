"""Kernel timings that were taken elsewhere, as a CSV file. docs/latency.md gives its columns."""

import csv
import re
from collections.abc import Iterator, Mapping
from itertools import chain
from math import inf
from pathlib import Path
from random import Random
from typing import NamedTuple

from tensorplan.calibration.onnx_builder import OnnxGraphBuilder, blank_model
from tensorplan.errors import UsageError, blaming, no_such
from tensorplan.files import read_text
from tensorplan.inference import Inference, infer
from tensorplan.ir import DType, Value

_UNARY = "relu gelu tanh sigmoid exp log sqrt erf neg abs"
_BINARY = "add sub mul div pow min max"
_COLUMNS = {
    **dict.fromkeys(("linear", "bmm"), ("b", "m", "n", "k")),
    "conv": ("b", "n", "k", "h", "window", "stride", "groups"),
    **dict.fromkeys(("ln", "softmax", *_UNARY.split(), *_BINARY.split()), ("b", "h")),
    **{f"{op}u": ("b", "h") for op in _BINARY.split()},  # whose second operand is a scalar
}
_DEFAULTS = {"stride": "1", "groups": "1"}
_DTYPES = ("float32", "float16", "bfloat16", "float64")
_MAX_SIZE = 2**31
_HEADING = re.compile(r'(^|[,;\t])[\s"]*op[\s"]*([,;\t]|$)', re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


class KernelCase(NamedTuple):
    """One kernel at one size."""

    op: str
    sizes: tuple[int, ...]
    dtype: DType = DType.FLOAT32

    def probe(self) -> Inference:
        builder = OnnxGraphBuilder(blank_model(), Random(0), dtype=self.dtype)
        return infer(builder.model([_result(builder, self.op, *self.sizes)]))


class Entry(NamedTuple):
    case: KernelCase
    ns: float


def _result(g: OnnxGraphBuilder, op: str, *sizes: int) -> Value:
    match op, sizes:
        case "linear", (batch, rows, inner, columns):
            return g.linear(g.input(batch, rows, inner), columns)
        case "bmm", (batch, rows, inner, columns):
            return g.matmul(g.input(batch, rows, inner), g.input(batch, inner, columns))
        case "conv", (batch, inputs, outputs, side, window, stride, groups):
            x = g.input(batch, inputs, side, side)
            return g.conv(x, outputs, (window, window), stride, groups)
        case "ln", _:
            return g.layer_norm(g.input(*sizes))
        case "softmax", _:
            return g.softmax(g.input(*sizes))
        case _ if op in _UNARY.split():
            return g.apply(op, g.input(*sizes))
    second = g.input(*sizes) if op in _BINARY.split() else 3
    return g.apply(op.removesuffix("u"), g.input(*sizes), second)


def read_table(path: Path) -> dict[str, list[Entry]]:
    """The entries of each device that it names. Without that column, they are under ""."""
    table: dict[str, list[Entry]] = {}
    with blaming(path):
        lines = list(_lines(text := read_text(path)))
        # Without a semicolon or a quote, no spreadsheet with decimal commas wrote it.
        usual = None if set(text) & set(';"\t') else "."
        mark = _decimal_mark([cells.get("ms", "") for _, cells in lines]) or usual
        for number, cells in lines:
            with blaming(f"line {number}"):
                table.setdefault(cells.get("device", ""), []).append(_entry(cells, mark))
        if not table:
            raise UsageError("there are no timings under its heading")
    return table


def _lines(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows under the heading, less totals. A title or Excel's `sep=` line may be above it."""
    lines = text.splitlines(keepends=True)
    above = next((at for at, line in enumerate(lines) if _HEADING.search(line)), None)
    if above is None:
        raise UsageError("no line is a heading with the column 'op'")
    # Spreadsheets part cells by semicolons where the decimal mark is a comma.
    delimiter = max(",;\t", key=lines[above].count)
    reader = csv.reader(lines[above:], delimiter=delimiter, skipinitialspace=True)
    try:
        headings = [heading.strip().lower() for heading in next(reader)]
        _check_headings(headings)
        for row in reader:
            filled = [(at, cell.strip()) for at, cell in enumerate(row) if cell.strip()]
            if not filled or _TOTAL.fullmatch(filled[0][1]):
                continue
            if filled[-1][0] >= len(headings):
                raise csv.Error("it has more cells than the heading")
            yield above + reader.line_num, {headings[at]: cell for at, cell in filled}
    except csv.Error as error:
        raise UsageError(f"line {above + reader.line_num}: {error}") from error


def _check_headings(headings: list[str]) -> None:
    """A column that is not read may hold what tells two timings apart."""
    known = dict.fromkeys(("op", "ms", "dtype", "device", *chain(*_COLUMNS.values())))
    for heading in filter(None, headings):
        if heading not in known:
            raise no_such("column", heading, known)
        if headings.count(heading) > 1:
            raise UsageError(f"there are two columns named '{heading}'")


def _decimal_mark(times: list[str]) -> str | None:
    """The mark that some time shows beyond doubt. 1,250 may be above a thousand or near one."""
    marks = {m for text in times for m in ".," if m in text and not _GROUPED.fullmatch(text)}
    return marks.pop() if len(marks) == 1 else None


def _entry(cells: Mapping[str, str], mark: str | None) -> Entry:
    op, dtype = _cell(cells, "op").lower(), cells.get("dtype", _DTYPES[0]).lower()
    if op not in _COLUMNS:
        raise no_such("op", op, _COLUMNS)
    if dtype not in _DTYPES:
        raise no_such("dtype", dtype, _DTYPES)
    sizes = tuple(_size(cells, column) for column in _COLUMNS[op])
    return Entry(KernelCase(op, sizes, DType(dtype)), _number(cells, "ms", mark) * 1e6)


def _size(cells: Mapping[str, str], column: str) -> int:
    number = _number(cells, column, None)
    if not number.is_integer():
        raise UsageError(f"'{column}' must be a whole number, not {cells[column]!r:.40}")
    return int(number)


def _number(cells: Mapping[str, str], column: str, mark: str | None) -> float:
    text = _cell(cells, column)
    if _GROUPED.fullmatch(text) and (mark is None or mark not in text):
        whole, fraction = re.sub("[.,]", "", text), text.replace(",", ".").removesuffix(".000")
        clearer = fraction if fraction.isdecimal() else f"{fraction}0"
        raise UsageError(
            f"'{column}' is {text}, which has two readings; write {whole} or {clearer}"
        )
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = inf
    if not 1e-9 < number < _MAX_SIZE:
        raise UsageError(f"'{column}' must be a number above 0 and below 2**31, not {text!r:.40}")
    return number


def _cell(cells: Mapping[str, str], column: str) -> str:
    if not (text := cells.get(column, _DEFAULTS.get(column))):
        raise UsageError(f"there is no value for '{column}'")
    return text
