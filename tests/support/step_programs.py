"""Small training steps that depend on Python state in many ways, and changes to that state.

A part has set-up code, lines of the step that work on `y`, and changes that may happen between
calls. In all of them `$` stands for a suffix of the part's own, and `v` is a new number.
"""

import random
import textwrap
import warnings
from typing import NamedTuple

import numpy as np

import webml


class Part(NamedTuple):
    setup: str
    lines: str
    changes: tuple = ()


def scaled(setup, expression, *changes):
    return Part(setup, f"y = y * {expression}", changes)


# Each of these is replayed, until it changes.
READS = {
    "global": scaled("g$ = 1.0", "g$", "g$ = v"),
    "nested attribute": scaled(
        "o$ = Box(cfg=Box(t=1.0))", "o$.cfg.t", "o$.cfg.t = v", "o$.cfg = Box(t=v)"
    ),
    "module": scaled("m$ = types.ModuleType('config'); m$.beta = 1.0", "m$.beta", "m$.beta = v"),
    "imported inside": Part(
        "i$ = sys.modules['config$'] = types.ModuleType('config$'); i$.beta = 1.0",
        "from config$ import beta\ny = y * beta",
        ("i$.beta = v",),
    ),
    "property": scaled(
        "class P$:\n    _b = 1.0\n    b = property(lambda self: self._b)\np$ = P$()",
        "p$.b",
        "p$._b = v",
        "P$._b = v",
    ),
    "slots": scaled(
        "@dataclasses.dataclass(slots=True)\nclass S$:\n    b: float\ns$ = S$(1.0)",
        "s$.b",
        "s$.b = v",
    ),
    "inherited": scaled(
        "class A$:\n    b = 1.0\nclass B$(A$):\n    pass\nb$ = B$()",
        "b$.b",
        *("A$.b = v", "B$.b = v", "b$.b = v"),
    ),
    "super": scaled(
        "class A$:\n    def f(self):\n        return self.b\n"
        "class B$(A$):\n    def f(self):\n        return super().f()\nb$ = B$(); b$.b = 1.0",
        "b$.f()",
        *("b$.b = v", "A$.f = lambda self, v=v: v", "b$.f = lambda v=v: v"),
    ),
    "operator": scaled(
        "def make$(held):\n    return type('I', (), {'__getitem__': lambda _, i: held[i]})()\n"
        "h$ = [1.0]; i$ = make$(h$)",
        "i$[0]",
        "h$[0] = v",
    ),
    "attribute dictionary": scaled(
        "class D$(dict):\n    __getattr__ = dict.__getitem__\nd$ = D$(b=1.0)", "d$.b", "d$['b'] = v"
    ),
    "computed name": scaled("o$ = Box(b1=1.0)", "getattr([o$][0], f'b{len(x) // 4}')", "o$.b1 = v"),
    "missing attribute": scaled("o$ = Box()", "getattr(o$, 'b', 1.0)", "o$.b = v", "o$ = Box()"),
    "vars": scaled("o$ = Box(b=1.0)", "max(vars(o$).values())", "o$.b = v", "o$.c = v"),
    "copy": scaled("o$ = Box(b=1.0)", "copy.copy(o$).b", "o$.b = v"),
    "ordered": scaled(
        "d$ = collections.OrderedDict(a=1.0, b=0.5)",
        "next(iter(d$.values()))",
        *("d$['a'] = v", "d$.move_to_end(next(iter(d$)))"),
    ),
    "last item": scaled("l$ = [1.0] * 70", "l$[-1]", "l$.append(v)", "l$[-1] = v"),
    "objects in a list": scaled(
        "l$ = [Box(b=1.0), Box(b=1.0)]", "max(each.b for each in l$)", "l$[1].b = v"
    ),
    "deque": scaled("q$ = collections.deque([1.0], 1)", "q$[0]", "q$.append(v)"),
    "set": scaled("s$ = set()", "(0.5 if 'a' in s$ else 1.0)", "s$ ^= {'a'}"),
    "array": scaled("a$ = np.ones(3)", "float(a$[1])", "a$[1] = v"),
    "cpu tensor": scaled(
        "a$ = np.ones((), 'f4'); t$ = webml.from_numpy(a$)", "t$", "a$[...] = v", "t$.fill_(v)"
    ),
    "gpu tensor": scaled(
        "o$ = Box(t=ones())", "o$.t", "o$.t.fill_(v)", "o$.t = ones(v)", "o$.t.data = ones(v)"
    ),
    "tensor's attribute": scaled("t$ = ones()", "getattr(t$, 'b', 1.0)", "t$.b = v"),
    "closure": scaled(
        "def make$(b):\n    def put(v):\n        nonlocal b\n        b = v\n"
        "    return (lambda: b), put\nget$, put$ = make$(1.0)",
        "get$()",
        "put$(v)",
    ),
    "default": scaled("def f$(b=1.0):\n    return b", "f$()", "f$.__defaults__ = (v,)"),
    "partial": scaled("l$ = [1.0]; f$ = functools.partial(max, l$)", "f$()", "l$[0] = v"),
    "decorated": scaled(
        "o$ = Box(b=1.0); f$ = (lambda o: webml.no_grad()(lambda: o.b))(o$)", "f$()", "o$.b = v"
    ),
    "cached": scaled("f$ = functools.cache(lambda: Box(b=1.0))", "f$().b", "f$().b = v"),
    "recently cached": scaled(
        "f$ = functools.lru_cache(2)(lambda: Box(b=1.0))", "f$().b", "f$().b = v"
    ),
    "cleared cache": scaled(
        "l$ = [1.0]; f$ = functools.cache(lambda: l$[0])\n"
        "g$ = functools.lru_cache(2)(lambda: [f$()])",
        "f$() * g$()[0]",
        *("l$[0] = v; f$.cache_clear(); f$()", "g$.cache_clear()", "g$()[0] = v"),
    ),
    "class": scaled(
        "class A$:\n    b = c = 1.0\nclass B$:\n    b = 0.5\no$ = A$()",
        "o$.b * vars(A$)['c']",
        *("o$.__class__ = B$", "A$.c = v"),
    ),
    "exchanged attribute": scaled(
        "o$ = Box(a=1)", "getattr(o$, 'b', 1.0)", "vars(o$).pop('a', None); o$.b = v"
    ),
    "by name": scaled("o$ = Box(b=1.0)", "o$.__getattribute__('b')", "o$.b = v"),
    "thread's own": scaled("o$ = threading.local(); o$.b = 1.0", "o$.b", "o$.b = v"),
    "numpy object": scaled("p$ = np.poly1d([1.0])", "float(p$(1))", "p$[0] = v"),
    "pattern": Part(
        "o$ = Box(b=1.0)", "match o$:\n    case Box(b=b):\n        y = y * b", ("o$.b = v",)
    ),
    "exit stack": Part("import contextlib", "with contextlib.ExitStack():\n    y = y * 1.0"),
    "one line": Part(
        "o$ = Box(c=None); a$ = Box(b=1.0)",
        "o$.c = a$; y = y * o$.c.b; o$.c = None",
        ("a$.b = v",),
    ),
    "parameter groups": Part(
        "p$, q$ = ones().requires_grad_(), ones().requires_grad_()\n"
        "optimizer.add_param_group({'params': [p$, q$], 'lr': 0.01})\n"
        "a$, b$ = (group['params'] for group in optimizer.param_groups[-2:])",
        "y = y * p$ * q$",
        ("a$.append(b$.pop(0))",),
    ),
    "context": scaled("c$ = contextvars.ContextVar('c', default=1.0)", "c$.get()", "c$.set(v)"),
    "weak": scaled("o$ = Box(b=1.0); w$ = weakref.proxy(o$)", "w$.b", "o$.b = v"),
    "environment": scaled(
        "os.environ['B$'] = '1'", "float(os.environ['B$'])", "os.environ['B$'] = str(v)"
    ),
    "setting": scaled("", "(10 * optimizer.param_groups[0]['lr'])", "set_rate(v / 10)"),
    "method": Part(
        "class M$(nn.Module):\n    beta = 1.0\n    def loss(self, x):\n"
        "        return x * self.beta * (1.0 if self.training else 0.5)\nm$ = M$()",
        "y = m$.loss(y)",
        ("m$.beta = v", "m$.eval()", "m$.train()"),
    ),
    "dropout": Part(
        "d$ = nn.Dropout(0.5)", "y = d$(y)", ("d$.eval()", "d$.train()", "d$.p = v / 2")
    ),
    "children": Part(
        "m$ = nn.Sequential(Scale(1.0))",
        "y = m$(y)",
        ("m$[0] = Scale(v)", "m$[0].factor = v", "m$[0].forward = lambda x, v=v: x * v"),
    ),
    "module hook": Part(
        "m$ = Scale(1.0); o$ = Box(b=1.0); h$ = m$.register_forward_pre_hook(lambda *_: None)",
        "y = m$(y)",
        (
            "h$.remove(); h$ = m$.register_forward_hook(lambda m, x, y: y * o$.b)",
            *("h$.remove()", "o$.b = v"),
        ),
    ),
    "tensor hook": Part(
        "l$ = [1.0]; h$ = weight.register_hook(lambda _: None)",
        "",
        (
            "h$.remove(); h$ = weight.register_hook((lambda l: lambda g: g * l[0])(l$))",
            *("h$.remove()", "l$[0] = v"),
        ),
    ),
    "function": Part(
        "class F$(webml.autograd.Function):\n    b = 1.0\n"
        "    forward = staticmethod(lambda ctx, x: x * 1.0)\n"
        "    backward = staticmethod(lambda ctx, g: g * F$.b)",
        "y = F$.apply(y)",
        ("F$.b = v",),
    ),
    "frozen": Part(
        "p$ = ones(); optimizer.add_param_group({'params': [p$]})",
        "y = y * p$",
        ("p$.requires_grad_(True)", "p$.requires_grad_(False)"),
    ),
    "learning rate": Part("", "", ("set_rate(v / 10)",)),
    "gradient": Part("", "", ("kept.append(weight.grad)", "optimizer.zero_grad()")),
    "in place": Part("t$ = ones(0.0)", "y = y + t$.mul_(0.5).add_(x)", ("t$.zero_()",)),
    "same value": Part("o$ = Box()", "o$.b = 1.0\ny = y * o$.b", ("o$.b = v",)),
}
# A replay would leave these out, so a step with one of them runs eagerly.
EFFECTS = {
    "counter": Part("n$ = 0", "global n$\nn$ += 1\ny = y * (0.5 if n$ % 7 == 0 else 1.0)"),
    "attribute counter": Part("o$ = Box(n=0)", "o$.n += 1\ny = y * (0.5 if o$.n > 9 else 1.0)"),
    "late counter": Part(
        "o$ = Box(ready=False, n=0)",
        "if o$.ready:\n    o$.n += 1\no$.ready = True\ny = y * (0.5 if o$.n > 9 else 1.0)",
    ),
    "iterator": scaled("c$ = itertools.count()", "(0.5 if next(c$) > 9 else 1.0)"),
    "generator": scaled("g$ = (1.0 + i // 9 for i in range(999))", "next(g$)"),
    "random": scaled("", "(-1.0 if random.random() < 0.2 else 1.0)"),
    "imported random": scaled("", "(-1.0 if __import__('random').random() < 0.2 else 1.0)"),
    "numpy random": scaled("", "(-1.0 if np.random.rand() < 0.2 else 1.0)"),
    "numpy generator": scaled(
        "r$ = np.random.default_rng(0)", "(-1.0 if r$.random() < 0.2 else 1.0)"
    ),
    "cpu random": scaled("", "(-1.0 if webml.rand(1) < 0.2 else 1.0)"),
    "cpu counter": scaled("t$ = webml.zeros(())", "(0.5 if t$.add_(1) > 9 else 1.0)"),
    "array counter": Part("a$ = np.zeros(1)", "a$[0] += 1\ny = y * (0.5 if a$[0] > 9 else 1.0)"),
    "log": Part("", "notes.append(len(notes))"),
    "kept": Part("", "kept.append(y.detach())"),
    "stored": Part("o$ = Box(t=ones())", "o$.t = y.detach()", ("kept.append(o$.t)",)),
    "stored argument": Part("o$ = Box(t=ones())", "o$.t = x", ("kept.append(o$.t)",)),
    "rebound": Part("o$ = Box(t=ones())", "o$.t = o$.t * 0.5\ny = y + o$.t"),
    "read": scaled("", "(0.5 if x[0] > 0.8 else 1.0)"),
    "schedule": Part("s$ = webml.optim.lr_scheduler.StepLR(optimizer, 9, 0.5)", "s$.step()"),
    "warm-up": Part("o$ = Box(n=0)", "o$.n = min(o$.n + 1, 9)\nset_rate(o$.n / 100)"),
    "seed": Part("", "webml.manual_seed(1)\ny = y * webml.rand_like(y)"),
    "argument": Part("", "y = y + x.mul_(0.5)", ("kept.append(last)",)),
}
PARTS = READS | EFFECTS

