"""Every row of every rows_*.py here, against PyTorch. See op_table.py and op_samples.py."""

import ast
import importlib
import inspect
from pathlib import Path

import numpy as np
import op_table
import pytest
from lowering import TARGETS, posing_as
from op_samples import all_rows, quick_rows, samples_for_a_gpu, table_files

import webml

# Public names that have no value to compare, each with the test file that checks it instead.
ELSEWHERE = {
    name: test for file in table_files() for name, test in file.get("ELSEWHERE", {}).items()
}
each_row = pytest.mark.parametrize("row", all_rows(), ids=lambda row: row.name)


@each_row
def test_row_on_the_cpu(row):
    op_table.check(on_the_cpu, row, row.samples())


def on_the_cpu(function, *arguments):
    return function("cpu", *arguments)


def evaluate_as_hardware(device, inputs, samples):
    with posing_as(TARGETS["nvidia"]):
        return op_table.evaluate_webml(device, inputs, samples)


@pytest.mark.parametrize("row", quick_rows(), ids=lambda row: row.name)
def test_row_in_the_forms_of_hardware(run_gpu, row):
    chosen = samples_for_a_gpu()
    samples = [sample for sample in row.samples() if (row.name, *sample) in chosen]
    op_table.check(run_gpu, row, samples, evaluate_as_hardware)


@pytest.mark.slow
@each_row
def test_row_in_every_variant(run_gpu, row):
    op_table.check(run_gpu, row, row.samples())


@pytest.mark.slow
def test_every_row_within_the_default_limits(run_gpu, default_limits):
    for turn, row in enumerate(all_rows()):
        variant = ("plain", "strided", "half")[turn % 3]
        variant = variant if variant in row.variants else "plain"
        op_table.check(run_gpu, row, row.samples([variant, "empty"]))


def public_ops():
    """Return the functions, methods and layers of the public API, by their names in a snippet."""
    from webml.ops.methods import Methods

    modules = {"torch": "", "torch.linalg": ".linalg", "F": ".nn.functional", "nn": ".nn"}
    modules |= {"torch.special": ".special", "torch.masked": ".masked"}
    found = {f"Tensor.{name}": op for name, op in vars(Methods).items() if name[0] != "_"}
    for prefix, suffix in modules.items():
        module = importlib.import_module("webml" + suffix)
        for name in module.__all__:
            op = getattr(module, name)
            op = vars(op).get("op", op) if inspect.isfunction(op) else op
            is_layer = prefix == "nn" and inspect.isclass(op) and issubclass(op, module.Module)
            is_op = inspect.isfunction(op) and (suffix or op.__module__.startswith("webml.ops."))
            if is_layer or is_op:
                found[f"{prefix}.{name}"] = op
    return found


def names_in(snippet):
    for node in ast.walk(ast.parse(snippet)):
        if isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            is_module = owner.partition(".")[0] == "torch" or owner in ("F", "nn", "np")
            yield f"{owner if is_module else 'Tensor'}.{node.attr}"


def test_every_public_op_has_a_row():
    ops = public_ops()
    names = {name for row in all_rows() for snippet in row.snippets for name in names_in(snippet)}
    covered = {id(ops[name]) for name in names | ELSEWHERE.keys() if name in ops}
    assert [name for name, op in ops.items() if id(op) not in covered] == []


def test_ops_without_a_row_are_used_where_they_are_said_to_be():
    for name, test in ELSEWHERE.items():
        (path,) = Path(__file__).parents[1].rglob(test)
        assert f".{name.rpartition('.')[2]}" in path.read_text(), (name, test)


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (lambda x: x.exp() * 1.001, "result 0"),
        (lambda x: x.exp().double(), "float64"),
        (lambda x: x.exp().detach() + (x - x.detach()), "gradient of x"),
        (lambda x: (x.clone().exp(), x.detach().zero_())[0], "x afterwards"),
        (lambda x: x.as_strided(x.shape, (3, 1), 0).exp(), "strided"),
    ],
)
def test_the_table_notices_faults(monkeypatch, fault, complaint):
    monkeypatch.setattr(webml, "exp", fault)
    row = op_table.Row("faulty", "torch.exp(x)", x=op_table.given(np.arange(6).reshape(2, 3) / 4))
    with pytest.raises(AssertionError, match=complaint):
        op_table.check(on_the_cpu, row, row.samples())
