"""What the training page's form calls: the text, the estimate, and a plan as a program."""

from collections.abc import Iterator
from contextlib import contextmanager

from training_page import Data, _state, model_files

from webml import training
from webml.training import Conversations, Settings, Text
from webml.training.conversations import read_training_files
from webml.training.description import label_of
from webml.training.errors import SettingError, SizeError
from webml.training.fit import fitting_estimate, footprint
from webml.training.memory import planned_model
from webml.training.preview import Preview

_PREVIEW_CHARACTERS = 400

_preview: Preview | None = None


@contextmanager
def naming_fields() -> Iterator[None]:
    """Have errors call settings by their labels in the form."""
    try:
        yield
    except (SettingError, SizeError) as error:
        raise ValueError(error.worded(lambda name: label_of(Settings, name))) from None


def choose_text(files: list[tuple[str, bytes]], encoding: str | None, is_raw: bool) -> Data:
    """Take the text or the conversations for new runs: these files, or without any the example."""
    global _preview
    read = training.read_text if is_raw else read_training_files
    text = read(files, encoding) if files else Text(training.default_text())
    _state.text = text
    _preview = Preview(text) if isinstance(text, Conversations) else None
    return {
        "kind": text.kind,
        "count": len(text.content if isinstance(text, Text) else text),
        "preview": text.content[:_PREVIEW_CHARACTERS],
        "notices": text.notices,
    }


async def preview(settings: Data, files: list[Data] | None) -> Data:
    """Show one of the chosen conversations as a run with these settings would see it."""
    if (chosen := _preview) is None:
        raise ValueError("no conversations are chosen")
    with naming_fields():
        return await chosen.show(Settings.from_dict(settings), await model_files(files), files)


async def estimate(plan: Data) -> Data:
    """Estimate the memory of a run that has not started, or say why it cannot fit."""
    with naming_fields():
        settings, files = Settings.from_dict(plan["settings"]), await model_files(plan["files"])
        parts = await fitting_estimate(settings, plan["device"], files)
    return parts | {"footprint": footprint(*await planned_model(settings, files), plan["device"])}


def script(plan: Data) -> str:
    with naming_fields():
        settings = Settings.from_dict(plan["settings"])
    return training.script(settings, plan["text_names"], plan["text_encoding"], kind=plan["kind"])
