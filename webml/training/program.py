"""A run written out as a short program."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Sequence

import webml
from webml.models.families import FAMILIES
from webml.training.evaluation import SAMPLE_TEMPERATURE
from webml.training.presets import BPE_TOKENIZER
from webml.training.settings import Settings
from webml.training.text import Kind


def script(
    settings: Settings,
    text_names: Sequence[str] = (),
    encoding: str | None = None,
    *,
    kind: Kind = "text",
) -> str:
    """Return a program on the public API that takes the same steps as a `Trainer` would.

    It reads the files `text_names` from its working folder, in `encoding` if that is given. Without
    any files it uses the default text. `kind` is that of the `Text` or the `Conversations` in them.
    """
    if kind != "text" and not text_names:
        raise ValueError(f"script: got no text_names from which to read {kind}")
    if encoding is not None and not text_names:
        raise ValueError(f"script: got the encoding {encoding!r}, but no text_names to read in it")
    models, model = _from_scratch(settings) if settings.init is None else _pretrained(settings)
    if settings.init is None and settings.tokenizer == "char":
        models.append("CharTokenizer")
        tokenizer = "CharTokenizer(text)" if kind == "text" else "CharTokenizer(records.content)"
    else:
        models.append("load_tokenizer")
        tokenizer = f"load_tokenizer({BPE_TOKENIZER if settings.init is None else settings.init!r})"
    extras = ""
    if settings.lora_rank:
        models.append("add_lora")
        extras += f"add_lora(model, rank={settings.lora_rank})\n"
    if settings.activation_checkpointing:
        extras += "model.activation_checkpointing = True\n"
    if settings.precision == "float16":
        extras += "scaler = webml.amp.GradScaler(device)\n"
    helpers, text, data = _reading(settings, text_names, encoding, kind)
    if kind != "conversations":
        models.append("stream_text")
    return f"""\
import webml
from webml import nn, optim
from webml.models import {", ".join(sorted(models))}
from webml.training import {", ".join(sorted([*helpers, "Settings", "default_device"]))}

device = default_device()
{text}
tokenizer = {tokenizer}
data = {data}
schedule = Settings(
    steps={settings.steps}, warmup_steps={settings.warmup_steps}, seed={settings.seed},
    learning_rate={settings.learning_rate!r}, \
final_learning_rate_ratio={settings.final_learning_rate_ratio!r},
)

webml.manual_seed({settings.seed})
model = {model}
{extras}model.train()
weights = [weight for weight in model.parameters() if weight.requires_grad]
optimizer = optim.AdamW([
    {{"params": [w for w in weights if w.dim() > 1], "weight_decay": {settings.weight_decay!r}}},
    {{"params": [w for w in weights if w.dim() == 1], "weight_decay": 0.0}},
], betas=({settings.beta1!r}, {settings.beta2!r}))


@webml.capture  # Recorded once, then replayed in a single call to the GPU.
def train_step(ids, targets):
    {_step_body(settings, kind)}
    return loss.detach()


for step in range(schedule.steps):
    for group in optimizer.param_groups:
        group["lr"] = schedule.learning_rate_at(step)
    webml.manual_seed(schedule.seed_at(step))
    loss = train_step(*data.batch(step, {settings.batch_size}, device))
    if (step + 1) % {max(1, settings.steps // 20)} == 0:
        print(f"step {{step + 1}}: loss {{loss.item():.4f}}")

model.save_pretrained("model")
tokenizer.save_pretrained("model")
{_reply(settings) if kind == "conversations" else _sample(settings)}
"""


def _reading(
    settings: Settings, names: Sequence[str], encoding: str | None, kind: Kind
) -> tuple[list[str], str, str]:
    """Return the names to import, the statement that reads the files, and the data's expression."""
    files = repr(list(names)) + ("" if encoding is None else f", encoding={encoding!r}")
    options = f"context={settings.context}, seed={settings.seed}"
    if kind != "text":
        options += "" if settings.validate_every else ", hold_out=False"
        data = f"encode_conversations(records, tokenizer, {options})"
        helpers = ["encode_conversations", "read_conversations"]
        return helpers, f"records = read_conversations({files})", data
    data = f"TextData(tokenizer.encode(text), {options})"
    if names:
        return ["TextData", "read_text"], f"text = read_text({files}).content", data
    return ["TextData", "default_text"], "text = default_text()", data


def _sample(settings: Settings) -> str:
    return f"""\
for piece in stream_text(model, tokenizer, {settings.sample_prompt!r}, \
{settings.sample_tokens}, temperature={SAMPLE_TEMPERATURE}):
    print(piece, end="", flush=True)"""


def _reply(settings: Settings) -> str:
    return f"""\
messages = [{{"role": "user", "content": {settings.sample_prompt or "Hello!"!r}}}]
prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
ids = model.generate(
    webml.tensor([prompt]), {settings.sample_tokens}, temperature=0, \
eos_token_id=tokenizer.eos_token_id
)
print(tokenizer.decode(ids[0, len(prompt) :], skip_special_tokens=True))"""


def _pretrained(settings: Settings) -> tuple[list[str], str]:
    """Return the names to import from `webml.models`, and the expression that loads the model."""
    options = f"dropout={settings.dropout!r}"
    if settings.weight_dtype != webml.float32:
        options += f", dtype=webml.{settings.weight_dtype.name}"
    if settings.quantize is not None:
        options += f", quantize={settings.quantize!r}"
    return ["load_model"], f"load_model({settings.init!r}, device, {options})"


def _from_scratch(settings: Settings) -> tuple[list[str], str]:
    """Return the names to import from `webml.models`, and the expression that builds the model."""
    config = settings.model_config(vocab_size=1)
    family, config_class = FAMILIES[config.model_type].__name__, type(config).__name__
    # Options that only a pretrained model sets are keyword-only.
    names = [field.name for field in dataclasses.fields(config) if not field.kw_only]
    fields = {name: repr(value) for name in names if (value := getattr(config, name)) is not None}
    fields["vocab_size"] = "tokenizer.vocab_size"
    arguments = " ".join(f"{name}={value}," for name, value in fields.items())
    lines = textwrap.indent(textwrap.fill(arguments, width=80), "    ")
    return [family, config_class], f"{family}({config_class}(\n{lines}\n), device=device)"


def _step_body(settings: Settings, kind: Kind) -> str:
    half = settings.precision == "float16"
    size = settings.micro_batch_size or settings.batch_size

    def backward(name: str, value: str) -> list[str]:
        if not half:
            return [f"{name} = {value}", f"{name}.backward()"]
        return [
            "with webml.autocast(device):",
            f"    {name} = {value}",
            f"scaler.scale({name}).backward()",
        ]

    lines = ["optimizer.zero_grad()"]
    if size >= settings.batch_size:
        lines += backward("loss", "model.loss(ids, targets)")
    else:
        weight = "len(x) / len(ids)" if kind == "text" else "data.weigh(y) / data.weigh(targets)"
        share = backward("share", f"model.loss(x, y) * ({weight})")
        lines += ["loss = 0", f"for x, y in zip(ids.split({size}), targets.split({size})):"]
        lines += [f"    {line}" for line in (*share, "loss = loss + share.detach()")]
    if half:
        lines.append("scaler.unscale_(optimizer)")
    if settings.clip_norm:
        lines.append(f"nn.utils.clip_grad_norm_(weights, {settings.clip_norm!r})")
    lines += ["scaler.step(optimizer)", "scaler.update()"] if half else ["optimizer.step()"]
    return "\n    ".join(lines)
