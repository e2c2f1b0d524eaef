"""Reads files of conversations, in each of the forms in which people keep them."""

from __future__ import annotations

import ast
import json
import os
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from webml.training.errors import RecordError, TextError
from webml.training.records import (
    FORMS,
    Row,
    find_records,
    is_named_as_records,
    with_plain_names,
)
from webml.training.text import Kind, Text, TextFile, join_texts, read_each

Message = dict[str, str]

_ROLES = ("system", "user", "assistant")
# The start of a list of messages that a table's cell holds as text.
_LISTED = re.compile(r"""\[\s*\{\s*["'](role|content)["']\s*:""", re.IGNORECASE)
_WANTED = ", ".join(" and ".join(form) for form in FORMS[:-1]) + ", or text"


class Example(NamedTuple):
    """A record's messages, or its text, and where it stands."""

    file: str
    line: int
    content: list[Message] | str

    @property
    def plain(self) -> str:
        if isinstance(self.content, str):
            return f"{self.content}\n\n"
        return "".join(
            f"{message['role'].capitalize()}:\n{message['content']}\n\n" for message in self.content
        )


@dataclass(frozen=True)
class Conversations:
    """What `read_conversations` found. `names`, `notices` and `encoding` are as in `Text`."""

    _INTERNAL = ("examples", "first_question")

    examples: tuple[Example, ...]
    names: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    encoding: str | None = None

    def __len__(self) -> int:
        return len(self.examples)

    def __repr__(self) -> str:
        return f"<{len(self):,} conversations from {self.names}>"

    @property
    def kind(self) -> Kind:
        """This is "documents" if every record is a `text`, and otherwise "conversations"."""
        has_replies = any(isinstance(example.content, list) for example in self.examples)
        return "conversations" if has_replies else "documents"

    @property
    def content(self) -> str:
        """All the records as one text, in which each message follows its role."""
        return "".join(example.plain for example in self.examples)

    @property
    def first_question(self) -> str:
        lists = (example.content for example in self.examples if isinstance(example.content, list))
        asked = (each for messages in lists for each in messages if each["role"] == "user")
        return next((message["content"] for message in asked), "")


def read_conversations(
    files: str | os.PathLike[str] | Iterable[TextFile], encoding: str | None = None
) -> Conversations:
    """Read JSON Lines, JSON or CSV. The arguments are those of `read_text`.

    A record has `messages`, `prompt` and `completion`, `instruction` and `output`, or `text`. For
    one that cannot be used, `TextError` names the file and the line.
    """
    found = read_training_files(files, encoding)
    if isinstance(found, Text):
        raise TextError(f"there are no records with {_WANTED} in {', '.join(found.names)}")
    return found


def read_training_files(
    files: str | os.PathLike[str] | Iterable[TextFile], encoding: str | None = None
) -> Conversations | Text:
    """Read files as conversations if that is what they hold, and otherwise as one text."""
    texts = read_each(files, encoding)
    examples: list[Example] = []
    plain: list[str] = []
    for text in texts:
        [name] = text.names
        if (records := find_records(name, text.content)) is None:
            plain.append(name)
        elif not records:
            raise RecordError(name, 1, "no record follows the header")
        else:
            examples += (_example(name, *record) for record in records)
    if examples and plain:
        first = examples[0]
        problem = f"it is a record, and cannot be joined with the plain text of {plain[0]}"
        raise RecordError(first.file, first.line, problem)
    if examples:
        names = tuple(name for text in texts for name in text.names)
        notices = tuple(notice for text in texts for notice in text.notices)
        return Conversations(tuple(examples), names, notices, encoding)
    return join_texts(
        texts,
        [
            f"{name} is read as plain text, since it has no records with {_WANTED}."
            for name in filter(is_named_as_records, plain)
        ],
    )


def _example(name: str, line: int, fields: Any) -> Example:
    try:
        return Example(name, line, _content(fields))
    except ValueError as error:
        raise RecordError(name, line, str(error)) from None


