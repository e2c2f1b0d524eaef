"""Finds the records in JSON, JSON Lines and CSV, each with the line on which it begins."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import PurePath
from typing import Any, NamedTuple

from webml.training.errors import RecordError

FORMS = (("messages",), ("prompt", "completion"), ("instruction", "output"), ("text",))
"""The fields that make a record. The first form that a record has is the one that is read."""

_FIELDS = frozenset(field for form in FORMS for field in form)
_TABLE_SUFFIXES = {".csv", ".tsv"}
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_DELIMITERS = ",;\t|"
_SAMPLE = 2**16
_LINES_TO_THE_HEADER = 20
_LONGEST_CELL = 2**31 - 1
_JSON_FIELD = re.compile(rf"""[{{,]\s*["']({"|".join(_FIELDS)})["']\s*:""", re.IGNORECASE)
_GAP = re.compile(r"[\s,]*")
# A number is text to a model, and keeps its spelling.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


class Record(NamedTuple):
    """`fields` is a dict with names in lower case, unless the file has another value there."""

    line: int
    fields: Any


class Row(dict[str, str]):
    """The fields of a table's record, in which even a list can only be text."""


def is_named_as_records(name: str) -> bool:
    return bool(_suffixes(name) & (_TABLE_SUFFIXES | _JSON_SUFFIXES))


def _suffixes(name: str) -> set[str]:
    return set(PurePath(name.lower()).suffixes)  # Notepad saves chats.jsonl as chats.jsonl.txt.


def find_records(name: str, content: str) -> list[Record] | None:
    """Return the records of a file, or None if nothing in it has any of the fields of `FORMS`."""
    is_json = _suffixes(name) & _JSON_SUFFIXES or _begins_with_record(name, content)
    if is_json and _JSON_FIELD.search(content, 0, _SAMPLE):
        records = list(_json_records(name, content))
        return records if any(map(_has_fields, records)) else None
    if (header := _find_header(name, content)) is None:
        return None
    previous = csv.field_size_limit(_LONGEST_CELL)
    try:
        return list(_table_records(name, content, *header))
    finally:
        csv.field_size_limit(previous)


def _has_fields(record: Record) -> bool:
    return isinstance(record.fields, dict) and not _FIELDS.isdisjoint(record.fields)


def _begins_with_record(name: str, content: str) -> bool:
    try:
        return any(map(_has_fields, islice(_json_records(name, content), 1)))
    except RecordError:
        return False


def _plain_name(field: str) -> str:
    return field.strip().casefold()


def _json_records(name: str, content: str) -> Iterator[Record]:
    """Yield the values that follow one another, or that stand in lists."""
    position, counted, line = 0, 0, 1
    is_in_list = False
    while (position := _after_gap(content, position)) < len(content):
        line += content.count("\n", counted, position)
        counted = position
        if content[position] == ("]" if is_in_list else "["):
            is_in_list = not is_in_list
            position += 1
            continue
        try:
            value, position = _DECODER.raw_decode(content, position)
        except json.JSONDecodeError as error:
            fault = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            raise RecordError(name, line, f"it is not valid JSON ({fault})") from None
        except RecursionError:
            raise RecordError(name, line, "it is nested too deeply") from None
        yield Record(line, with_plain_names(value))
    if is_in_list:
        raise RecordError(name, line, "the file ends after it, and its list lacks the closing ]")


def _after_gap(content: str, position: int) -> int:
    gap = _GAP.match(content, position)
    assert gap is not None
    return gap.end()


def with_plain_names(value: Any) -> Any:
    """Return a dict with its keys in lower case, or any other value as it is."""
    if not isinstance(value, dict):
        return value
    return {_plain_name(str(key)): item for key, item in value.items()}


def _find_header(name: str, content: str) -> tuple[int, str] | None:
    """Return how many lines, such as a title, come before a table's header, and its delimiter."""
    is_table = bool(_suffixes(name) & _TABLE_SUFFIXES)
    lines = content[:_SAMPLE].split("\n")[: _LINES_TO_THE_HEADER if is_table else 1]
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            # One such word may well begin a plain text.
            if len(_FIELDS.intersection(map(_plain_name, cells))) >= (1 if is_table else 2):
                return index, delimiter
    return None


def _table_records(name: str, content: str, skipped: int, delimiter: str) -> Iterator[Record]:
    rows = _rows(name, islice(io.StringIO(content), skipped, None), skipped, delimiter)
    line, cells = next(rows)
    columns = list(map(_plain_name, cells))
    for column in sorted(_FIELDS | {"input", "system"}):
        if columns.count(column) > 1:
            raise RecordError(name, line, f"two columns are called {column}")
    for line, cells in rows:
        if len(cells) > len(columns):
            problem = (
                f"it has {len(cells)} cells, and the header has {len(columns)}; put quotes around "
                f"a cell that holds {delimiter!r}"
            )
            raise RecordError(name, line, problem)
        if list(map(_plain_name, cells)) != columns:  # Joined files repeat the header.
            cells += [""] * (len(columns) - len(cells))
            yield Record(line, Row(zip(columns, cells, strict=True)))


def _rows(
    name: str, lines: Iterable[str], skipped: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line and the cells of each row that has any, without the empty ones at its end."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        problem = f"its quotes do not match ({error}); write a quote inside a cell twice"
        raise RecordError(name, line, problem) from None
