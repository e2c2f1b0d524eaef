"""What every tokenizer does, and the one that gives each character a token."""

from __future__ import annotations

import codecs
import json
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import partial, singledispatch
from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import NDArray

from webml._files.archive import Location
from webml._files.errors import FormatError
from webml._files.folders import CHAT_TEMPLATE, Folder, LocalFolder, Progress, Readable, Writable
from webml._files.progress import resolve_progress
from webml._files.waiting import block
from webml.models.added_tokens import AddedToken
from webml.models.chat_encoding import ChatEncoder
from webml.models.chat_template import Messages, render
from webml.models.hub import open_model
from webml.models.tokenizer_folder import (
    OPTIONS,
    PIPELINE,
    PIPELINE_CLASS,
    TokenizerFolder,
    remove_other_files,
)
from webml.models.vocabulary import Alphabet, Vocabulary, describe

BLOCK_CHARACTERS = 2**17
"""Long texts are encoded about this much at a time, which bounds memory and pauses."""

# These would pass for a template's variables, and so be ignored.
_OPTIONS_OF_TRANSFORMERS = frozenset(
    [
        "chat_template",
        "continue_final_message",
        "max_length",
        "padding",
        "return_assistant_tokens_mask",
        "return_dict",
        "return_tensors",
        "tokenizer_kwargs",
        "truncation",
    ]
)