PRELUDE = """
import collections, contextvars, copy, dataclasses, functools, itertools, os, random, sys, types
import threading, weakref
import numpy as np
import webml
from webml import nn

class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)

class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor

def ones(value=1.0):
    return webml.tensor([value] * 4, device=device)

def set_rate(rate):
    optimizer.param_groups[0]["lr"] = rate

random.seed(0); np.random.seed(0); webml.manual_seed(0)
weight = ones().requires_grad_()
optimizer = webml.optim.SGD([weight], lr=0.1)
kept, notes = [], []
last = ones()
"""
# Where a part's lines may stand. Each of these defines `part$(x, y)`.
FRAMES = (
    "def part$(x, y):\n{body}\n    return y",
    "class Layer$(nn.Module):\n  def forward(self, x, y):\n{body}\n    return y\npart$ = Layer$()",
    "class Owner$:\n  def call(self, x, y):\n{body}\n    return y\npart$ = Owner$().call",
)
STEP = """
def step(x):
    optimizer.zero_grad()
    y = (x + 0.0) * weight
    for part in parts:
        y = part(x, y)
    y.backward(x)
    optimizer.step()
    return y.detach()
"""


def write(names, chance, calls):
    """Return the source of a step made of the named parts, and the changes before each call."""
    source, changes = [PRELUDE], []
    for number, name in enumerate(names):
        setup, lines, own = PARTS[name]
        frame = chance.choice(FRAMES).replace("{body}", textwrap.indent(lines, "    "))
        source.append(f"{setup}\n{frame}".replace("$", f"_{number}"))
        changes += [change.replace("$", f"_{number}") for change in own]
    source += [f"parts = [{', '.join(f'part_{number}' for number in range(len(names)))}]", STEP]
    schedule = [""] * calls
    for change in chance.sample(changes, min(len(changes), 5)):
        schedule[chance.randrange(1, calls)] += f"v = {chance.uniform(0.3, 1.3)}\n{change}\n"
    return "\n".join(source), schedule


