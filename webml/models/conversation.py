"""A conversation with a chat model, for a program, the site and the command line alike."""

from __future__ import annotations

import codecs
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from typing import Literal

import webml
from webml._files.errors import is_count
from webml._files.waiting import iterate
from webml.models.base import ModelBase
from webml.models.decoder import Sampling
from webml.models.generation import Keeper, TokenStream
from webml.models.tokenizer import Tokenizer
from webml.models.weight_files import generation_setting

Message = dict[str, str]


class ContextFullError(ValueError):
    """A conversation has more tokens than the model can see, so there is no room for a reply."""


class Reply:
    """The assistant's text in pieces that never split a character. Use `for` or `async for`.

    Nothing is computed before the loop, and leaving it stops the reply. `ids` has the new tokens so
    far, and `prompt_ids` what the model was given. `finish_reason` is None at first, and then "end"
    for an end token, "length" for `max_new_tokens`, "context" for a full context, or "stopped".
    """

    def __init__(
        self,
        tokens: TokenStream,
        tokenizer: Tokenizer,
        prompt_ids: list[int],
        limit: Literal["length", "context"],
    ) -> None:
        self.prompt_ids = prompt_ids
        self.ids: list[int] = []
        self.finish_reason: Literal["end", "length", "context", "stopped"] | None = None
        self._message = {"role": "assistant", "content": ""}
        self._tokens = tokens
        self._tokenizer = tokenizer
        self._limit = limit
        self._has_started = False

    @property
    def text(self) -> str:
        """The reply so far."""
        return self._message["content"]

    @property
    def reused_tokens(self) -> int:
        """How many of `prompt_ids` did not have to be computed, since the cache had them."""
        return self._tokens.reused

    @property
    def notice(self) -> str | None:
        """A line for the reader if a limit cut the reply short."""
        if self.finish_reason == "length":
            return f"The reply was cut off at its limit of {len(self.ids):,} tokens."
        if self.finish_reason == "context":
            return "The reply was cut off, since the context is full. Start a new conversation."
        return None

    def stop(self) -> None:
        """End the reply where it is. The conversation keeps what was written."""
        self.finish_reason = self.finish_reason or "stopped"

    def __iter__(self) -> Iterator[str]:
        return iterate(self.__aiter__(), "async for")

    async def __aiter__(self) -> AsyncGenerator[str, None]:
        if self._has_started:
            raise RuntimeError("a reply can be read only once; afterwards, use its `text`")
        self._has_started = True
        try:
            async with aclosing(self._pieces()) as pieces:
                async for piece in pieces:
                    self._message["content"] += piece
                    yield piece
        finally:
            self.stop()

    async def _pieces(self) -> AsyncGenerator[str, None]:
        utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        async with aclosing(self._tokens.__aiter__()) as tokens:
            async for (token,) in tokens:
                if self.finish_reason is not None:
                    return
                self.ids.append(token)
                is_text = token not in self._tokenizer._special and token not in self._tokens._ends
                if is_text and (piece := utf8.decode(self._tokenizer.token_bytes(token))):
                    yield piece
        has_ended = self.ids[-1] in self._tokens._ends
        self.finish_reason = self.finish_reason or ("end" if has_ended else self._limit)
        if piece := utf8.decode(b"", final=True):
            yield piece


class Conversation:
    """The messages of a user and a chat model. Each turn computes only the tokens that are new.

    `messages` is a list of dicts with a `role` and a `content`, without the `system` prompt. These
    two and the options, which are those of `LanguageModel.generate`, may be changed between turns.
    Without `max_new_tokens`, a reply goes on until the model ends it or the context is full.
    """

    def __init__(
        self,
        model: ModelBase,
        tokenizer: Tokenizer,
        system: str | None = None,
        *,
        max_new_tokens: int | None = None,
        temperature: float = 0.8,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
    ) -> None:
        self.messages: list[Message] = []
        self.system = system
        self.max_new_tokens = max_new_tokens
        self.temperature = temperature
        self.top_k = top_k
        self.top_p = top_p
        self.repetition_penalty = repetition_penalty
        self.seed = seed
        self._model = model
        self._tokenizer = tokenizer
        self._ends = end_tokens(model, tokenizer)
        self._keeper = Keeper()
        self._reply: Reply | None = None
        self._replies = 0

    def send(self, text: str) -> Reply:
        """Add a message of the user's, and return the reply to it.

        If it does not fit the context, `ContextFullError` is raised and nothing changes.
        """
        return self._answer([*self.messages, {"role": "user", "content": text}])

    def edit(self, index: int, text: str) -> Reply:
        """Replace the user's message `messages[index]`, drop all after it, and answer it anew."""
        if self.messages[index]["role"] != "user":
            raise ValueError(f"edit: message {index} is not one of the user's")
        return self._answer([*self.messages[:index], {"role": "user", "content": text}])

    def regenerate(self) -> Reply:
        """Answer the user's last message anew, in place of the reply that it had."""
        asked = [at for at, message in enumerate(self.messages) if message["role"] == "user"]
        if not asked:
            raise ValueError("there is no message to answer again")
        return self._answer(self.messages[: asked[-1] + 1])

    def stop(self) -> None:
        """Stop the reply that is being written, if there is one."""
        if self._reply is not None:
            self._reply.stop()

    def _answer(self, messages: list[Message]) -> Reply:
        if (most := self.max_new_tokens) is not None and not (is_count(most) and most):
            raise ValueError(f"max_new_tokens must be 1 or more, or None, got {most!r}")
        tokenizer, config = self._tokenizer, self._model.config
        options = self.temperature, self.top_k, self.top_p, tokenizer.vocab_size
        sampling = Sampling(*options, self.repetition_penalty)
        system = [] if self.system is None else [{"role": "system", "content": self.system}]
        ids = tokenizer.apply_chat_template([*system, *messages], add_generation_prompt=True)
        if (room := config.context - len(ids)) < 1:
            raise ContextFullError(
                f"the context is full: the conversation would have {len(ids):,} tokens, and the "
                f"model sees {config.context:,}; shorten the message or start a new conversation"
            )
        count = min(room, most or room)
        # Each reply has its own draws, or regenerating would give the same one again.
        seed = None if self.seed is None else self.seed + self._replies
        prompt = webml.tensor([ids], device="cpu")
        tokens = TokenStream(
            self._model, prompt, count, sampling, seed, 1, self._ends, self._keeper
        )
        self.stop()
        self._reply = Reply(tokens, tokenizer, ids, "context" if count == room else "length")
        self._replies += 1
        self.messages[:] = [*messages, self._reply._message]
        return self._reply


def end_tokens(model: ModelBase, tokenizer: Tokenizer) -> list[int]:
    """Return the tokens that end a reply: those that the files name, and last the template's."""
    named = generation_setting(model.config, "eos_token_id")
    ends = [tokenizer.eos_token_id, *(named if isinstance(named, list) else [named])]
    exchange = [{"role": role, "content": "Hello"} for role in ("user", "assistant")]
    tokenizer.apply_chat_template(exchange[:1])  # Without a template, this is where it shows.
    with suppress(ValueError):  # The template does not show where a reply is.
        ids, mask = tokenizer.encode_conversation(exchange)
        reply = [token for token, is_in_reply in zip(ids, mask, strict=True) if is_in_reply]
        ends += [token for token in reply[-1:] if token in tokenizer._special]
    return list(dict.fromkeys(token for token in reversed(ends) if is_count(token)))[::-1]
