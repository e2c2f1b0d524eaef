"""Calls the functions of `site/vendor/tokenizers.js`, which is fetched on first use."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

from webml._files.site_files import fetch_from_site

FILE = "vendor/tokenizers.js"

Batched = Callable[[Sequence[Any]], list[Any]]
"""Gives one result for each input."""


@functools.cache
def _library() -> Any:
    import js

    # An import would have to be awaited, which a tokenizer's callers cannot do.
    return js.Function((fetch_from_site(FILE) or b"").decode() + "\nreturn library;")()


def prepare(function: str, settings: Any = None) -> Batched:
    call = getattr(_library(), function)(json.dumps(settings))
    return lambda inputs: json.loads(call(json.dumps(inputs))) if inputs else []
