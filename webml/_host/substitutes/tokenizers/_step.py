"""What the steps of a tokenizer share: each is a dataclass, and has a form in `tokenizer.json`."""

import base64
import dataclasses
from collections.abc import Callable, Collection
from typing import Any, ClassVar, NoReturn, Self

from ._patterns import Regex
from ._unsupported import refuse

Json = dict[str, Any]


def to_camel_case(name: str) -> str:
    return name.title().replace("_", "")


def to_snake_case(name: str) -> str:
    return "".join(f"_{each.lower()}" if each.isupper() else each for each in name).lstrip("_")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


# For a field that the file holds in another form, how to write it and how to read it.
_CODECS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "behavior": (to_camel_case, to_snake_case),
    "pattern": (
        lambda value: {"Regex": value.source} if isinstance(value, Regex) else {"String": value},
        lambda value: Regex(value["Regex"]) if "Regex" in value else value["String"],
    ),
    "precompiled_charsmap": (lambda value: base64.b64encode(value).decode(), base64.b64decode),
}
_PLAIN = (lambda value: value, lambda value: value)


class Step:
    """Each direct subclass is a kind of step, and the file names that kind's own subclasses."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _types: ClassVar[dict[str, Any]]
    _keys: ClassVar[dict[str, str]] = {}
    """The file's key for a field, where it is not the field's name."""

    def __init_subclass__(cls) -> None:
        if Step in cls.__bases__:
            cls._types = {}
        else:
            cls._types[cls.__name__] = cls

    @staticmethod
    def custom(step: object) -> NoReturn:
        refuse("steps that are written in Python (`custom`)")

    def _to_json(self) -> Json:
        result: Json = {"type": type(self).__name__}
        for field in dataclasses.fields(self):
            write, _ = _CODECS.get(field.name, _PLAIN)
            result[self._keys.get(field.name, field.name)] = write(getattr(self, field.name))
        return result

    @classmethod
    def _from_json(cls, fields: Json) -> Self:
        keys = {each.name: cls._keys.get(each.name, each.name) for each in dataclasses.fields(cls)}
        present = {name: fields[key] for name, key in keys.items() if key in fields}
        return cls(**{name: _CODECS.get(name, _PLAIN)[1](each) for name, each in present.items()})

    @classmethod
    def _read(cls, fields: Json) -> Self:
        """Return the step of this kind that a part of the file describes."""
        if fields.get("type") not in cls._types:
            refuse(f"the {cls.__name__} {fields.get('type')!r}")
        step: Self = cls._types[fields["type"]]._from_json(fields)
        return step


class Chain:
    """The base of each kind's `Sequence`, whose one field is a list of steps."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def _steps(self) -> list[Any]:
        steps: list[Any] = getattr(self, dataclasses.fields(self)[0].name)
        return steps

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: int) -> Any:
        return self._steps[index]

    def __setitem__(self, index: int, step: Any) -> None:
        self._steps[index] = step

    def _to_json(self) -> Json:
        steps = [step._to_json() for step in self._steps]
        return {"type": "Sequence", dataclasses.fields(self)[0].name: steps}

    @classmethod
    def _from_json(cls: Any, fields: Json) -> Any:
        return cls([cls._read(each) for each in fields[dataclasses.fields(cls)[0].name]])


@dataclasses.dataclass
class SpaceMarker:
    """The settings of the two steps that are called `Metaspace`."""

    replacement: str = "▁"
    prepend_scheme: str = "always"
    split: bool = True

    def __post_init__(self) -> None:
        check_choice("prepend_scheme", self.prepend_scheme, ("always", "first", "never"))

    @classmethod
    def _from_json(cls, fields: Json) -> Self:
        has_prefix = fields.get("add_prefix_space", True)  # Older files have this instead.
        scheme = fields.get("prepend_scheme", "always") if has_prefix else "never"
        return cls(fields["replacement"], scheme, fields.get("split", True))
