"""A run's run.json: what does not change from step to step."""

from __future__ import annotations

import json
import re
import zlib
from dataclasses import dataclass
from typing import Any, get_args

from webml._files.errors import FormatError, check_version, is_count
from webml._files.folders import Readable
from webml.models.base import ModelConfig
from webml.models.families import config_from_json
from webml.training.checksums import require_equal
from webml.training.settings import Settings
from webml.training.text import Kind

MANIFEST = "run.json"
_VERSION = 3
_FILE_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Manifest:
    """A run's settings, the shape of its model, and where its text came from."""

    settings: Settings
    config: ModelConfig
    text_names: tuple[str, ...]
    text_encoding: str | None
    created: float
    checksums: dict[str, int] | None = None
    """Those of the files that are written once, by name. Version 1 has none."""
    kind: Kind = "text"

    def to_json(self) -> bytes:
        fields: dict[str, Any] = {
            "format": "webml-run",
            "version": 1 if self.checksums is None else _VERSION,
            "created": self.created,
            "text_names": self.text_names,
            "settings": self.settings.to_dict(),
            "config": self.config.to_json(),
        }
        if self.text_encoding is not None:
            fields["text_encoding"] = self.text_encoding
        if self.kind != "text":
            fields["data"] = self.kind
        if self.checksums is not None:
            fields["files"] = self.checksums
            fields["checksum"] = _checksum(json.loads(json.dumps(fields)))
        return json.dumps(fields, indent=2).encode()

    @classmethod
    async def read(cls, files: Readable) -> Manifest:
        if (source := await files.open(MANIFEST)) is None:
            raise FileNotFoundError(f"{files.name} holds no run: there is no {MANIFEST}")
        fields = await source.read_json()
        if fields.get("format") != "webml-run":
            raise FormatError(f"{source.name} does not describe a webml run")
        check_version(source.name, fields.get("version"), _VERSION)
        is_sealed = str(fields["version"]) != "1" or "checksum" in fields
        if is_sealed:
            stated = fields.pop("checksum", None)
            require_equal(source.name, _checksum(fields), stated)
        try:
            checksums = _file_checksums(fields["files"]) if is_sealed else None
            settings = Settings.from_dict(fields["settings"])
            config = config_from_json(source.name, fields["config"])
            names = tuple(map(str, fields["text_names"]))
            if not isinstance(encoding := fields.get("text_encoding"), str | None):
                raise ValueError("the text's encoding is not a name")
            if settings.context > config.context:
                raise ValueError("the context is longer than the model's")
            if (kind := fields.get("data", "text")) not in get_args(Kind):
                raise ValueError(f"its data is of the unknown kind {kind!r}")
            return cls(settings, config, names, encoding, float(fields["created"]), checksums, kind)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise FormatError(f"{source.name} is damaged: {error}") from None


def _checksum(fields: dict[str, Any]) -> int:
    """Return the checksum of the content, which other line ends or indents do not change."""
    return zlib.crc32(json.dumps(fields, sort_keys=True).encode())


def _file_checksums(listed: dict[str, Any]) -> dict[str, int]:
    # These files are copied and deleted, so no name may lead out of the folder.
    if not all(_FILE_NAME.fullmatch(name) and is_count(value) for name, value in listed.items()):
        raise ValueError("its list of files is malformed")
    return listed
