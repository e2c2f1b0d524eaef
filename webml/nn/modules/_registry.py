"""The dictionaries in which a module keeps its parameters, buffers and children."""

from __future__ import annotations

import weakref
from collections.abc import MutableMapping
from typing import Any, TypeVar

Value = TypeVar("Value")


class Registry(dict[str, Value]):
    """A dict whose entries are also instance attributes of its owner.

    `self.weight` is then an ordinary attribute look-up, many times quicker than `__getattr__`,
    and code that writes to `module._modules` directly still works.
    """

    __slots__ = ("_owner",)

    def __init__(self, owner: object) -> None:
        # A strong reference would keep a dropped model's memory until the next collection.
        self._owner = weakref.ref(owner)

    def _attributes(self) -> dict[str, Any]:
        owner = self._owner()
        return {} if owner is None else owner.__dict__

    def __setitem__(self, name: str, value: Value) -> None:
        super().__setitem__(name, value)
        self._attributes()[name] = value

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        self._attributes().pop(name, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def pop(self, name: str, *default: Any) -> Any:
        if name in self:
            self._attributes().pop(name, None)
        return super().pop(name, *default)

    # dict's own versions of these would bypass the methods above.
    clear = MutableMapping.clear
    popitem = MutableMapping.popitem
    setdefault = MutableMapping.setdefault
    update = MutableMapping.update
