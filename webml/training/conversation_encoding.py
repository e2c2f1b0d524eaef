"""From conversations to tokens: the template, what is too long, and what is held out."""

from __future__ import annotations

import asyncio
import time
import warnings
import zlib
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from webml._files.folders import Progress
from webml.models import Tokenizer
from webml.training.conversation_data import ConversationData, Sequences
from webml.training.conversations import Conversations, Example
from webml.training.data import PAUSE_SECONDS, compact
from webml.training.errors import RecordError, TextError

# `Conversations.content` has the same layout. A reply starts on a line of its own, since a space
# at the end of a prompt would belong to the reply's first token.
_PLAIN_TEMPLATE = (
    "{% for message in messages %}"
    "{{ message['role'] | capitalize + ':\\n' + message['content'] }}"
    "{% if message['role'] == 'assistant' and eos_token %}{{ eos_token }}{% endif %}"
    "{{ '\\n\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}"
)
PLAIN_END = "\n\n"
"""What ends a reply under that template, for a tokenizer that has no end token."""
_ONE_HELD_OUT_IN = 20
# Some templates write today's date. A file must give the same tokens on any day, as on resuming.
_TODAY = datetime(2025, 1, 1)

_Sequence = tuple[NDArray[Any], NDArray[Any]]


def encode_conversations(
    conversations: Conversations,
    tokenizer: Tokenizer,
    context: int,
    seed: int = 0,
    *,
    hold_out: bool = True,
) -> ConversationData:
    """Write conversations with the tokenizer's chat template, and turn them into batches.

    A tokenizer without a template is given a plain one. What is longer than `context` is cut.
    With `hold_out`, one conversation in twenty, chosen by `seed`, validates instead of training.
    """
    encoder = _Encoder(conversations, tokenizer, context)
    for example in conversations.examples:
        encoder.add(example)
    return encoder.finish(seed, hold_out)


async def encode_with_pauses(
    conversations: Conversations,
    tokenizer: Tokenizer,
    context: int,
    seed: int,
    *,
    hold_out: bool,
    progress: Progress,
) -> ConversationData:
    """`encode_conversations`, without freezing a page."""
    encoder = _Encoder(conversations, tokenizer, context)
    sizes = [len(example.plain) for example in conversations.examples]
    done, total = 0, sum(sizes)
    paused = time.monotonic()
    for example, size in zip(conversations.examples, sizes, strict=True):
        encoder.add(example)
        done += size
        if time.monotonic() - paused > PAUSE_SECONDS:
            progress("Tokenizing", done, total)
            await asyncio.sleep(0)
            paused = time.monotonic()
    return encoder.finish(seed, hold_out)


class _Encoder:
    """Takes one record after another, and then makes their data."""

    def __init__(self, conversations: Conversations, tokenizer: Tokenizer, context: int) -> None:
        self._tokenizer = tokenizer
        self._context = context
        self._count = len(conversations)
        self._noun = conversations.kind
        self._records: list[list[_Sequence]] = []
        self._too_long: list[tuple[int, Example]] = []
        self._notices: list[str] = []
        if conversations.kind == "conversations" and tokenizer.chat_template is None:
            start = "{{ bos_token }}" if tokenizer._prefix else ""
            tokenizer.chat_template = start + _PLAIN_TEMPLATE
            self._notices.append("The model has no chat template, so it gets a plain one.")

    def add(self, example: Example) -> None:
        try:
            # A notice names the characters that the tokenizer lacks, once for all the records.
            with warnings.catch_warnings(action="ignore"):
                tokens, counted = self._encode(example)
        except ValueError as error:
            raise RecordError(example.file, example.line, str(error)) from None
        if not counted[1:].any():
            raise RecordError(example.file, example.line, "it has no token to learn")
        if (length := int(np.flatnonzero(counted)[-1])) > self._context:
            self._too_long.append((length, example))
        # A text can be read from anywhere, but a reply only after what it answers.
        starts = range(0, length, self._context) if isinstance(example.content, str) else [0]
        sequences = []
        for start in starts:
            if len(targets := np.flatnonzero(counted[start + 1 : start + 1 + self._context])):
                span = slice(start, start + targets[-1] + 2)
                sequences.append((tokens[span], counted[span]))
        if sequences:
            self._records.append(sequences)

    def _encode(self, example: Example) -> _Sequence:
        tokenizer = self._tokenizer
        if isinstance(example.content, str):
            ids = tokenizer.encode(example.content)
            if tokenizer.eos_token_id is not None and ids[-1:] != [tokenizer.eos_token_id]:
                ids.append(tokenizer.eos_token_id)
            counted = [True] * len(ids)
        else:
            ids, counted = tokenizer.encode_conversation(
                example.content, strftime_now=_TODAY.strftime
            )
        return compact(np.array(ids), tokenizer), np.array(counted, bool)

    def finish(self, seed: int, hold_out: bool) -> ConversationData:
        if not self._records:
            raise TextError(
                f"the context of {self._context:,} tokens ends before the first reply of every "
                f"conversation; {self._longest()}, so use a longer context"
            )
        parts = list(map(len, self._records))
        tokens, counted = zip(*(each for record in self._records for each in record), strict=True)
        sequences = Sequences(
            np.concatenate(tokens),
            np.concatenate(counted),
            np.array(list(map(len, tokens)), np.uint32),
            np.repeat(self._held_out(seed) if hold_out else [False] * len(parts), parts),
        )
        return ConversationData(sequences, self._context, seed, [*self._notices, self._lengths()])

    def _held_out(self, seed: int) -> list[bool]:
        """Choose by content, so that the copies of a conversation are all on one side."""
        keys = [
            zlib.crc32(b"".join(tokens.tobytes() for tokens, _ in record))
            for record in self._records
        ]
        distinct = sorted(set(keys), key=lambda key: (zlib.crc32(f"{key} {seed}".encode()), key))
        if len(distinct) < 2:
            raise TextError(
                f"validation needs two different {self._noun} that fit the context, and there is "
                "only one; add more, or validate every 0 steps"
            )
        chosen = set(distinct[: max(1, len(distinct) // _ONE_HELD_OUT_IN)])
        return [key in chosen for key in keys]

    def _longest(self) -> str:
        length, example = max(self._too_long, key=lambda each: each[0])
        return f"the longest needs {length:,} ({example.file}, line {example.line})"

    def _lengths(self) -> str:
        many = len(self._too_long)
        notice = f"Too long for the context of {self._context:,} tokens: "
        notice += f"{many:,} of {self._count:,} {self._noun}"
        if not many:
            return f"{notice}."
        if self._noun == "documents":
            fate = "They are split"
        elif left_out := self._count - len(self._records):
            fate = f"Their ends are cut off, which leaves {left_out:,} without a reply to learn"
        else:
            fate = "Their ends are cut off"
        return f"{notice}. {fate}; {self._longest()}."
