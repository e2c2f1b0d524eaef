"""The trainer behind the page and `webml train`, with its settings, data and checkpoints."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from webml._files.errors import LockedError as RunInUseError
from webml._files.errors import StorageUnavailableError
from webml.training.conversations import Conversations, read_conversations
from webml.training.errors import NonFiniteLossError, TextError
from webml.training.presets import PRESETS, default_device, default_preset, default_settings
from webml.training.settings import Settings
from webml.training.text import Text, default_text, read_text

# These load the models, which the command line's help and the site's builder can do without.
_LAZY = {
    "ConversationData": "conversation_data",
    "Run": "run",
    "RunStore": "store",
    "TextData": "data",
    "Trainer": "trainer",
    "encode_conversations": "conversation_encoding",
    "estimate_memory": "memory",
    "script": "program",
}

if TYPE_CHECKING:
    from webml.training.conversation_data import ConversationData
    from webml.training.conversation_encoding import encode_conversations
    from webml.training.data import TextData
    from webml.training.memory import estimate_memory
    from webml.training.program import script
    from webml.training.run import Run
    from webml.training.store import RunStore
    from webml.training.trainer import Trainer
else:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_import_module(f"{__name__}.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_LAZY]


__all__ = [
    "PRESETS",
    "ConversationData",
    "Conversations",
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
    "encode_conversations",
    "estimate_memory",
    "read_conversations",
    "read_text",
    "script",
]
