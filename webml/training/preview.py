"""What a run would make of conversations, for a form that asks again after each edit."""

from __future__ import annotations

import asyncio
import copy
from dataclasses import replace
from typing import Any

from webml._files.archive import Location
from webml.models import CharTokenizer, Tokenizer, load_tokenizer_async
from webml.training.conversation_data import ConversationData
from webml.training.conversations import Conversations
from webml.training.memory import planned_model
from webml.training.preparation import encode
from webml.training.presets import BPE_TOKENIZER
from webml.training.settings import Settings

_MOST_CONVERSATIONS = 1000


class Preview:
    """Shows the first conversations, and keeps the last tokenizer and its tokens."""

    def __init__(self, conversations: Conversations) -> None:
        self._is_partial = len(conversations) > _MOST_CONVERSATIONS
        self._first = replace(conversations, examples=conversations.examples[:_MOST_CONVERSATIONS])
        self._tokenizer: tuple[object, Tokenizer] | None = None
        self._data: tuple[object, ConversationData] | None = None
        self._turn = asyncio.Lock()

    async def show(
        self, settings: Settings, files: Location | None, files_key: object
    ) -> dict[str, Any]:
        """Return an example's `pieces`, and some `lines`. `files_key` changes when `files` do."""
        async with self._turn:
            settings, _ = await planned_model(settings, files)
            model = files_key, settings.init, settings.tokenizer
            if self._tokenizer is None or self._tokenizer[0] != model:
                self._tokenizer = model, await self._load(settings, files)
            tokenizer = copy.copy(self._tokenizer[1])  # Encoding may give it a template.
            key = model, settings.context, settings.seed, settings.validate_every > 0
            if self._data is None or self._data[0] != key:
                encoded = await encode(self._first, tokenizer, settings, lambda *_: None)
                assert isinstance(encoded, ConversationData)
                self._data = key, encoded
            data = self._data[1]
        summary = data.summary(settings.steps, settings.batch_size)
        if self._is_partial:
            summary = f"These are the first {_MOST_CONVERSATIONS:,}. The run counts them all."
        return {"pieces": data.example(tokenizer), "lines": [*data.notices, summary]}

    async def _load(self, settings: Settings, files: Location | None) -> Tokenizer:
        origin = settings.init if files is None else files
        if origin is None and settings.tokenizer == "char":
            return CharTokenizer(self._first.content)
        return await load_tokenizer_async(origin or BPE_TOKENIZER, progress=False)
