"""Ollama's recipe for a GGUF file. Its templates are Go's, so one is derived from the model's."""

from __future__ import annotations

import json
import re
from contextlib import suppress

from webml.models.tokenizer import Tokenizer

_MARK = "@webml@"
_ROLES = ("user", "assistant", "user")


def modelfile(tokenizer: Tokenizer, weights: str, ends: list[int]) -> str:
    """Return a Modelfile for the file `weights` beside it, whose replies stop at `ends`."""
    lines = [f"FROM ./{weights}"]
    if tokenizer.chat_template is None:
        lines.append('TEMPLATE """{{ .Prompt }}"""')
    else:
        with suppress(ValueError):  # Without this line, Ollama goes by the template in the file.
            lines.append(f'TEMPLATE """{_template(tokenizer)}"""')
    lines += [f'PARAMETER stop "{tokenizer.decode([token])}"' for token in ends]
    return "\n".join(lines) + "\n"


def _between_messages(tokenizer: Tokenizer, *roles: str) -> list[str]:
    """Return what the model's template writes around the messages, as pieces of a Go template."""
    messages = [{"role": role, "content": _MARK} for role in roles]
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    text = text.removeprefix(tokenizer.decode(tokenizer._prefix))  # Ollama adds that itself.
    # Go would run braces, and three quotes would end the Modelfile's string.
    quoted = re.sub(r'[{"]', lambda found: "{{ " + json.dumps(found[0]) + " }}", text)
    return quoted.split(_MARK)


def _template(tokenizer: Tokenizer) -> str:
    start, to_reply, to_question, to_new_reply = _between_messages(tokenizer, *_ROLES)
    with suppress(ValueError):  # Not every template takes a system prompt.
        before, after, _ = _between_messages(tokenizer, "system", "user")
        system = before + "{{ .System }}" + after
        start = "{{ if .System }}" + system + "{{ else }}" + start + "{{ end }}"
    if to_reply != to_new_reply:
        is_last = "{{ if eq (len (slice $.Messages $index)) 1 }}"
        to_reply = is_last + to_new_reply + "{{ else }}" + to_reply + "{{ end }}"
    return "".join(
        [
            start,
            "{{ range $index, $_ := .Messages }}",
            '{{ if eq .Role "user" }}{{ .Content }}' + to_reply,
            '{{ else if eq .Role "assistant" }}{{ .Content }}' + to_question,
            "{{ end }}{{ end }}",
        ]
    )
