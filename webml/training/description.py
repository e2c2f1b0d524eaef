"""How a setting is described. Its check, its flag and its field on the page follow from this."""

from __future__ import annotations

import dataclasses
import functools
import math
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from types import NoneType
from typing import Any, Literal

from webml.training.errors import SettingError


@dataclass(frozen=True)
class Limits:
    """The numbers from `least` up to, but without, `below`. An error names them in `words`."""

    least: float
    below: float
    words: str


POSITIVE = Limits(1, math.inf, "a positive integer")
COUNT = Limits(0, 2**63, "a whole number from 0 up")
FRACTION = Limits(0, 1, "at least 0 and below 1")
AMOUNT = Limits(0, math.inf, "a finite number from 0 up")

# The page shows "Basic" at once, and keeps its edits when another size or method is chosen. It
# folds the other groups away, and has its own controls for "Origin", which decides the defaults.
Group = Literal["Origin", "Basic", "Shape", "Memory", "Optimizer", "Monitoring"]


@dataclass(frozen=True, kw_only=True)
class Description:
    """All that is known of one setting."""

    name: str
    kind: type
    """bool, int, float or str."""
    default: Any
    is_optional: bool
    """Whether the value may be None."""
    label: str
    meaning: str
    """Full sentences, for the flag's help, the field's tooltip and the table in the docs."""
    group: Group
    limits: Limits | None = None
    choices: Mapping[str, str] | None = None
    """The label of each value that is allowed."""
    placeholder: str = ""
    """What the page's field shows while it is empty."""
    only: Literal["scratch", "lora"] | None = None
    """The kind of run in which the setting can be chosen, if it is not every kind."""

    def check(self, value: Any) -> None:
        """Raise a ValueError that names the setting, unless `value` suits it."""
        if not (value is None and self.is_optional) and not self._allows(value):
            optional = " or None" if self.is_optional else ""
            raise SettingError(self.name, f"must be {self._wanted()}{optional}, got {value!r}")

    def _allows(self, value: Any) -> bool:
        kinds = (int, float) if self.kind is float else (self.kind,)
        if not isinstance(value, kinds) or isinstance(value, bool) != (self.kind is bool):
            return False
        if self.limits is not None:
            return self.limits.least <= typing.cast(float, value) < self.limits.below
        return self.choices is None or value in self.choices

    def _wanted(self) -> str:
        if self.limits is not None:
            return self.limits.words
        if self.choices is not None:
            return " or ".join(map(repr, self.choices))
        return "True or False" if self.kind is bool else "a string"


def setting(default: Any, label: str, group: Group, meaning: str, **details: Any) -> Any:
    """Declare a field of a dataclass. `details` are the other fields of its `Description`."""
    metadata = {"label": label, "group": group, "meaning": meaning, **details}
    return dataclasses.field(default=default, metadata={Description: metadata})


@functools.cache
def describe(settings: type) -> tuple[Description, ...]:
    """Return the description of each field of a dataclass that `setting` declared.

    A field keeps its description when a subclass gives it another default.
    """
    descriptions: dict[str, Description] = {}
    for owner in filter(dataclasses.is_dataclass, reversed(settings.__mro__)):
        for field in dataclasses.fields(owner):
            if Description in field.metadata and field.name not in descriptions:
                descriptions[field.name] = _describe_field(owner, field)
    return tuple(descriptions.values())


def label_of(settings: type, name: str) -> str:
    """Return what the page calls a setting."""
    return next(each.label for each in describe(settings) if each.name == name)


def _describe_field(owner: type, field: dataclasses.Field[Any]) -> Description:
    annotation = typing.get_type_hints(owner)[field.name]
    kinds = typing.get_args(annotation) or (annotation,)
    return Description(
        name=field.name,
        kind=kinds[0],
        is_optional=NoneType in kinds,
        default=field.default,
        **field.metadata[Description],
    )
