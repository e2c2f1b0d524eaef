"""Renders the template with which a chat model's files lay out a conversation.

A template is a stranger's code, so it runs in Jinja's sandbox.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from webml._files.site_files import install_from_site

Messages = Sequence[Mapping[str, Any]]
"""A conversation. Each message has a `role`, such as "user" or "assistant", and a `content`."""


def render(source: str, messages: Messages, variables: Mapping[str, Any]) -> str:
    """Return a conversation's text. ValueError says what the template failed on, or refused."""
    _check(messages)
    environment = _environment()
    try:
        text: str = _compile(environment, source).render(messages=messages, **variables)
    except Exception as error:  # Its code can raise whatever Python's operators do.
        raise ValueError(f"the model's chat template failed: {error}") from None
    return text


def _check(messages: Messages) -> None:
    if isinstance(messages, str) or not isinstance(messages, Sequence) or not messages:
        raise ValueError('expected a list of messages, such as [{"role": "user", "content": "Hi"}]')
    for number, message in enumerate(messages, 1):
        if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
            raise ValueError(f"message {number} has no role")
        if not isinstance(message.get("content"), str) and "tool_calls" not in message:
            raise ValueError(f"message {number} has no text as its content")


@lru_cache(maxsize=8)
def _compile(environment: Any, source: str) -> Any:
    return environment.from_string(source)


@lru_cache(maxsize=1)
def _environment() -> Any:
    """Return Jinja with the settings and the helpers that templates for transformers count on."""
    install_from_site("markupsafe")
    install_from_site("jinja2")
    from jinja2.ext import Extension, loopcontrols
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class Generation(Extension):
        """Some templates mark the assistant's text with a tag, which changes nothing."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, Generation]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda layout: datetime.now().strftime(layout)
    return environment


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)  # Jinja's own escapes for HTML.


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)
