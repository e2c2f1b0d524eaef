"""The workloads by name, and the groups that select several."""

import fnmatch
import math
from collections.abc import Iterable
from dataclasses import replace

from benchmarks.vision import ResNet
from webml._benchmark.chat_model import Adapting, LlamaDecoding
from webml._benchmark.everyday import (
    CORE,
    OTHERS,
    Building,
    ChangingLength,
    Everyday,
    Item,
    Loading,
)
from webml._benchmark.inputs import BABY, GPT, GPT2, SMOLLM2, TINY, TOY, TOY_LLAMA
from webml._benchmark.workloads import Decoding, Matmul, Training, Tuned, Workload

Workloads = dict[str, Workload]

SCORECARD = ("main", "half", "everyday", "overheads", "tuning")


def _layers(model: GPT, tokens: int) -> Workloads:
    """Return the three products that a step computes for each linear layer."""
    width = model.width
    sizes = {
        "qkv": (width, 3 * width),
        "projection": (width, width),
        "expand": (width, 4 * width),
        "contract": (4 * width, width),
        "head": (width, model.vocabulary),
    }
    products: Workloads = {}
    for name, (ins, outs) in sizes.items():
        forward = Matmul(tokens, ins, outs, right_transposed=True, bias=name != "head")
        products[f"{name}-forward"] = forward
        products[f"{name}-input-gradient"] = Matmul(tokens, outs, ins)
        products[f"{name}-weight-gradient"] = Matmul(outs, tokens, ins, left_transposed=True)
    return products


def _everyday(smoke: bool) -> Workloads:
    steps: Workloads = {}
    for name in CORE | OTHERS:
        steps[name] = Everyday(name, smoke, captured=False)
        steps[f"{name}-captured"] = Everyday(name, smoke)
    return {**steps, "changing_length": ChangingLength(toy=smoke, captured=False)}


def _paced(workload: Workload, smoke: bool) -> Workload:
    if smoke or not isinstance(workload, Matmul):
        return replace(workload, brief=smoke)
    # Enough that the wait for a call's end counts for little, with results that fit in 2 GiB.
    fitting = (2 << 30) // (4 * workload.rows * workload.columns)
    return replace(workload, repeats=min(math.ceil(4e12 / workload.operations), fitting, 400))


def groups(*, smoke: bool = False) -> dict[str, Workloads]:
    """Return every workload, by group. With `smoke` they have the same names, and toy sizes."""
    matmul = Matmul(64, 64, 64) if smoke else Matmul(4096, 4096, 4096)
    tiny = Training(TOY, 2) if smoke else Training(TINY, 12)
    baby = Training(TOY, 3) if smoke else Training(BABY, 64)
    gpt2 = Training(TOY if smoke else GPT2, 4)
    model = gpt2.model
    contexts = {
        context: replace(model, context=context * model.context // GPT2.context)
        for context in (256, 512, 2048, 4096)
    }
    lora = Adapting(TOY_LLAMA, 2, 16) if smoke else Adapting(SMOLLM2, 4, 512)
    table: dict[str, Workloads] = {
        "main": {
            "matmul": matmul,
            "tiny-eager": replace(tiny, captured=False),
            "tiny": tiny,
            "baby": baby,
            "gpt2": gpt2,
            "decode": Decoding(model, 8 if smoke else 128),
        },
        "layers": _layers(model, gpt2.batch * model.context),
        "half": {
            "matmul-half": replace(matmul, half=True),
            "baby-half": replace(baby, half=True),
            "gpt2-half": replace(gpt2, half=True),
        },
        "everyday": _everyday(smoke),
        "overheads": {
            "item": Item(),
            "build": Building(smoke),
            "loader": Loading(600 if smoke else 60000),
        },
        "tuning": {"gpt2-tuned": Tuned(model, gpt2.batch)},
        "chat": {
            "smollm2-decode": LlamaDecoding(lora.model, 8 if smoke else 128),
            "smollm2-lora": lora,
            "smollm2-lora-int8": replace(lora, frugal=True),
        },
        "vision": {"resnet": ResNet(4, 33) if smoke else ResNet(64, 224)},
        "scaling": {
            **{f"gpt2-batch-{batch}": replace(gpt2, batch=batch) for batch in (1, 2, 8, 16)},
            **{f"gpt2-context-{n}": replace(gpt2, model=sizes) for n, sizes in contexts.items()},
        },
    }
    return {
        group: {name: _paced(workload, smoke) for name, workload in members.items()}
        for group, members in table.items()
    }


def select(patterns: Iterable[str], *, smoke: bool = False) -> Workloads:
    """Return the workloads that names, groups, shell patterns, "scorecard" or "all" stand for."""
    table = groups(smoke=smoke)
    everything = {name: each for members in table.values() for name, each in members.items()}
    table["scorecard"] = {name: each for group in SCORECARD for name, each in table[group].items()}
    table["all"] = everything
    chosen: Workloads = {}
    for pattern in patterns:
        names = list(table[pattern]) if pattern in table else fnmatch.filter(everything, pattern)
        if not names:
            raise ValueError(f"no workload or group is called {pattern!r}")
        chosen.update({name: everything[name] for name in names})
    return chosen
