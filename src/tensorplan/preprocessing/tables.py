"""Texts, pairs and labels, from files of lines, CSV, TSV and JSON."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tensorplan.errors import UsageError
from tensorplan.files import read_text

SUFFIXES = (".txt", ".text", ".csv", ".tsv", ".tab", ".jsonl", ".ndjson", ".json")
# Of two that a file has, the one that is listed first is the first of a pair.
_TEXT_COLUMNS = (
    *("query", "question", "premise", "anchor", "sentence1", "text1", "texta", "text", "sentence"),
    *("review", "utterance"),
    *("passage", "document", "doc", "context", "answer", "hypothesis", "positive"),
    *("sentence2", "text2", "textb", "textpair"),
)
_LABEL_COLUMNS = ("label", "labels", "class", "target", "sentiment", "intent", "category")
_MOST_TITLE_ROWS = 10
OTHER_TABLES = (".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".arrow", ".feather")
_LONGEST_CELL = 2**31 - 1


class Example(NamedTuple):
    item: object  # a text, a pair of texts, or the path of an image or a sound
    label: object = None  # a class, by its number or its name


def read_texts(path: Path, *, takes_pairs: bool) -> list[Example]:
    if (suffix := path.suffix.lower()) in OTHER_TABLES:
        raise UsageError(f"{suffix} files are not read; save it as CSV or JSON Lines")
    text = read_text(path).removesuffix("\x1a")
    if "\0" in text:
        raise UsageError("this is not UTF-8 text; save it as UTF-8")
    most_texts = 2 if takes_pairs else 1
    if suffix in (".jsonl", ".ndjson", ".json"):
        return list(_from_json(text, most_texts))
    lines = [line for line in map(str.strip, text.split("\n")) if line]
    if suffix in (".csv", ".tsv", ".tab") or (takes_pairs and all("\t" in line for line in lines)):
        return _from_table(_rows(text), most_texts)
    return [Example(line) for line in lines]


def _from_json(text: str, most_texts: int) -> Iterator[Example]:
    """One value on each line, or one list of them."""
    decoder, gap, values = json.JSONDecoder(), re.compile(r"[\s\ufeff]*"), list[object]()
    at = gap.match(text).end()  # type: ignore[union-attr]
    while at < len(text):
        try:
            value, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"this is not valid JSON: {error}") from error
        values.append(value)
        at = gap.match(text, at).end()  # type: ignore[union-attr]
    for number, value in enumerate(
        values[0] if len(values) == 1 and isinstance(values[0], list) else values, 1
    ):
        label = None
        if isinstance(value, Mapping):
            cells = list(value.values())
            texts, place = _columns(list(value)) or _only_text(cells)
            value, label = (
                [cells[at] for at in texts[:most_texts]],
                None if place is None else cells[place],
            )
        match value:
            case str(text) | [str(text)]:
                yield Example(text, label)
            case [str(first), str(second)]:
                yield Example((first, second), label)
            case _:
                raise UsageError(
                    f"record {number} has no text; expected a string, a pair of strings, or keys "
                    "such as text, or query and passage"
                )


def _only_text(cells: Sequence[object]) -> tuple[list[int], None]:
    texts = [at for at, cell in enumerate(cells) if isinstance(cell, str)]
    return texts if len(texts) == 1 else [], None


def _columns(names: Sequence[str]) -> tuple[list[int], int | None] | None:
    """The places of the texts and of the label, if these are names of columns."""
    keys = [re.sub(r"[\W_]", "", name.lower()) for name in names]
    texts = [keys.index(name) for name in _TEXT_COLUMNS if name in keys]
    label = next((keys.index(name) for name in _LABEL_COLUMNS if name in keys), None)
    if label is not None and not texts and len(keys) == 2:
        texts = [1 - label]
    return (texts[:2], label) if texts else None


def _rows(text: str) -> list[tuple[int, list[str]]]:
    """With their lines' numbers. The separator is the one that splits most rows alike."""
    csv.field_size_limit(_LONGEST_CELL)
    text = re.sub(r"\Asep=.\n", "\n", text)

    def split(separator: str, quoting: int) -> list[tuple[int, list[str]]]:
        options = {"delimiter": separator, "quoting": quoting, "skipinitialspace": True}
        reader = csv.reader(io.StringIO(text), strict=True, **options)  # type: ignore[arg-type]
        rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
        return [(line, cells) for line, cells in rows if any(cells)]

    ways = []
    for separator in "\t,;|":
        with suppress(csv.Error):
            ways.append(split(separator, csv.QUOTE_MINIMAL))
    if "\t" in text:  # most TSV files have no quoting, and their texts may open with a quote
        ways.append(split("\t", csv.QUOTE_NONE))
    if not ways:
        raise UsageError("its quotes do not pair up; save it again as CSV")

    def regularity(rows: list[tuple[int, list[str]]]) -> tuple[bool, float]:
        widths = [len(cells) for _, cells in rows] or [1]
        usual = max(set(widths), key=widths.count)
        share = widths.count(usual) / len(widths)
        return _header_at([cells for _, cells in rows]) is not None, share if usual > 1 else 0.75

    return max(ways, key=regularity)


