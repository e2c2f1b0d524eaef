"""Describes the API as lines of text, and tells which released lines today's API breaks.

At a release, write its snapshots, which are never edited afterwards:

    python tests/api/surface.py tests/api/released/COMMIT

A line of python.txt is `KIND NAME DETAIL`, and one of commands.txt is `COMMAND FLAG {DETAILS}`.
"""

import argparse
import ast
import functools
import importlib
import inspect
import json
import sys
from collections import ChainMap, defaultdict
from pathlib import Path

import webml
from webml.cli import main, reference

# The docs name these beside the modules of the reference.
OTHER_MODULES = ("webml.nn.utils.rnn", "webml.serialization")
# What Python's own machinery puts on a class. Every other name with two underscores is API.
MACHINERY = {
    *("__annotations__", "__dict__", "__doc__", "__module__", "__slots__", "__weakref__"),
    *("__abstractmethods__", "__orig_bases__", "__parameters__", "__match_args__"),
    *("__dataclass_fields__", "__dataclass_params__", "__firstlineno__", "__static_attributes__"),
    *("__annotate_func__", "__annotations_cache__", "__init__", "__new__", "__post_init__"),
    *("__init_subclass__", "__del__", "__getattr__", "__setattr__", "__delattr__"),
    *("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"),
}
Parameter = inspect.Parameter
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Default(str):
    """A default value as source text, where `...` stands for one that has none."""

    __repr__ = str.__str__

    @classmethod
    def of(cls, value):
        try:
            return cls(ast.unparse(ast.parse(repr(value), mode="eval")))
        except SyntaxError:
            return cls("...")


def signature_of(function):
    """Return a signature without annotations, or None for what has no signature."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return inspect.Signature(
        each.replace(
            annotation=each.empty,
            default=each.empty if each.default is each.empty else Default.of(each.default),
        )
        for each in parameters
    )


@functools.cache
def parse_signature(text):
    """The inverse of `str(signature)`."""
    function = ast.parse(f"lambda {text[1:-1]}: 0", mode="eval")
    arguments = function.body.args
    for defaults in (arguments.defaults, arguments.kw_defaults):
        defaults[:] = [each and ast.Constant(ast.unparse(each)) for each in defaults]
    return inspect.signature(eval(compile(ast.fix_missing_locations(function), "", "eval")))


def narrowings(old, new):
    """Yield each way in which a call that fits `old` fails, or means something else, on `new`."""
    kinds = {each.kind for each in new.parameters.values()}
    places = [each for each in new.parameters.values() if each.kind in POSITIONAL]
    filled = set()
    for place, before in enumerate(old.parameters.values()):
        if before.kind in VARIADIC:
            if before.kind not in kinds:
                yield f"no longer takes {before}"
            elif before.kind is Parameter.VAR_POSITIONAL and len(places) > place:
                yield f"now takes {places[place].name} before {before}"
            continue
        after = new.parameters.get(before.name)
        if before.kind in POSITIONAL:
            after = places[place] if place < len(places) else None
        if after is None or after.kind in VARIADIC:
            yield f"no longer takes {before.name} where it did"
            continue
        filled.add(after.name)
        is_named = after.name == before.name and after.kind is not Parameter.POSITIONAL_ONLY
        if before.kind is not Parameter.POSITIONAL_ONLY and not is_named:
            yield f"no longer takes {before.name} by name"
        if before.default is not before.empty and after.default != before.default:
            yield f"no longer has the default {before.name}={before.default}"
    for each in new.parameters.values():
        if each.name not in filled and each.default is each.empty and each.kind not in VARIADIC:
            yield f"now requires {each.name}"


def examples():
    """Return an instance of each class whose attributes the docs name, by the class's name."""
    from webml.models import GPT2, CharTokenizer, GPT2Config, LoRALinear, stream_text
    from webml.training import Run, Settings, Text, TextData, Trainer

    config = GPT2Config(vocab_size=3, n_positions=2, n_embd=2, n_layer=1, n_head=1)
    model, tokenizer = GPT2(config), CharTokenizer("ab")
    data = TextData([0, 1] * 50, context=2)
    layer = webml.nn.Linear(1, 1)
    return {
        "webml.models.GPT2": model,
        "webml.models.GPT2Config": config,
        "webml.models.CharTokenizer": tokenizer,
        "webml.models.TextStream": stream_text(model, tokenizer, "a"),
        "webml.training.Run": Run("out"),
        "webml.training.Text": Text("ab"),
        "webml.training.TextData": data,
        "webml.training.Trainer": Trainer(model, tokenizer, data, Settings(context=2)),
        "webml.models.LoRALinear": LoRALinear(layer, 1, 1),
        "webml.nn.Linear": layer,
        "webml.optim.AdamW": webml.optim.AdamW(layer.parameters()),
    }


def resolve(name):
    """Return what a dotted name stands for, through modules and then attributes."""
    return functools.reduce(getattr, name.split(".")[1:], webml)


def kind_of(value):
    if inspect.isclass(value):
        return "class"
    if inspect.iscoroutinefunction(value):
        return "async"
    return "def" if inspect.isroutine(value) and callable(value) else "name"


def line_of(name, value):
    kind = kind_of(value)
    signature = None if kind == "name" else signature_of(value)
    return f"{kind} {name} {signature or ''}".rstrip()


def is_api(name):
    return not name.startswith("_") or (name.endswith("__") and name not in MACHINERY)


