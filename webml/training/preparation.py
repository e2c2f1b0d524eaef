"""From a text and settings to the model and the data of a new run."""

from __future__ import annotations

import re
from typing import Any

from webml._files.archive import Location
from webml._files.folders import Progress
from webml.models import (
    CharTokenizer,
    LanguageModel,
    Tokenizer,
    add_lora,
    load_model_async,
    load_tokenizer_async,
    stream_text,
)
from webml.models.families import build_model, read_config
from webml.models.hub import open_model
from webml.models.seeding import seed_portably
from webml.models.tokenizer import name_characters
from webml.models.tokenizer_files import read_tokenizer
from webml.training.conversation_data import ConversationData
from webml.training.conversation_encoding import encode_with_pauses
from webml.training.conversations import Conversations
from webml.training.data import TextData, tokenize
from webml.training.fit import require_fit
from webml.training.presets import BPE_TOKENIZER, VOCABULARY_SIZES
from webml.training.settings import Settings
from webml.training.text import Text

_LONGEST_QUESTION = 2000
# Some languages have no spaces to end a word.
_WORD = re.compile(r"[^\W\d_]{1,16}")


async def prepare(
    text: Text | Conversations,
    settings: Settings,
    device: Any,
    files: Location | None,
    progress: Progress,
) -> tuple[LanguageModel, Tokenizer, TextData | ConversationData, Settings, list[str]]:
    """Return what a trainer needs, the settings as they were adjusted, and notices of that."""
    if settings.lora_rank and settings.init is None and files is None:
        raise ValueError("LoRA adapts a pretrained model; name one to start from")
    notices = list(text.notices)
    origin: Any = settings.init if files is None else files
    tokenizer: Tokenizer
    if origin is not None:
        origin = await open_model(origin, progress)
        config = await read_config(origin)
        await require_fit(settings.fitted_to(config), config, device, is_pretrained=True)
        tokenizer = await read_tokenizer(origin)
        if tokenizer._core_size > config.vocab_size:
            raise ValueError(
                f"the tokenizer of {origin.name} has {tokenizer.vocab_size:,} tokens, but the "
                f"model only {config.vocab_size:,}"
            )
        if settings.context > config.context:
            notices.append(f"The context is {config.context}, the most this model takes.")
        kind = "char" if isinstance(tokenizer, CharTokenizer) else "bpe"
        settings = settings.fitted_to(config).replace(tokenizer=kind)
    elif settings.tokenizer == "bpe":
        config = settings.model_config(VOCABULARY_SIZES["bpe"])
        await require_fit(settings, config, device, is_pretrained=False)
        tokenizer = await load_tokenizer_async(BPE_TOKENIZER, progress=progress)
    else:
        tokenizer = CharTokenizer(text.content)
        config = settings.model_config(max(tokenizer.vocab_size, 1))
        await require_fit(settings, config, device, is_pretrained=False)
    # A text that will not do is refused before the weights are downloaded.
    data = await encode(text, tokenizer, settings, progress)
    if origin is not None and (last := int(data.tokens.max(initial=0))) >= config.vocab_size:
        raise ValueError(
            f"the text has {tokenizer.decode([last])!r}, an added token for which {origin.name} "
            "has no weights; remove it from the text"
        )
    if unknown := name_characters(tokenizer.unknown_characters(text.content)):
        notices.append(f"The tokenizer lacks {unknown}; left out of the text.")
    if isinstance(data, ConversationData):
        notices += data.notices

    seed_portably(settings.seed)
    if origin is None:
        config = settings.model_config(tokenizer.vocab_size)
        model = build_model(config.replace(eos_token_id=tokenizer.eos_token_id), device)
    else:
        model = await load_model_async(
            origin,
            device,
            dtype=settings.weight_dtype,
            quantize=settings.quantize,
            progress=progress,
        )
        model._training_dropout = settings.dropout
    if settings.lora_rank:
        seed_portably(settings.seed)
        add_lora(model, settings.lora_rank)
    if not settings.sample_prompt:
        settings = settings.replace(sample_prompt=_default_prompt(text))
    if settings.sample_prompt:
        notices += stream_text(model, tokenizer, settings.sample_prompt, seed=0).notices
    return model, tokenizer, data, settings, notices


def _default_prompt(text: Text | Conversations) -> str:
    if isinstance(text, Conversations) and text.kind == "conversations":
        return text.first_question[:_LONGEST_QUESTION]
    word = _WORD.search(text.content)
    return word[0] if word else ""


async def encode(
    text: Text | Conversations, tokenizer: Tokenizer, settings: Settings, progress: Progress
) -> TextData | ConversationData:
    """Return the data that a run with these settings trains on."""
    context, seed = settings.context, settings.seed
    if isinstance(text, Text):
        return TextData(await tokenize(text.content, tokenizer, progress), context, seed)
    validates = settings.validate_every > 0
    return await encode_with_pauses(
        text, tokenizer, context, seed, hold_out=validates, progress=progress
    )
