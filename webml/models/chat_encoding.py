"""From a conversation to tokens, in which only the template can write a control token."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

from webml.models.added_tokens import AddedToken, TokenFinder
from webml.models.chat_template import Messages

_PRIVATE_USE = 0xF0000

Render = Callable[[Messages, bool], str]
"""Gives the text of some messages, with or without the opening of the assistant's reply."""
Encode = Callable[[str], list[int]]


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """Return how many items two sequences have in common from their start."""
    differing = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


class ChatEncoder:
    """Encodes one conversation. `encode` finds control tokens in a text, and `as_text` does not.

    While the template runs, a character of private use stands for each control token that a
    message spells out.
    """

    def __init__(
        self,
        messages: Messages,
        render: Render,
        controls: Mapping[int, AddedToken],
        encode: Encode,
        as_text: Encode,
    ) -> None:
        self._render, self._encode, self._as_text = render, encode, as_text
        by_text = {token.content: (number, token) for number, token in controls.items()}
        self._finder = TokenFinder(by_text)
        longest_first = sorted(by_text, key=len, reverse=True)
        self._control = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        used = set(render(messages, False))
        self._unused = (each for each in map(chr, count(_PRIVATE_USE)) if each not in used)
        self._stand_ins: dict[str, str] = {}
        self._messages: Messages = self._hide(messages)

    def _hide(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._control.sub(self._stand_in, value)
        if isinstance(value, Mapping):
            return {self._hide(key): self._hide(item) for key, item in value.items()}
        return list(map(self._hide, value)) if isinstance(value, Sequence) else value

    def _stand_in(self, match: re.Match[str]) -> str:
        if match[0] not in self._stand_ins:
            self._stand_ins[match[0]] = next(self._unused)
        return self._stand_ins[match[0]]

    def _ids_of(self, text: str) -> list[int]:
        if not self._stand_ins:
            return self._encode(text)
        spellings = {ord(stand_in): token for token, stand_in in self._stand_ins.items()}
        ids: list[int] = []
        for part in self._finder.split(text):
            ids += [part] if isinstance(part, int) else self._as_text(part.translate(spellings))
        return ids

    def ids(self, add_generation_prompt: bool) -> list[int]:
        return self._ids_of(self._render(self._messages, add_generation_prompt))

    def ids_and_mask(self) -> tuple[list[int], list[bool]]:
        """Return the ids, and for each whether the assistant wrote it."""
        text = self._render(self._messages, False)
        ids = self._ids_of(text)
        mask = [False] * len(ids)
        for index, message in enumerate(self._messages):
            if message["role"] == "assistant":
                start, stop = (
                    shared_length(ids, self._ids_of(text[:place]))
                    for place in self._reply_in(text, index)
                )
                mask[start:stop] = [True] * (stop - start)
        return ids, mask

    def _reply_in(self, text: str, index: int) -> tuple[int, int]:
        """Return where a reply starts and stops, which templates show only by their prefixes."""
        if index == 0:
            raise ValueError("the conversation starts with the assistant, who needs a prompt")
        prompt = self._render(self._messages[:index], True)
        if not text.startswith(prompt):
            # Some templates open the model's thoughts in a prompt, and leave those out later.
            asked = self._render(self._messages[:index], False)
            if (shared := shared_length(prompt, text)) > len(asked):
                prompt = prompt[:shared]
        if text.startswith(prompt):
            answered = self._render(self._messages[: index + 1], False)
            if text.startswith(answered):
                # Generation stops at the end token, and never writes the line break after it.
                closed = answered.rstrip()
                has_end = closed.endswith(tuple(self._control.findall(closed, len(prompt))))
                return len(prompt), len(closed if has_end else answered)
            # Some templates write a reply differently once it is no longer the last.
            if end := self._control.search(text, len(prompt)):
                return len(prompt), end.end()
        raise ValueError(
            f"the model's chat template does not show where the reply in message {index + 1} is"
        )
