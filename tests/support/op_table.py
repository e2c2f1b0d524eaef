"""The op table's rows, and how one is run and compared with PyTorch.

A row holds snippets of PyTorch code and the inputs that they use. Each snippet runs under PyTorch
and under webml, on fresh inputs. The value of its last line is compared, and so are the inputs
afterwards and the gradients of a randomly weighted sum of the results.

A snippet sees its inputs, `torch`, `F`, `nn`, `np`, `inf`, `nan` and `device`. Factories such as
`torch.zeros` make tensors on the device under test. `layer(module)` gives a module fixed
parameters, moves it to that device, and adds its gradients and buffers to what is compared.
"""

import ast
import dataclasses
import functools
import importlib
import math
import traceback
import warnings
import zlib

import numpy as np

VARIANTS = ("plain", "strided", "broadcast", "empty", "half", "second order")
FACTORIES = {
    *("tensor", "as_tensor", "zeros", "ones", "full", "empty", "arange", "linspace", "logspace"),
    *("eye", "rand", "randn", "randint", "randperm"),
    *(f"{name}_window" for name in ("hann", "hamming", "blackman", "bartlett", "kaiser")),
}


@dataclasses.dataclass(frozen=True)
class Input:
    """`values`, or what RandomState's `method` draws. Floats require grad, unless `constant`."""

    shape: tuple = ()
    method: str = "normal"
    bounds: tuple = (0.0, 1.0)
    dtype: str = "float32"
    constant: bool = False
    values: object = None

    def make(self, name):
        if self.values is not None:
            return np.array(self.values, self.dtype)
        state = np.random.RandomState(zlib.crc32(name.encode()))
        draw = functools.partial(getattr(state, self.method), *self.bounds, self.shape)
        return np.asarray(draw() + 1j * draw() if "complex" in self.dtype else draw()).astype(
            self.dtype
        )


def normal(*shape, mean=0.0, std=1.0, **options):
    return Input(shape, "normal", (mean, std), **options)


def uniform(low, high, *shape, **options):
    return Input(shape, "uniform", (low, high), **options)


def integers(low, high, *shape, dtype="int64"):
    return Input(shape, "randint", (low, high), dtype)


def bools(*shape):
    return Input(shape, "randint", (0, 2), "bool")


def given(values, dtype="float32", **options):
    return Input(dtype=dtype, values=values, **options)


class Row:
    """`Row(name, *snippets, x=normal(5, 7), ...)`.

    - `errors`: snippets that must raise what PyTorch raises, or pairs (snippet, name of the error).
    - `variants`: the forms in which the inputs are tried. "strided" transposes and offsets them,
      "broadcast" repeats their first row, "empty" leaves no row, "half" makes floats float16, and
      "second order" differentiates the gradients. A form that PyTorch refuses is passed over.
    - `tolerance`: relative to each element, plus the same relative to the tensor's typical size.
    """

    def __init__(self, name, *snippets, errors=(), variants=VARIANTS[:5], tolerance=2e-5, **inputs):
        assert all(isinstance(each, Input) for each in inputs.values()), inputs
        assert set(variants) <= set(VARIANTS) and "plain" in variants, variants
        self.name = name
        self.snippets = snippets
        self.errors = [each if isinstance(each, tuple) else (each, None) for each in errors]
        self.variants = variants
        self.tolerance = tolerance
        self.inputs = inputs

    def samples(self, variants=VARIANTS):
        """Return each snippet in each of these variants that the row has."""
        return [(x, each) for x in self.snippets for each in self.variants if each in variants]

    def has_given_values(self, snippet):
        """Tell whether a snippet uses an input whose values were picked, not drawn."""
        used = self.inputs.keys() & parse(snippet)[2]
        return any(self.inputs[name].values is not None for name in used)


@functools.cache
def parse(snippet):
    """Return the code of the statements, that of the last line, and the names that they use."""
    tree = ast.parse(snippet)
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    last = ast.Expression(tree.body.pop().value)
    return compile(tree, "<row>", "exec"), compile(last, "<row>", "eval"), names


class OnDevice:
    """A library whose factories use one device."""

    def __init__(self, library, device):
        self._library = library
        self._device = device

    def __getattr__(self, name):
        value = getattr(self._library, name)
        return functools.partial(value, device=self._device) if name in FACTORIES else value


