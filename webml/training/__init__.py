"""The trainer behind the page and `webml train`, with its settings, data and checkpoints."""

from webml._files.errors import LockedError as RunInUseError
from webml._files.errors import StorageUnavailableError
from webml.training.data import TextData
from webml.training.errors import NonFiniteLossError, TextError
from webml.training.memory import estimate_memory
from webml.training.run import Run
from webml.training.script import script
from webml.training.settings import (
    PRESETS,
    Settings,
    default_device,
    default_preset,
    default_settings,
)
from webml.training.store import RunStore
from webml.training.text import Text, default_text, read_text
from webml.training.trainer import Trainer

__all__ = [
    "PRESETS",
    "NonFiniteLossError",
    "Run",
    "RunInUseError",
    "RunStore",
    "Settings",
    "StorageUnavailableError",
    "Text",
    "TextData",
    "TextError",
    "Trainer",
    "default_device",
    "default_preset",
    "default_settings",
    "default_text",
    "estimate_memory",
    "read_text",
    "script",
]
