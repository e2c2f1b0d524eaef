"""The training page's form as plain data, which the site's builder writes to a file.

The page can then show its form before Python has loaded. site/train/form.d.ts has the types.
"""

from __future__ import annotations

import json
import sys
from typing import Any

from webml.training.description import Description, describe
from webml.training.presets import SIZES
from webml.training.settings import Settings

_LARGEST_EXACT_IN_JAVASCRIPT = 2**53 - 1
_BELOW_A_LIMIT = 1e-6  # An input's `max` is itself allowed.


def form_module() -> str:
    """Return a JavaScript module that exports FIELDS and SIZES."""
    exports = {
        "FIELDS": [_field(each) for each in describe(Settings) if each.group != "Origin"],
        "SIZES": {name: {"label": label, "hint": hint} for name, (label, hint) in SIZES.items()},
    }
    return "".join(
        f"export const {name} = {json.dumps(value, indent=2)};\n" for name, value in exports.items()
    )


def _field(setting: Description) -> dict[str, Any]:
    blank = {"": setting.placeholder} if setting.is_optional else {}
    return {
        "name": setting.name,
        "label": setting.label,
        "meaning": setting.meaning,
        "group": setting.group,
        "only": setting.only,
        "choices": setting.choices and {**blank, **setting.choices},
        "input": _input(setting),
    }


def _input(setting: Description) -> dict[str, Any]:
    """Return the properties of an HTML input that takes just the setting's values."""
    if setting.kind is bool:
        return {"type": "checkbox"}
    if setting.limits is None:
        return {"type": "text", "placeholder": setting.placeholder}
    is_whole = setting.kind is int
    # A setting of LoRA turns it off at 0, and the page has a control of its own for that.
    least = max(setting.limits.least, 1) if setting.only == "lora" else setting.limits.least
    below = setting.limits.below
    most = min(below - 1, _LARGEST_EXACT_IN_JAVASCRIPT) if is_whole else below - _BELOW_A_LIMIT
    return {
        "type": "number",
        "placeholder": setting.placeholder,
        "required": not setting.is_optional,
        "min": str(least),
        "max": str(min(most, sys.float_info.max)),
        "step": "1" if is_whole else "any",
    }
