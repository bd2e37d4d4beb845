"""Tables that people type, such as device profiles, read with errors that name the key at fault."""

from __future__ import annotations

import json
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from math import inf, isfinite
from pathlib import Path
from typing import TypeVar

from tensorplan.errors import UsageError, no_such
from tensorplan.files import read_text

_T = TypeVar("_T")
_KINDS = {
    str: "text in quotes",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list",
}


class Record:
    """A key without a default is required. JSON's null counts as left out."""

    def __init__(self, entries: Mapping[str, object], path: str = "") -> None:
        self._entries = {key: entry for key, entry in entries.items() if entry is not None}
        self._path = path

    @classmethod
    def of_toml(cls, path: Path) -> Record:
        try:
            return cls(tomllib.loads(read_text(path)))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise UsageError(f"this is not valid TOML: {error}") from error

    @classmethod
    def of_json(cls, path: Path) -> Record:
        try:
            entries = json.loads(read_text(path))
        except (ValueError, RecursionError) as error:
            raise UsageError(f"this is not valid JSON: {error}") from error
        if not isinstance(entries, dict):
            raise UsageError("this is not a JSON object")
        return cls(entries)

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def allow(self, keys: Iterable[str]) -> None:
        """Refuses any other key, as a misspelt one would be ignored without a word."""
        known = list(keys)
        for key in self._entries:
            if key not in known:
                raise no_such(f"key of {self._path[:-1]}" if self._path else "key", key, known)

    def version(self, newest: int) -> int:
        version = self.get("version", int, 1)
        if not 1 <= version <= newest:
            raise UsageError(
                f"the file is of version {version}, and this release reads 1 to {newest}; "
                "upgrade tensorplan"
            )
        return version

    def get(self, key: str, kind: type[_T], default: _T | None = None) -> _T:
        found = self._find(key, default)
        if not isinstance(found, kind) or (isinstance(found, bool) and kind is int):
            raise self.error(key, _KINDS.get(kind, "a table"))
        return found

    def items(self, key: str, kind: type[_T]) -> list[_T]:
        """A list, which is empty if it is left out. Whole numbers are zero or more."""
        found = self.get(key, list, [])
        for item in found:
            if not isinstance(item, kind) or (kind is int and (type(item) is bool or item < 0)):  # type: ignore[operator]
                expected = "a whole number from 0" if kind is int else _KINDS.get(kind, "a table")
                raise self.misfit(key, f"holds {item!r:.60}, but each item must be {expected}")
        return found

    def choices(self, key: str, known: Collection[str]) -> list[str]:
        """A list of names from `known`, in any letter case."""
        names = [name.strip().lower() for name in self.items(key, str)]
        for name in names:
            if name not in known:
                raise no_such(f"value of '{self._path}{key}'", name, known)
        return names

    def count(self, key: str, default: float) -> float:
        """A whole number, zero or more."""
        if key not in self:
            return default
        if not 0 <= self.get(key, int) < 2**63:
            raise self.error(key, "from 0 to 2**63 - 1")
        return self.get(key, int)

    def number(
        self, key: str, default: float | None = None, *, or_zero: bool = False, or_inf: bool = False
    ) -> float:
        """A number above zero."""
        if key not in self and default is not None:
            return default
        found = self._find(key, None)
        if or_inf and found == inf:
            return inf
        if isinstance(found, bool) or not isinstance(found, int | float):
            raise self.error(key, "a number")
        if abs(found) > 1e300 or not isfinite(found) or found < 0 or not (found or or_zero):
            raise self.error(key, "zero or more" if or_zero else "above zero")
        return found

    def table(self, key: str) -> Record:
        """A table, which is empty if it is left out."""
        return Record(self.get(key, dict, {}), f"{self._path}{key}.")

    def tables(self, key: str) -> list[Record]:
        """A list of tables, which is empty if it is left out."""
        tables = enumerate(self.items(key, dict))
        return [Record(t, f"{self._path}{key}[{index}].") for index, t in tables]

    def error(self, key: str, expected: str) -> UsageError:
        return self.misfit(key, f"must be {expected}, not {self._entries[key]!r:.60}")

    def misfit(self, key: str, complaint: str) -> UsageError:
        return UsageError(f"'{self._path}{key}' {complaint}")

    def _find(self, key: str, default: object) -> object:
        if key not in self and default is None:
            raise self.misfit(key, "is missing")
        return self._entries.get(key, default)