def weights(shape, seed, is_complex=False):
    if is_complex:
        return np.asarray(weights(shape, seed) + 1j * weights(shape, seed + 1000), np.complex64)
    return np.asarray(np.random.RandomState(seed).uniform(-1, 1, shape), np.float32)


def leaves(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (tuple, list)):
        return [leaf for each in value for leaf in leaves(each)]
    return [value]


class Sample:
    """One snippet in one variant, under one library."""

    def __init__(self, library, device, variant):
        self.library = library
        self.device = device
        self.variant = variant
        self.watched = {}

    def place(self, name, spec):
        values = spec.make(name)
        if self.variant == "half" and values.dtype == np.float32:
            values = values.astype(np.float16)
        if self.variant == "strided":
            # One element ahead, with a gap after each row of the transpose.
            values = (
                np.pad(values.T, (1, 0), mode="edge") if values.ndim else np.stack([values] * 2)
            )
            values = np.ascontiguousarray(values)
        tensor = self.library.tensor(values, device=self.device)
        self.watched[name] = tensor.requires_grad_(values.dtype.kind in "fc" and not spec.constant)
        rank = spec.make(name).ndim
        if self.variant == "strided":
            inner = tensor[(slice(1, None),) * rank or 1]
            return inner.permute(tuple(reversed(range(rank))))
        if self.variant == "broadcast" and rank:
            return tensor[:1].expand(tensor.shape)
        return tensor[:0] if self.variant == "empty" and rank else tensor

    def layer(self, module):
        prefix = f"layer {len(self.watched)} "
        with self.library.no_grad():
            for name, parameter in module.named_parameters():
                shape = tuple(parameter.shape)
                values = weights(shape, zlib.crc32(name.encode())) / math.sqrt(math.prod(shape[1:]))
                parameter.copy_(self.library.tensor(values))
        module.to(self.device)
        if self.variant == "half":
            module.half()
        for name, tensor in (*module.named_parameters(), *module.named_buffers()):
            self.watched[prefix + name] = tensor
        return module

    def gradients(self, results, seed, **options):
        tensor_type = self.library.Tensor
        numbered = enumerate(results, seed)
        outputs = {n: x for n, x in numbered if isinstance(x, tensor_type) and x.requires_grad}
        variables = {name: x for name, x in self.watched.items() if x.requires_grad}
        found = [None] * len(variables)
        if outputs and variables:
            seeds = [
                x.resolve_conj()
                .resolve_neg()
                .new_tensor(weights(tuple(x.shape), n, x.is_complex()))
                for n, x in outputs.items()
            ]
            grad = self.library.autograd.grad
            found = grad(
                [*outputs.values()], [*variables.values()], seeds, allow_unused=True, **options
            )
        return dict(zip(variables, found, strict=True))

    def run(self, snippet, inputs):
        """Return everything that is compared, by name."""
        statements, last, names = parse(snippet)
        scope = {name: self.place(name, spec) for name, spec in inputs.items() if name in names}
        scope.update(torch=OnDevice(self.library, self.device), device=self.device)
        scope.update(np=np, inf=math.inf, nan=math.nan, layer=self.layer)
        for name, module in (("nn", "nn"), ("F", "nn.functional")):
            if name in names:
                scope[name] = importlib.import_module(f"{self.library.__name__}.{module}")
        exec(statements, scope)
        results = leaves(eval(last, scope))
        found = {f"result {position}": value for position, value in enumerate(results)}
        if self.variant == "second order":
            first = self.gradients(results, 0, create_graph=True)
            found.update(self.filled("gradient", first))
            found.update(self.filled("second gradient", self.gradients(first.values(), 100)))
        else:
            found.update(self.filled("gradient", self.gradients(results, 0)))
        found.update({f"{name} afterwards": tensor for name, tensor in self.watched.items()})
        return self.fetched(found)

    def filled(self, label, gradients):
        for name, gradient in gradients.items():
            like = self.watched[name]
            zeros = np.zeros(tuple(like.shape), str(like.dtype).rpartition(".")[2])
            yield f"{label} of {name}", zeros if gradient is None else gradient.detach()

    def fetched(self, found):
        tensors = {name: x for name, x in found.items() if isinstance(x, self.library.Tensor)}
        flags = {f"{n} requires_grad": x.requires_grad for n, x in tensors.items() if "result" in n}
        if self.library.__name__ == "torch":
            arrays = {name: x.numpy(force=True).copy() for name, x in tensors.items()}
        else:
            reads = {name: x.read() for name, x in tensors.items()}
            arrays = {name: read.result() for name, read in reads.items()}
        plain = {
            name: str(x).rpartition(".")[2] if isinstance(x, self.library.dtype) else x
            for name, x in found.items()
        }
        return plain | arrays | flags