class Tokenizer(ABC):
    """Turns text into token ids and back."""

    start_id: int
    """The token that a model is given when there is no prompt."""

    eos_token_id: int | None = None
    """The token between documents, if there is one."""

    chat_template: str | None = None
    """The Jinja template with which a chat model's conversations are written."""

    _bytes: list[bytes]
    _special: Mapping[int, AddedToken] = {}
    # The text of each token that has a role, such as `eos_token`, which a template may ask for.
    _roles: Mapping[str, str] = {}
    # The ids that go before every text, and after it.
    _prefix: tuple[int, ...] = ()
    _suffix: tuple[int, ...] = ()
    # The files that it was read from, which are saved as they came.
    _stored: Mapping[str, str] = {}
    _stored_template: str | None = None

    @property
    def vocab_size(self) -> int:
        """The number of tokens."""
        return len(self._bytes)

    @property
    def _core_size(self) -> int:
        """The number of tokens before the added ones, for which a model need not have rows."""
        return self.vocab_size

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        """Return the ids of `text`.

        Some tokenizers put a token before or after every text. `add_special_tokens=False` leaves
        those out.
        """
        if not isinstance(text, str):
            raise TypeError(f"encode: expected a str, got {type(text).__name__}")
        ids = [token for block in self.encode_blocks(text) for token in block.tolist()]
        return ids if add_special_tokens else ids[len(self._prefix) : len(ids) - len(self._suffix)]

    @abstractmethod
    def encode_blocks(self, text: str) -> Iterator[NDArray[Any]]:
        """Yield the ids of a long text as arrays, a block at a time."""

    def _encode_as_text(self, text: str) -> list[int]:
        """Return the ids of a text in which special tokens are spelled out like any word."""
        return self.encode(text, add_special_tokens=False)

    @overload
    def apply_chat_template(
        self,
        messages: Messages,
        add_generation_prompt: bool = ...,
        tokenize: Literal[True] = ...,
        **variables: Any,
    ) -> list[int]: ...

    @overload
    def apply_chat_template(
        self,
        messages: Messages,
        add_generation_prompt: bool = ...,
        *,
        tokenize: Literal[False],
        **variables: Any,
    ) -> str: ...

    def apply_chat_template(
        self,
        messages: Messages,
        add_generation_prompt: bool = False,
        tokenize: bool = True,
        **variables: Any,
    ) -> list[int] | str:
        """Return the ids of a conversation as the model's template writes it, or its text.

        Each message is a dict with a `role` and a `content`. `add_generation_prompt` opens the
        assistant's reply. `variables` go to the template, as Qwen3's `enable_thinking` does. In
        the ids, a control token that a message spells out stays ordinary text.
        """
        if not tokenize:
            return self._render(variables, messages, add_generation_prompt)
        return self._chat_encoder(messages, variables).ids(add_generation_prompt)

    def encode_conversation(
        self, messages: Messages, **variables: Any
    ) -> tuple[list[int], list[bool]]:
        """Return the ids of `apply_chat_template`, and for each whether the assistant wrote it.

        The assistant's tokens are those that training should count: each reply and its end token.
        """
        return self._chat_encoder(messages, variables).ids_and_mask()

    def _render(self, variables: dict[str, Any], messages: Messages, opens_reply: bool) -> str:
        if not isinstance(self.chat_template, str):
            raise ValueError(
                "this model has no chat template, so it cannot hold a conversation; choose a chat "
                "model, such as HuggingFaceTB/SmolLM2-135M-Instruct"
            )
        if refused := _OPTIONS_OF_TRANSFORMERS.intersection(variables):
            raise TypeError(f"apply_chat_template: {', '.join(sorted(refused))} is not supported")
        given = {"tools": None, "documents": None, "add_generation_prompt": opens_reply}
        return render(self.chat_template, messages, {**self._roles, **given, **variables})

    def _chat_encoder(self, messages: Messages, variables: dict[str, Any]) -> ChatEncoder:
        encode = partial(self.encode, add_special_tokens=False)  # The template writes those.
        write = partial(self._render, variables)
        return ChatEncoder(messages, write, self._special, encode, self._encode_as_text)

    def decode(self, ids: Iterable[int], skip_special_tokens: bool = False) -> str:
        """Return the text of a list, array or 1-d tensor of ids. A cut character becomes U+FFFD.

        An id past the vocabulary has no text. A model with more rows than tokens can choose one.
        """
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        if skip_special_tokens:
            ids = [token for token in ids if token not in self._special]
        return b"".join(map(self._spell, ids)).decode("utf-8", "replace")

    def _spell(self, token: int) -> bytes:
        return b"" if token >= self.vocab_size else self.token_bytes(token)

    def pieces(self, ids: Iterable[int]) -> list[str]:
        """Return one string for each id. A split character belongs to the token that ends it."""
        ids = list(ids)
        utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        return [
            utf8.decode(self._spell(token), final=index == len(ids) - 1)
            for index, token in enumerate(ids)
        ]

    def token_bytes(self, token: int) -> bytes:
        """Return one token as UTF-8, which may be part of a character."""
        if not 0 <= token < len(self._bytes):
            raise IndexError(f"token {token} is outside the vocabulary of {len(self._bytes)}")
        return self._bytes[token]

    def unknown_characters(self, text: str) -> list[str]:
        """Return the characters of `text` that cannot be encoded, in order of code point."""
        return []

    def _warn_of_unknown(self, text: str) -> None:
        if unknown := self.unknown_characters(text):
            warnings.warn(
                f"the tokenizer lacks bytes of {name_characters(unknown)}, so they are left out",
                stacklevel=1,
            )

    @abstractmethod
    def _new_files(self) -> dict[str, str]:
        """Return files that make transformers' AutoTokenizer do the same, by name."""

    def _files(self) -> dict[str, bytes]:
        texts = {**self._new_files(), **self._stored}
        if self.chat_template is not None and self.chat_template != self._stored_template:
            texts[CHAT_TEMPLATE] = self.chat_template
        return {name: text.encode() for name, text in texts.items()}

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write the tokenizer in Hugging Face's layout, with all that it was loaded with."""
        block(write_tokenizer(self, LocalFolder(folder)), "a folder on a disk")

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: Location,
        *,
        revision: str | None = None,
        progress: Progress | bool = True,
    ) -> Self:
        """Load a tokenizer of this kind from the hub or a folder. See also `load_tokenizer`."""

        async def load() -> Tokenizer:
            report = resolve_progress(progress)
            return await read_tokenizer(await open_model(name_or_folder, report, revision))

        tokenizer = block(load(), "await load_tokenizer_async(...)")
        if not isinstance(tokenizer, cls):
            raise FormatError(
                f"{name_or_folder} holds a {type(tokenizer).__name__}, not a {cls.__name__}; "
                "webml.models.load_tokenizer opens every kind"
            )
        return tokenizer


