"""From a prompt to a stream of text."""

from __future__ import annotations

import codecs
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

import webml
from webml._files.waiting import iterate
from webml.models.base import ModelBase
from webml.models.decoder import Sampling
from webml.models.generation import TokenStream
from webml.models.tokenizer import Tokenizer, name_characters


class TextStream:
    """Generated text in pieces that never split a character. Use `for` or `async for`.

    `notices` explains anything that was done to the prompt, `prompt_ids` is what the model was
    given, and `ids` holds the new tokens so far.
    """

    def __init__(
        self,
        model: ModelBase,
        tokenizer: Tokenizer,
        prompt: str,
        max_new_tokens: int,
        temperature: float,
        top_k: int | None,
        top_p: float | None,
        seed: int | None,
    ) -> None:
        context = model.config.context
        self.notices: list[str] = []
        self.prompt_ids = self._encode(tokenizer, prompt, context)
        self.ids: list[int] = []
        self._tokenizer = tokenizer
        self._tokens = TokenStream(
            model,
            webml.tensor([self.prompt_ids], device="cpu"),
            max_new_tokens,
            Sampling(temperature, top_k, top_p, tokenizer.vocab_size),
            seed,
            window_stride=max(1, context // 4),
        )

    def _encode(self, tokenizer: Tokenizer, prompt: str, context: int) -> list[int]:
        prompt = prompt.replace("\r\n", "\n").replace("\r", "\n")  # As in a training text.
        if unknown := tokenizer.unknown_characters(prompt):
            self.notices.append(
                f"The model has never seen {name_characters(unknown)}; left out of the prompt."
            )
            prompt = prompt.translate(dict.fromkeys(map(ord, unknown)))
        ids = tokenizer.encode(prompt)
        if not ids:
            start = tokenizer.decode([tokenizer.start_id])
            self.notices.append(f"The prompt is empty, so the model starts from {start!r}.")
            return [tokenizer.start_id]
        if len(ids) > context:
            self.notices.append(
                f"The prompt has {len(ids):,} tokens, and the model sees only the last {context:,}."
            )
        return ids[-context:]

    def __iter__(self) -> Iterator[str]:
        return iterate(self.__aiter__(), "async for")

    async def __aiter__(self) -> AsyncGenerator[str, None]:
        self.ids = []
        utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        async with aclosing(self._tokens.__aiter__()) as tokens:
            async for (token,) in tokens:
                self.ids.append(token)
                if piece := utf8.decode(self._tokenizer.token_bytes(token)):
                    yield piece
        if piece := utf8.decode(b"", final=True):
            yield piece


def stream_text(
    model: ModelBase,
    tokenizer: Tokenizer,
    prompt: str = "",
    max_new_tokens: int = 200,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    *,
    seed: int | None = None,
) -> TextStream:
    """Continue any prompt, with the options of `LanguageModel.generate`.

    An empty prompt, one longer than the context, and characters that the tokenizer lacks are all
    handled, and explained in the stream's `notices`. The window slides a quarter at a time.
    """
    return TextStream(model, tokenizer, prompt, max_new_tokens, temperature, top_k, top_p, seed)