@dataclasses.dataclass
class Raised:
    kinds: list
    text: str


def evaluate(library, device, inputs, samples):
    """Return, for each (snippet, variant), its values by name or what it raised."""
    outcomes = []
    for snippet, variant in samples:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore" if library.__name__ == "torch" else "error")
                warnings.simplefilter("ignore", UserWarning)
                outcomes.append(Sample(library, device, variant).run(snippet, inputs))
        except Exception as error:
            kinds = [kind.__name__ for kind in type(error).__mro__]
            outcomes.append(Raised(kinds, "".join(traceback.format_exception(error, limit=-3))))
    return outcomes


def evaluate_webml(device, inputs, samples):
    import webml

    return evaluate(webml, device, inputs, samples)


def difference(actual, expected, tolerance):
    """Say how two values differ, or return None."""
    if isinstance(expected, float) and isinstance(actual, float):
        actual, expected = np.array(actual), np.array(expected)
    if not (isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)):
        same = type(actual) is type(expected) and actual == expected
        return None if same else f"{actual!r} instead of {expected!r}"
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"{actual.dtype}{actual.shape} instead of {expected.dtype}{expected.shape}"
    wrong = actual != expected
    if expected.dtype.kind in "fc":
        wide = np.result_type(expected.dtype, np.float64)
        actual, expected = actual.astype(wide), expected.astype(wide)
        sizes = np.abs(expected[np.isfinite(expected)])
        # The upper quartile, so that a few huge elements cannot excuse all the others.
        typical = max(np.quantile(sizes, 0.75) if sizes.size else 0, 0.1)
        wrong = ~np.isclose(actual, expected, tolerance, tolerance * typical, equal_nan=True)
    if not wrong.any():
        return None
    first = tuple(int(each) for each in np.argwhere(wrong)[0])
    return (
        f"{wrong.sum()} of {wrong.size} differ; at {first}, {actual[first]} for {expected[first]}"
    )


def mismatches(actual, expected, tolerance):
    if isinstance(actual, Raised):
        return [actual.text]
    if actual.keys() != expected.keys():
        return [f"gave {sorted(actual)} instead of {sorted(expected)}"]
    found = {name: difference(actual[name], expected[name], tolerance) for name in expected}
    return [f"{name}: {text}" for name, text in found.items() if text]


def references(row, samples):
    """Return PyTorch's outcome for each of the samples, (snippet, variant), that it accepts."""
    import torch

    outcomes = dict(zip(samples, evaluate(torch, "cpu", row.inputs, samples), strict=True))
    for (snippet, variant), outcome in outcomes.items():
        is_refused = variant == "plain" and isinstance(outcome, Raised)
        assert not is_refused, f"PyTorch refuses {snippet}: {outcome.text}"
    return {sample: each for sample, each in outcomes.items() if not isinstance(each, Raised)}


def check(run, row, samples, evaluate_there=evaluate_webml):
    """Compare some of a row's samples, and its errors, with PyTorch in one call to a backend."""
    import torch

    accepted = references(row, samples)
    samples = list(accepted)
    failing = [(snippet, "plain") for snippet, _ in row.errors]
    outcomes = run(evaluate_there, row.inputs, samples + failing)
    report = []
    for (snippet, variant), actual, expected in zip(
        samples, outcomes, accepted.values(), strict=False
    ):
        tolerance = max(row.tolerance, 1e-2) if variant == "half" else row.tolerance
        report += [f"{snippet} [{variant}] {x}" for x in mismatches(actual, expected, tolerance)]
    for (snippet, kind), actual in zip(row.errors, outcomes[len(samples) :], strict=True):
        if kind is None:
            (expected,) = evaluate(torch, "cpu", row.inputs, [(snippet, "plain")])
            assert isinstance(expected, Raised), f"PyTorch accepts {snippet}"
            kind = expected.kinds[0]
        if not (isinstance(actual, Raised) and kind in actual.kinds):
            found = actual.text if isinstance(actual, Raised) else "nothing"
            report.append(f"{snippet} should raise {kind}, but raised {found}")
    assert not report, "\n" + "\n".join(report)
