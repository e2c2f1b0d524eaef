"""The prose of Python's language reference, which is the default text.

A small model would learn the reference's table borders and indents first, and sample little else.
"""

from __future__ import annotations

import re

_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")
_SENTENCES = re.compile(r"[A-Z].{40,}\.")
# Rules under titles, tables, grammar, formulas, code, and notes on versions.
_NOT_PROSE = re.compile(r"[-~^]{3}|[|{}\\#=<>]|\*\*|\W\*\W|^\w+ in version ")
_MARKUP = re.compile(r'[*"“”]|__|\(\)')


def reference_prose() -> str:
    """Return the paragraphs that are whole sentences, each once and on one line."""
    from pydoc_data.topics import topics

    blocks = (block for topic in topics.values() for block in _PARAGRAPH_BREAK.split(topic))
    lines = (" ".join(block.split()) for block in blocks)
    prose = (line for line in lines if _SENTENCES.fullmatch(line) and not _NOT_PROSE.search(line))
    # The topics overlap, and a paragraph that came twice could both train and validate.
    return "".join(f"{_MARKUP.sub('', line)}\n" for line in dict.fromkeys(prose))
