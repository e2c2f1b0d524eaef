"""The flags of `webml train` that come from `Settings`, and the settings that they ask for."""

from __future__ import annotations

import argparse
from typing import Any

from webml.training.description import Description, describe
from webml.training.presets import PRESETS, default_settings, for_conversations
from webml.training.settings import Settings
from webml.training.text import Kind

_SHAPE = [each.name for each in describe(Settings) if each.only == "scratch"]


def add_settings(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("settings", "Each replaces the preset's value.")
    for setting in describe(Settings):
        place = parser if setting.group == "Origin" else group
        help = setting.meaning.replace("%", "%%")
        place.add_argument(flag(setting.name), help=help, **_options(setting))


def _options(setting: Description) -> dict[str, Any]:
    if setting.kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    # The values are only shown here. `Settings` checks them, in the same words everywhere.
    kinds = {int: "N", float: "X", str: "MODEL" if setting.group == "Origin" else "S"}
    return {"type": setting.kind, "metavar": "|".join(setting.choices or ()) or kinds[setting.kind]}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _changes(arguments: argparse.Namespace) -> dict[str, Any]:
    values = {each.name: getattr(arguments, each.name) for each in describe(Settings)}
    return {name: value for name, value in values.items() if value is not None}


def new_settings(arguments: argparse.Namespace, device: str, kind: Kind) -> Settings:
    """Return the settings of a new run."""
    lora = arguments.lora or bool(arguments.lora_rank)
    is_chat = kind == "conversations"
    if arguments.preset is None:
        settings = default_settings(device, arguments.init, lora, conversations=is_chat)
    else:
        settings = PRESETS[arguments.preset]
        if is_chat:
            settings = for_conversations(settings)
        if lora and not settings.lora_rank:
            settings = settings.replace(lora_rank=PRESETS["lora"].lora_rank)
    changes = _changes(arguments)
    settings = settings.replace(**changes)
    for name in _SHAPE:
        if settings.init is not None and name in changes:
            raise ValueError(f"{flag(name)} cannot change a pretrained model")
    return settings


def resumed_settings(arguments: argparse.Namespace, stored: Settings, positions: int) -> Settings:
    """Return a stored run's settings with --steps, and refuse any flag that contradicts them.

    `positions` is the longest context that the run's model takes.
    """
    changes = _changes(arguments)
    for name, value in changes.items():
        # A context that was too long for a pretrained model has been shortened.
        is_pretrained = stored.init is not None
        shortened = name == "context" and is_pretrained and value > stored.context == positions
        if name != "steps" and value != getattr(stored, name) and not shortened:
            raise ValueError(
                f"the run has {flag(name)} {getattr(stored, name)}; only --steps can change on "
                "--resume"
            )
    if (arguments.lora or arguments.preset in ("lora", "chat")) and not stored.lora_rank:
        raise ValueError("the run does not use LoRA; only --steps can change on --resume")
    if arguments.preset is not None and stored.init is None:
        wanted = PRESETS[arguments.preset].replace(**changes)
        if any(getattr(wanted, name) != getattr(stored, name) for name in _SHAPE):
            raise ValueError(f"the run's model is not that of --preset {arguments.preset}")
    return stored if arguments.steps is None else stored.replace(steps=arguments.steps)
