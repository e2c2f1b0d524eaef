"""A run written out as a short program."""

from __future__ import annotations

from collections.abc import Sequence

from webml.training.settings import Settings


def script(settings: Settings, text_names: Sequence[str] = ()) -> str:
    """Return a program on the public API that takes the same steps as a `Trainer` would.

    It reads the files `text_names` from its working folder, or else uses the default text.
    """
    models = ["GPT2", "stream_text"]
    if settings.init is not None:
        models.append("load_tokenizer")
        tokenizer = f"load_tokenizer({settings.init!r})"
        options = f"dropout={settings.dropout!r}"
        if settings.weight_dtype.name != "float32":
            options += f", dtype={settings.weight_dtype!r}"
        model = f"GPT2.from_pretrained({settings.init!r}, device, {options})"
    else:
        by_character = settings.tokenizer == "char"
        models += ["GPT2Config", "CharTokenizer" if by_character else "load_tokenizer"]
        tokenizer = "CharTokenizer(text)" if by_character else 'load_tokenizer("gpt2")'
        model = (
            f"GPT2(GPT2Config(\n    tokenizer.vocab_size, n_positions={settings.context}, "
            f"n_embd={settings.n_embd}, n_layer={settings.n_layer}, n_head={settings.n_head}, "
            f"dropout={settings.dropout!r},\n), device=device)"
        )
    extras = ""
    if settings.lora_rank:
        models.append("add_lora")
        extras += f"add_lora(model, rank={settings.lora_rank})\n"
    if settings.activation_checkpointing:
        extras += "model.activation_checkpointing = True\n"
    if settings.precision == "float16":
        extras += "scaler = webml.amp.GradScaler(device)\n"
    reader = "read_text" if text_names else "default_text"
    text = f"read_text({list(text_names)!r}).content" if text_names else "default_text()"
    return f"""\
import webml
from webml import nn, optim
from webml.models import {", ".join(sorted(models))}
from webml.training import Settings, TextData, default_device, {reader}

device = default_device()
text = {text}
tokenizer = {tokenizer}
data = TextData(tokenizer.encode(text), context={settings.context}, seed={settings.seed})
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
    {_step_body(settings)}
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
for piece in stream_text(model, tokenizer, {settings.sample_prompt!r}, \
{settings.sample_tokens}, temperature=0.8):
    print(piece, end="", flush=True)
"""


def _step_body(settings: Settings) -> str:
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
        share = backward("share", "model.loss(x, y) * (len(x) / len(ids))")
        lines += ["loss = 0", f"for x, y in zip(ids.split({size}), targets.split({size})):"]
        lines += [f"    {line}" for line in (*share, "loss = loss + share.detach()")]
    if half:
        lines.append("scaler.unscale_(optimizer)")
    if settings.clip_norm:
        lines.append(f"nn.utils.clip_grad_norm_(weights, {settings.clip_norm!r})")
    lines += ["scaler.step(optimizer)", "scaler.update()"] if half else ["optimizer.step()"]
    return "\n    ".join(lines)