class Outcome(NamedTuple):
    values: list
    notes: list
    replays: int
    warnings: list


def perform(device, source, schedule, is_captured):
    scope = {"__name__": "program", "device": device}
    exec(compile(source, "program.py", "exec"), scope)
    step = webml.capture(scope["step"]) if is_captured else scope["step"]
    results, replays = [], 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for number, change in enumerate(schedule):
            exec(change, scope)
            x = scope["last"] = scope["ones"](0.5 + number % 5 / 10)
            results.append(step(x))
            replays += is_captured and step.why_not_replayed() is None
    tensors = [*results, scope["weight"], *(each for each in scope["kept"] if each is not None)]
    reads = [tensor.read() for tensor in tensors]
    messages = [str(each.message) for each in caught if each.category is webml.CaptureWarning]
    return Outcome([read.result() for read in reads], scope["notes"], replays, messages)


def compare(device, source, schedule):
    """Assert that a step gives the same eagerly and captured, and return the captured outcome."""
    eager, captured = (perform(device, source, schedule, each) for each in (False, True))
    story = source.removeprefix(PRELUDE) + str(dict(enumerate(schedule)))
    np.testing.assert_allclose(captured.values, eager.values, 1e-5, 1e-6, err_msg=story)
    assert captured.notes == eager.notes, story
    assert len(captured.warnings) <= 1, story
    return captured


def compare_random(device, seed):
    """Compare a step of one to four parts, of which every third has an effect."""
    chance = random.Random(seed)
    names = chance.sample(list(READS), chance.randint(1, 3))
    if seed % 3 == 0:
        names.insert(chance.randint(0, len(names)), chance.choice(list(EFFECTS)))
    return compare(device, *write(names, chance, calls=24))
