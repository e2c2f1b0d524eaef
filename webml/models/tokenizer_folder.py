"""The files that make up a tokenizer, and the options that transformers takes from them."""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

from webml._files.errors import FormatError, parse_json, refuse_impostor
from webml._files.folders import CHAT_TEMPLATE, NAMED_TEMPLATES, Folder, Readable, Source
from webml.models.added_tokens import AddedToken

PIPELINE = "tokenizer.json"
OPTIONS = "tokenizer_config.json"
VOCABULARY = "vocab.json"
MERGES = "merges.txt"
_ROLE_MAP = "special_tokens_map.json"
_ADDED = "added_tokens.json"
COMPANIONS = (OPTIONS, _ROLE_MAP, _ADDED, CHAT_TEMPLATE)
"""The files that add to what tokenizer.json, or vocab.json with merges.txt, says."""

PACKED = "webml_files"
"""A key in the "model" of a tokenizer.json that holds all the files. Other readers pass over it."""

END_OF_TEXT = "<|endoftext|>"
GPT2_CLASS = "GPT2Tokenizer"
PIPELINE_CLASS = "PreTrainedTokenizerFast"
# The classes of transformers, without "Fast", and the one above that each behaves as.
_CLASSES = {
    "GPT2Tokenizer": GPT2_CLASS,
    "CodeGenTokenizer": GPT2_CLASS,
    "LlamaTokenizer": PIPELINE_CLASS,
    "Qwen2Tokenizer": PIPELINE_CLASS,
    "PreTrainedTokenizer": PIPELINE_CLASS,
    "TokenizersBackend": PIPELINE_CLASS,
}
_TYPES_OF_GPT2_CLASS = ("gpt2", "gpt_neo", "gptj", "codegen", "opt", "phi", "starcoder2")
# In the order in which those that the vocabulary lacks are given new ids.
_ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
GPT2_ROLES = _ROLES[:3]
"""The roles that `END_OF_TEXT` has in GPT-2's class, unless a file says otherwise."""


