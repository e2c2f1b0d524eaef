"""Spares a library the work that it would repeat at each import."""

import functools
from typing import Any

from webml._host.packages.finder import installer


def remember_import_structure(module: Any) -> None:
    """transformers learns what it exports by reading its 50 MB of source. Keep the answer."""
    define = getattr(module, "define_import_structure", None)
    if define is None:  # It is older than this function.
        return

    @functools.wraps(define)
    def define_once(*arguments: Any, **keywords: Any) -> Any:
        compute = functools.partial(define, *arguments, **keywords)
        return installer().bytecode.remember("transformers", repr((arguments, keywords)), compute)

    module.define_import_structure = define_once
