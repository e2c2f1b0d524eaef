"""Refusals of what only the real package can do."""

from typing import Any, NoReturn


def refuse(what: str) -> NoReturn:
    raise NotImplementedError(
        f"a tab has webml's substitute for `tokenizers`, which does not support {what}; "
        "the real package does, on the desktop"
    )


def refused_class(name: str) -> type:
    """Return a class that libraries can import, and that refuses to be used."""

    def construct(*arguments: Any, **keywords: Any) -> NoReturn:
        refuse(name)

    return type(name, (), {"__init__": construct})