async def read_tokenizer(files: Readable) -> Tokenizer:
    """Return the tokenizer among `files`. Whatever is wrong with it, the error names the file."""
    folder = await TokenizerFolder.read(files)
    try:
        tokenizer = build_tokenizer(describe(folder))
        tokenizer.chat_template = tokenizer._stored_template = folder.chat_template
        tokenizer._roles = {role: token.content for role, token in folder.roles.items()}
    except KeyError as error:
        raise FormatError(f"{folder.name} is not a usable tokenizer: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise FormatError(f"{folder.name} is not a usable tokenizer: {error}") from None
    tokenizer._stored = folder.texts
    return tokenizer


async def write_tokenizer(tokenizer: Tokenizer, files: Writable) -> None:
    written = tokenizer._files()
    for name, data in written.items():
        await files.write(name, data)
    if isinstance(files, Folder):
        await remove_other_files(files, written)


@singledispatch
def build_tokenizer(vocabulary: Vocabulary) -> Tokenizer:
    """Return the tokenizer for a stored vocabulary. Each kind of tokenizer registers its own."""
    raise TypeError(f"there is no tokenizer for {type(vocabulary).__name__}")


class CharTokenizer(Tokenizer):
    """One token for each distinct character of `text`, in order of code point."""

    def __init__(self, text: str) -> None:
        self._set_alphabet(sorted(set(text)))

    def _set_alphabet(self, alphabet: list[str]) -> None:
        if not alphabet:
            raise ValueError("CharTokenizer: the text is empty")
        self.alphabet = "".join(alphabet)
        self.start_id = next((alphabet.index(gap) for gap in "\n " if gap in alphabet), 0)
        self._bytes = [character.encode("utf-8") for character in alphabet]
        # The last entry stands for every code point above the alphabet.
        self._ids = np.full(ord(max(alphabet)) + 2, -1, np.int32)
        self._ids[list(map(ord, alphabet))] = np.arange(len(alphabet))

    def encode_blocks(self, text: str) -> Iterator[NDArray[Any]]:
        for start in range(0, len(text), BLOCK_CHARACTERS):
            encoded = text[start : start + BLOCK_CHARACTERS].encode("utf-32-le", "surrogatepass")
            ids = self._ids.take(np.frombuffer(encoded, "<i4"), mode="clip")
            if ids.min() < 0:
                unknown = name_characters(self.unknown_characters(text))
                raise ValueError(f"the model's alphabet does not have {unknown}")
            yield ids

    def unknown_characters(self, text: str) -> list[str]:
        return sorted(set(text).difference(self.alphabet))

    def _new_files(self) -> dict[str, str]:
        # A BPE without merges splits a text into characters.
        vocabulary = {character: token for token, character in enumerate(self.alphabet)}
        return tokenizer_files(
            {
                "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
                "decoder": {"type": "Fuse"},
            },
            {"tokenizer_class": PIPELINE_CLASS},
        )


@build_tokenizer.register
def _from_alphabet(vocabulary: Alphabet) -> Tokenizer:
    tokenizer = CharTokenizer.__new__(CharTokenizer)  # Its constructor would sort the characters.
    tokenizer._set_alphabet(vocabulary.characters)
    return tokenizer


def tokenizer_files(pipeline: dict[str, Any], options: dict[str, Any]) -> dict[str, str]:
    """Return tokenizer.json and tokenizer_config.json, given what differs from the plainest."""
    pipeline = {"version": "1.0", "added_tokens": [], "pre_tokenizer": None, **pipeline}
    options = {
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
        **options,
    }
    return {
        PIPELINE: json.dumps(pipeline, ensure_ascii=False),
        OPTIONS: json.dumps(options, indent=2),
    }


def name_characters(characters: list[str]) -> str:
    """List the first few characters for a message."""
    named = ", ".join(map(repr, characters[:8]))
    return named if len(characters) <= 8 else f"{named} and {len(characters) - 8} more"
