"""A run's run.json: what does not change from step to step."""

from __future__ import annotations

import json
from dataclasses import dataclass

from webml._files.errors import FormatError, check_version
from webml._files.folders import Readable
from webml.models.base import ModelConfig
from webml.models.families import config_from_json
from webml.training.settings import Settings

MANIFEST = "run.json"
_VERSION = 1


@dataclass(frozen=True)
class Manifest:
    """A run's settings, the shape of its model, and where its text came from."""

    settings: Settings
    config: ModelConfig
    text_names: tuple[str, ...]
    text_encoding: str | None
    created: float

    def to_json(self) -> bytes:
        fields = {
            "format": "webml-run",
            "version": _VERSION,
            "created": self.created,
            "text_names": self.text_names,
            "settings": self.settings.to_dict(),
            "config": self.config.to_json(),
        }
        if self.text_encoding is not None:
            fields["text_encoding"] = self.text_encoding
        return json.dumps(fields, indent=2).encode()

    @classmethod
    async def read(cls, files: Readable) -> Manifest:
        if (source := await files.open(MANIFEST)) is None:
            raise FileNotFoundError(f"{files.name} holds no run: there is no {MANIFEST}")
        fields = await source.read_json()
        if fields.get("format") != "webml-run":
            raise FormatError(f"{source.name} does not describe a webml run")
        check_version(source.name, fields.get("version"), _VERSION)
        try:
            settings = Settings.from_dict(fields["settings"])
            config = config_from_json(source.name, fields["config"])
            names = tuple(map(str, fields["text_names"]))
            if not isinstance(encoding := fields.get("text_encoding"), str | None):
                raise ValueError("the text's encoding is not a name")
            if settings.context > config.context:
                raise ValueError("the context is longer than the model's")
            return cls(settings, config, names, encoding, float(fields["created"]))
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise FormatError(f"{source.name} is damaged: {error}") from None
