"""Names that can be imported, named in annotations and subclassed, and that raise when used."""

from __future__ import annotations

import sys
import warnings
from types import GenericAlias
from typing import Any, NoReturn

from webml.core.dtype import ABSENT

# A library catches the error of a call from the named function, and goes on in a way that a user
# should hear of.
_CONSEQUENCES = {
    ("get_accelerator_free_memory", "torch.cuda.mem_get_info"): (
        'WebGPU does not tell how much memory is free, so device_map="auto" leaves a model on the '
        'CPU; device_map="cuda" puts it on the GPU'
    )
}


class _Unsupported:
    """Stands for a function or a constant."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.__name__ = self.__qualname__ = path.rpartition(".")[2]

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        if consequence := _CONSEQUENCES.get((sys._getframe(1).f_code.co_name, self._path)):
            warnings.warn(consequence, stacklevel=2)
        raise NotImplementedError(f"{self._path} is not supported by webml")

    def __repr__(self) -> str:
        return self._path


def placeholder(path: str, members: list[str]) -> Any:
    """Return a class for a name that starts with a capital, and else a dtype or a function."""
    module, _, name = path.rpartition(".")
    if not name.lstrip("_")[0].isupper():
        return ABSENT.get(name) or _Unsupported(path)
    namespace: dict[str, Any] = {each: _Unsupported(f"{path}.{each}") for each in members}
    namespace["__new__"] = staticmethod(_Unsupported(path))
    namespace["__class_getitem__"] = classmethod(GenericAlias)
    return type(name, (), {**namespace, "__module__": module})