def _content(fields: Any) -> list[Message] | str:
    if not isinstance(fields, dict):
        raise ValueError(f"it is not an object with {_WANTED}")
    # A table with the columns of several forms leaves the others empty.
    filled = {name for name, value in fields.items() if value not in (None, "")}
    whole = [form for form in FORMS if filled.issuperset(form)]
    begun = [form for form in FORMS if filled.intersection(form)]
    if whole == [("text",)]:
        # Many files repeat each conversation as a text, which cannot stand in for an empty reply.
        whole = [form for form in begun if fields.keys() >= set(form)]
    named = [form for form in FORMS if fields.keys() & form]
    if not named:
        raise ValueError(f"it needs {_WANTED}")
    match form := (whole or begun or named)[0]:
        case ("text",):
            return _text(fields, "text")
        case ("messages",):
            messages = _messages(fields["messages"])
        case _:
            messages = _turn(fields, form[0], "user") + _turn(fields, form[-1], "assistant")
    if "tools" in filled and fields["tools"]:
        raise ValueError("it has tools, which are not supported")
    if _optional(fields, "system") and not any(each["role"] == "system" for each in messages):
        messages.insert(0, {"role": "system", "content": _text(fields, "system")})
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()  # Nothing is learned from what follows the last reply.
    if not messages:
        raise ValueError("it has no message from the assistant")
    return messages


def _turn(fields: dict[str, Any], name: str, role: str) -> list[Message]:
    if isinstance(fields.get(name), list) and fields[name]:
        return _messages(fields[name])
    content = _text(fields, name)
    if isinstance(fields, Row) and _LISTED.match(content):
        return _messages(content)
    if name == "instruction" and (more := _optional(fields, "input")):
        content += f"\n\n{more}"
    return [{"role": role, "content": content}]


def _messages(items: Any) -> list[Message]:
    if isinstance(items, str):  # As in a table's cell.
        items = _parse_cell(items)
    if not isinstance(items, list):
        raise ValueError("its messages are not a list")
    messages = []
    for number, item in enumerate(items, 1):
        try:
            messages.append(_message(with_plain_names(item)))
        except ValueError as error:
            raise ValueError(f"in message {number}, {error}") from None
    return messages


def _parse_cell(cell: str) -> Any:
    """Read JSON, or Python's notation, in which pandas writes a list."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise ValueError("its messages are not a list in JSON") from None


def _message(fields: Any) -> Message:
    if not isinstance(fields, dict):
        raise ValueError("there must be a role and a content")
    if (role := _text(fields, "role").strip().casefold()) not in _ROLES:
        raise ValueError(f"the role is {role!r}, and must be system, user or assistant")
    for name in ("tool_calls", "function_call", "reasoning_content"):
        if fields.get(name):
            raise ValueError(f"{name} is not supported")
    if str(fields.get("weight", 1)) not in ("1", "1.0", "None"):
        raise ValueError("a weight other than 1 is not supported")
    if isinstance(parts := fields.get("content"), list):
        if not all(isinstance(part, dict) and part.get("type") == "text" for part in parts):
            raise ValueError("the content has a part that is not text")
        fields = {"content": "".join(_optional(part, "text") for part in parts)}
    read = _optional if role == "system" else _text
    return {"role": role, "content": read(fields, "content")}


def _text(fields: dict[str, Any], name: str) -> str:
    if not (text := _optional(fields, name)):
        raise ValueError(f"the {name} is {'empty' if name in fields else 'missing'}")
    return text


def _optional(fields: dict[str, Any], name: str) -> str:
    """Return a field's text, which is empty if the field is absent or blank."""
    if (value := fields.get(name)) is None:
        return ""
    if not isinstance(value, str):
        raise ValueError(f"the {name} is not text")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"the {name} has half of a character, {value[error.start]!a}") from None
    return "" if value.isspace() else value.replace("\r\n", "\n")