class TokenizerFolder:
    """The text of each of a tokenizer's files, by name. Messages call the tokenizer `name`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.texts: dict[str, str] = {}
        self._contents: dict[str, dict[str, Any]] = {}
        self._model_config: dict[str, Any] = {}

    @classmethod
    async def read(cls, files: Readable) -> Self:
        name, source = await files.first(PIPELINE, VOCABULARY)
        folder = cls(source.name)
        await folder._add(name, source)
        match folder.content(PIPELINE):
            case {"model": dict(model)} if PACKED in model:
                return cls._unpack(source.name, model[PACKED])
        if name == VOCABULARY:
            await folder._add(MERGES, await files.require(MERGES))
        for name in COMPANIONS:
            if (companion := await files.open_optional(name)) is not None:
                await folder._add(name, companion)
        await folder._add_named_templates(await files.named_templates())
        is_named = folder.content(OPTIONS).get("tokenizer_class")
        if not is_named and (config := await files.open_optional("config.json")) is not None:
            folder._model_config = await config.read_json()
        return folder

    @classmethod
    def _unpack(cls, name: str, texts: Any) -> Self:
        folder = cls(name)
        known = (PIPELINE, VOCABULARY, MERGES, *COMPANIONS)
        if not isinstance(texts, dict):
            raise FormatError(f"{name} is damaged: {PACKED} does not hold files")
        for file, text in texts.items():
            if file not in known or not isinstance(text, str):
                raise FormatError(f"{name} is damaged: {file!r} is no file of a tokenizer")
            folder.texts[file] = text
            if file.endswith(".json"):
                folder._contents[file] = parse_json(f"{file} in {name}", text)
        return folder

    async def _add(self, name: str, source: Source) -> None:
        if name == MERGES:
            refuse_impostor(source.name, await source.read(0, min(source.size, 64)))
        if name.endswith(".json"):
            data = await source.read_all()
            self._contents[name] = parse_json(source.name, data)
            self.texts[name] = data.decode(json.detect_encoding(data))
        else:
            self.texts[name] = await _read_text(source)

    async def _add_named_templates(self, sources: dict[str, Source]) -> None:
        """Move them into the options, where transformers also looks, so that exports are flat."""
        templates = {name: await _read_text(source) for name, source in sources.items()}
        if templates and CHAT_TEMPLATE in self.texts:
            templates = {"default": self.texts.pop(CHAT_TEMPLATE)} | templates
        if templates:
            listed = [{"name": name, "template": text} for name, text in templates.items()]
            self.change_options(chat_template=listed)

    def content(self, name: str) -> dict[str, Any]:
        """Return what a JSON file holds, which is nothing if the file is absent."""
        return self._contents.get(name, {})

    def change_options(self, **changes: Any) -> None:
        self._contents[OPTIONS] = self.content(OPTIONS) | changes
        self.texts[OPTIONS] = json.dumps(self._contents[OPTIONS], indent=2)

    @cached_property
    def tokenizer_class(self) -> str | None:
        """The class that AutoTokenizer would behave as, or None if no file decides it.

        GPT-2's class takes only the vocabulary, the added tokens and the post-processor from
        tokenizer.json. The other follows all of that file.
        """
        named = self.content(OPTIONS).get("tokenizer_class")
        if named := named or self._model_config.get("tokenizer_class"):
            if named.removesuffix("Fast") not in _CLASSES:
                raise ValueError(f"its tokenizer_class is {named}, which is not supported")
            return _CLASSES[named.removesuffix("Fast")]
        kind = self._model_config.get("model_type")
        if kind in _TYPES_OF_GPT2_CLASS:
            return GPT2_CLASS
        if PIPELINE in self.texts:
            return None
        if kind is not None:
            raise ValueError(f"it has no {PIPELINE} to say how a {kind!r} model splits text")
        return GPT2_CLASS

    @cached_property
    def options(self) -> dict[str, Any]:
        """The options of tokenizer_config.json, and those that an older layout keeps apart."""
        options = dict(self.content(OPTIONS))
        if "additional_special_tokens" in options and not options.get("extra_special_tokens"):
            options["extra_special_tokens"] = options.pop("additional_special_tokens")
        if isinstance(options.get("extra_special_tokens"), dict):
            options |= options.pop("extra_special_tokens")
        if "added_tokens_decoder" not in options:
            for key, value in self.content(_ROLE_MAP).items():
                if key != "extra_special_tokens":
                    options[key] = value
                elif isinstance(value, dict):
                    options |= value
                else:
                    options[key] = [*(options.get(key) or ()), *(value or ())]
        return options

    @cached_property
    def roles(self) -> dict[str, AddedToken]:
        """The special tokens that have a name, such as `eos_token`."""
        options = self.options
        if self.tokenizer_class == GPT2_CLASS:
            options = dict.fromkeys(GPT2_ROLES, END_OF_TEXT) | options
        elif padding := self.content(PIPELINE).get("padding"):
            options = {"pad_token": padding["pad_token"]} | options
        others = [
            key
            for key, value in options.items()
            if key.endswith("_token") and key not in _ROLES and isinstance(value, str | dict)
        ]
        return {
            key: AddedToken.from_json(options[key], special=True)
            for key in (*_ROLES, *others)
            if options.get(key)
        }

    @property
    def chat_template(self) -> str | None:
        """The template for conversations. Of several named ones, it is the default."""
        template = self.texts.get(CHAT_TEMPLATE) or self.options.get("chat_template")
        if isinstance(template, list):
            template = {each["name"]: each["template"] for each in template}
        found: str | None = template.get("default") if isinstance(template, dict) else template
        return found

    def _numbered_tokens(self) -> list[AddedToken]:
        """Return the added tokens to which a file gives an id, in the order of those ids."""
        if "added_tokens_decoder" in self.options:
            listed = self.options["added_tokens_decoder"].items()
            tokens = {int(number): AddedToken.from_json(token) for number, token in listed}
        else:
            special = {token.content for token in self.roles.values()}
            special |= {token.content for token in self._extras("extra_special_tokens")}
            tokens = {
                number: AddedToken(word, word in special, normalized=word not in special)
                for word, number in self.content(_ADDED).items()
            }
            for token in self.content(PIPELINE).get("added_tokens") or ():
                tokens[token["id"]] = AddedToken.from_json(token)
        return [tokens[number] for number in sorted(tokens)]

    def _extras(self, key: str) -> list[AddedToken]:
        return [AddedToken.from_json(token, special=True) for token in self.options.get(key) or ()]

    def added_tokens(self) -> list[AddedToken]:
        """Return the added tokens that the files number, and then those that they only name."""
        tokens: dict[str, AddedToken] = {}
        if self.tokenizer_class != GPT2_CLASS:
            listed = map(AddedToken.from_json, self.content(PIPELINE).get("added_tokens") or ())
            tokens = {token.content: token for token in listed}
        special = {token.content for token in self.roles.values()}
        special |= {token.content for token in tokens.values() if token.special}
        for token in self._numbered_tokens():
            if token.special:  # A later mention changes a token's other options, but not this one.
                special.add(token.content)
            tokens[token.content] = token._replace(special=token.content in special)
        has_extras = "extra_special_tokens" in self.options
        extras = self._extras("extra_special_tokens" if has_extras else "additional_special_tokens")
        named = {
            token.content: token
            for token in (*self.roles.values(), *extras)
            if token.content not in tokens
        }
        return [*tokens.values(), *named.values()]


async def remove_other_files(folder: Folder, kept: Iterable[str]) -> None:
    """Remove what an earlier tokenizer left, which would be read as a part of the new one."""
    for name in {VOCABULARY, MERGES, *COMPANIONS}.difference(kept):
        await folder.remove(name)
    templates = folder.child(NAMED_TEMPLATES)
    for name in await templates.file_sizes():
        if name.endswith(".jinja"):
            await templates.remove(name)


async def _read_text(source: Source) -> str:
    try:
        return (await source.read_all()).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FormatError(f"{source.name} is not UTF-8 text: {error}") from None