def class_lines(name, kind, exports):
    """Yield a class's bases, and the members that it does not owe to an exported base."""
    bases = [each for each in kind.__mro__[1:-1] if each in exports or "webml" not in repr(each)]
    for base in bases:
        if not any(other is not base and issubclass(other, base) for other in bases):
            yield f"base {name} {exports.get(base) or f'{base.__module__}.{base.__name__}'}"
    internal = reference.internal_members(kind)
    for member in (each for each in dir(kind) if is_api(each) and each not in internal):
        owner = next((each for each in kind.__mro__ if member in vars(each)), object)
        if not any(issubclass(base, owner) for base in (*bases, object)):
            yield line_of(f"{name}.{member}", getattr(kind, member))


def python_lines():
    exports = {}
    for module in map(importlib.import_module, dict.fromkeys((*reference.MODULES, *OTHER_MODULES))):
        exports |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    classes = {value: name for name, value in reversed(exports.items()) if inspect.isclass(value)}
    for name, value in exports.items():
        yield line_of(name, value)
        if inspect.isclass(value) and classes[value] == name:
            yield from class_lines(name, value, classes)
    for name, example in examples().items():
        children = getattr(example, "named_children", dict)()
        weights = getattr(example, "state_dict", dict)()
        weights = [key for key, value in weights.items() if isinstance(value, webml.Tensor)]
        attributes = {*vars(example), *dict(children)}
        yield from (f"attribute {name} {each}" for each in sorted(attributes) if each[0] != "_")
        yield from (f"weight {name} {each}" for each in weights)


def with_inherited(lines):
    """Return the lines, and those that each class owes to its bases, since it may override them."""
    members, bases = defaultdict(dict), defaultdict(list)
    for line in lines:
        kind, name, detail = fields_of(line)
        owner, _, member = name.rpartition(".")
        if kind == "base":
            bases[name].append(detail)
        elif kind not in ("attribute", "weight"):
            members[owner][member] = (kind, detail)

    def all_members(name):
        return ChainMap(members[name], *map(all_members, bases.get(name, ())))

    return lines + [
        f"{kind} {name}.{member} {detail}".rstrip()
        for name in bases
        for member, (kind, detail) in all_members(name).items()
        if member not in members[name]
    ]


def fields_of(line):
    return (*line.split(" ", 2), "")[:3]


def broken_python(line, instances):
    """Return why today's API no longer does what a released line says."""
    kind, name, detail = fields_of(line)
    try:
        value = resolve(name)
    except AttributeError:
        return ["is gone"]
    path, _, last = name.rpartition(".")
    if inspect.ismodule(owner := resolve(path)) and last not in owner.__all__:
        return ["is not exported"]
    if kind == "attribute":
        return [] if hasattr(instances[name], detail) else [f"has no {detail}"]
    if kind == "weight":
        return [] if detail in instances[name].state_dict() else [f"stores no {detail}"]
    if kind == "base":
        module, _, base = detail.rpartition(".")
        is_derived = issubclass(value, getattr(importlib.import_module(module), base))
        return [] if is_derived else [f"is no {detail}"]
    if kind != "name" and not callable(value):
        return ["cannot be called"]
    # A function may become any other thing that can be called.
    if kind != kind_of(value) and (kind, kind_of(value)) != ("def", "name"):
        return [f"is no {kind}"]
    return list(narrowings(parse_signature(detail), signature_of(value))) if detail else []


def flags(parser=None, command="webml"):
    """Return the details of each flag and positional argument, by (command, flag)."""
    parser = parser or main._make_parser(main._COMMANDS)
    found = {}
    places = iter(range(1, 99))
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                found |= flags(subparser, f"{command} {name}")
            continue
        details = {
            "values": action.nargs,
            "type": getattr(action.type, "__name__", "str"),
            "choices": action.choices and sorted(action.choices),
            "default": None if action.default is None else str(action.default),
            "required": action.required,
        }
        for flag in action.option_strings or [f"#{next(places)}"]:
            found[command, flag] = details
    return found


def command_lines():
    return [f"{command} {flag} {json.dumps(each)}" for (command, flag), each in flags().items()]


def broken_commands(lines, current):
    """Yield each way in which a released command line no longer means what it did."""
    released = {}
    for line in lines:
        words, brace, details = line.partition(" {")
        released[tuple(words.rsplit(" ", 1))] = json.loads(brace + details)
    for key, before in released.items():
        label, after = " ".join(key), current.get(key)
        if after is None:
            yield f"{label} is gone"
            continue
        widened = {None: ("?", "+", "*"), "?": ("*",), "+": ("*",)}.get(before["values"], ())
        if after["values"] not in (before["values"], *widened):
            yield f"{label} takes another number of values"
        if after["choices"] and not set(before["choices"] or [None]) <= set(after["choices"]):
            yield f"{label} takes fewer choices"
        if after["required"] > before["required"]:
            yield f"{label} is now required"
        changed = [each for each in ("type", "default") if after[each] != before[each]]
        yield from (f"{label} has another {each}" for each in changed)
    commands = {command for command, _ in released}
    for key, details in current.items():
        if details["required"] and key[0] in commands and key not in released:
            yield f"{' '.join(key)} is new and required"


def alias_lines():
    """Yield the names that only the alias has."""
    from webml._alias import catalog

    for path in catalog.walk():
        _, *tables = catalog.by_class(path)
        yield from (f"{path}.{name}" for table in tables for name in table if name[0] != "_")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    writers = {"python": python_lines, "commands": command_lines, "alias": alias_lines}
    for stem, lines in writers.items():
        (folder / f"{stem}.txt").write_text("".join(f"{line}\n" for line in lines()))