def _header_at(rows: Sequence[list[str]]) -> int | None:
    """The row that names the columns. Only a title, with fewer cells, may stand above it.

    A row of data may hold such a name too, as a class that is called `question` or `positive`.
    """
    widest = 0
    for at, cells in enumerate(rows[:_MOST_TITLE_ROWS]):
        width = sum(map(bool, cells))
        if (columns := _columns(cells)) and width > widest:
            below = [row for row in rows[at + 1 :] if row != cells]
            return None if _holds_classes(below, cells, columns[0][0]) else at
        widest = max(widest, width)
    return None


def _holds_classes(rows: Sequence[list[str]], first: list[str], column: int) -> bool:
    """Whether a column that `first` seems to name has single words, and another has the texts."""

    def has_words(at: int) -> bool:
        return any(" " in cells[at] for cells in rows if at < len(cells))

    return not has_words(column) and any(" " in c and has_words(at) for at, c in enumerate(first))


def _from_table(rows: list[tuple[int, list[str]]], most_texts: int) -> list[Example]:
    if not rows:
        return []
    start = _header_at([cells for _, cells in rows])
    header = rows[start or 0][1]
    if start is not None and (columns := _columns(header)):
        rows = [row for row in rows[start:] if row[1] != header]
        texts, label = columns[0][:most_texts], columns[1]
    else:
        texts, label = _guessed_columns([cells for _, cells in rows])
    examples = []
    for line, cells in rows:
        if any(cells[len(header) :]) or len(cells) <= max(texts):
            raise UsageError(
                f"line {line} has {len(cells)} cells, where the first row has {len(header)}; "
                "put text that holds the separator in quotes"
            )
        if not any(item := tuple(cells[at] for at in texts)):
            continue  # as an empty line is in a file of lines
        known = cells[label] or None if label is not None and label < len(cells) else None
        examples.append(Example(item if item[1:] else item[0], known))
    return examples


def _guessed_columns(rows: Sequence[list[str]]) -> tuple[list[int], int | None]:
    """Without a header: one text or a pair, and perhaps a class's number after it."""
    width = len(rows[0])
    has_label = width > 1 and all(cells[-1].isdecimal() for cells in rows)
    texts = list(range(width - 1 if has_label else width))
    # A column of numbers, or of a few words that repeat, is no text.
    columns = [{cells[at] for cells in rows[1:] if at < len(cells)} for at in texts]
    is_wordless = any(not any(" " in cell for cell in column) for column in columns)
    if len(texts) > 2 or (texts[1:] and rows[1:] and is_wordless) or _seems_a_header(rows):
        raise UsageError(
            "cannot tell which columns hold the text; name them in a first row: text, or query "
            "and passage, and perhaps label"
        )
    return texts, width - 1 if has_label else None


def _seems_a_header(rows: Sequence[list[str]]) -> bool:
    """Whether the first row has lone words, as names are, and nearly all others have phrases."""
    phrases = sum(" " in cells[0] for cells in rows[1:])
    return all(map(str.isidentifier, rows[0])) and phrases >= max(0.9 * (len(rows) - 1), 3)
