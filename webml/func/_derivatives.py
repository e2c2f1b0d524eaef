"""Functions that give the derivatives of functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import webml
from webml import Tensor
from webml._pytree import tree_flatten, tree_leaves, tree_map_only
from webml.autograd.aliasing import edge_of
from webml.autograd.functional import jacobian_blocks, pull_back, pushing_forward, unit
from webml.autograd.graph import Leaf

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]


def _tensors(op: str, role: str, tree: Any) -> tuple[list[Tensor], Any]:
    leaves, structure = tree_flatten(tree)
    if not leaves or not all(isinstance(each, Tensor) for each in leaves):
        raise RuntimeError(f"{op}: the {role} must be tensors, or containers of nothing else")
    return leaves, structure


def _reaches_a_leaf(tensors: Sequence[Tensor]) -> bool:
    """Tell whether the tensors depend on anything that still requires a gradient."""
    seen = {edge[0] for edge in map(edge_of, tensors) if edge}
    pending = list(seen)
    while pending:
        node = pending.pop()
        if isinstance(node, Leaf) and node.active:
            return True
        found = {edge[0] for edge in node.edges if edge} - seen
        seen |= found
        pending += found
    return False


class _Call:
    """One call of a function, recorded so that it can be differentiated by some arguments."""

    def __init__(
        self,
        op: str,
        func: Function,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        argnums: Argnums,
        has_aux: bool,
    ) -> None:
        numbers = argnums if isinstance(argnums, tuple) else (argnums,)
        places = [number % len(args) for number in numbers if -len(args) <= number < len(args)]
        if len(set(places)) != len(numbers) or not numbers:
            raise RuntimeError(f"{op}: argnums={argnums} does not pick among {len(args)} arguments")
        chosen = tuple(args[place] for place in places)
        is_single = not isinstance(argnums, tuple)
        given, self.input_tree = _tensors(op, "inputs", chosen[0] if is_single else chosen)
        is_recording = webml.is_grad_enabled()
        sources = [x if is_recording and x.requires_grad else x.detach() for x in given]
        fresh = [each.requires_grad_() for each in sources if not each.requires_grad]
        with webml.enable_grad():
            self.inputs = [each._alias().view_as(each) for each in sources]
            variables = self.input_tree.unflatten(self.inputs)
            arguments = list(args)
            for place, variable in zip(
                places, [variables] if is_single else variables, strict=True
            ):
                arguments[place] = variable
            returned = func(*arguments, **kwargs)
        if has_aux and not (isinstance(returned, tuple) and len(returned) == 2):
            raise RuntimeError(f"{op}: with has_aux, the function must return (output, aux)")
        self._value = returned[0] if has_aux else returned
        self._aux: list[Any] = [returned[1]] if has_aux else []
        self.outputs, self.output_tree = _tensors(op, "function's results", self._value)
        # From here on, only what an outer transform or the program asked for counts as a leaf.
        for each in fresh:
            each.requires_grad_(False)
        self.is_nested = is_recording and _reaches_a_leaf(self.outputs)

    def finished(self, tree: Any) -> Any:
        """Drop any history that only this call had a use for."""
        is_recording = webml.is_grad_enabled()
        return tree_map_only(
            Tensor, lambda x: x if is_recording and _reaches_a_leaf([x]) else x.detach(), tree
        )

    def value(self) -> Any:
        """Return the function's output."""
        return self.finished(self._value)

    def aux(self) -> list[Any]:
        """Return the function's other result, if it has one."""
        return [self.finished(each) for each in self._aux]

    def records_with(self, vectors: Sequence[Tensor]) -> bool:
        """Tell whether a product of the Jacobian with these must be differentiable."""
        return webml.is_grad_enabled() and (self.is_nested or _reaches_a_leaf(vectors))

    def jacobian(self, blocks: Sequence[Sequence[Tensor]]) -> Any:
        """Arrange the blocks of each output and input as the outputs, and within as the inputs."""
        tree = self.output_tree.unflatten(map(self.input_tree.unflatten, blocks))
        return (tree, *self.aux()) if self._aux else tree


def _matching(op: str, role: str, tree: Any, structure: Any, like: list[Tensor]) -> list[Tensor]:
    vectors = tree_leaves(tree)
    shapes = [getattr(each, "shape", None) for each in vectors]
    if tree_flatten(tree)[1] != structure or shapes != [each.shape for each in like]:
        raise RuntimeError(f"{op}: the {role} must have the structure and shapes of their values")
    return vectors


def _gradient(op: str, call: _Call) -> Any:
    if not call.output_tree.is_leaf() or call.outputs[0].ndim:
        raise RuntimeError(f"{op}: the function must return a tensor with no dimensions")
    ones = [call.outputs[0].new_ones(())]
    return call.input_tree.unflatten(pull_back(call.outputs, call.inputs, ones, call.is_nested))


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return the function that gives the gradient of `func` by the arguments `argnums`.

    With `has_aux`, here and below, `func` returns `(output, aux)`, and `aux` is passed on.
    """

    @functools.wraps(func, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        call = _Call("grad", func, args, kwargs, argnums, has_aux)
        return (_gradient("grad", call), *call.aux()) if has_aux else _gradient("grad", call)

    return gradient


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return the function that gives the gradient of `func`, and what `func` returns."""

    @functools.wraps(func, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        call = _Call("grad_and_value", func, args, kwargs, argnums, has_aux)
        value = (call.value(), *call.aux()) if has_aux else call.value()
        return _gradient("grad_and_value", call), value

    return both


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `func(*primals)`, and the function that gives `cotangents @ jacobian`."""
    call = _Call("vjp", func, primals, {}, tuple(range(len(primals))), has_aux)

    def product(
        cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None
    ) -> Any:
        weights = _matching("vjp", "cotangents", cotangents, call.output_tree, call.outputs)
        records = call.records_with(weights) if create_graph is None else create_graph
        return call.input_tree.unflatten(pull_back(call.outputs, call.inputs, weights, records))

    return call.value(), product, *call.aux()


def jvp(
    func: Function,
    primals: tuple[Any, ...],
    tangents: tuple[Any, ...],
    *,
    strict: bool = False,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """Return `func(*primals)` and `jacobian @ tangents`. This differentiates `func` twice."""
    if not (isinstance(primals, tuple) and isinstance(tangents, tuple)):
        raise RuntimeError("jvp: primals and tangents must be tuples")
    call = _Call("jvp", func, primals, {}, tuple(range(len(primals))), has_aux)
    vectors = _matching("jvp", "tangents", tangents, call.input_tree, call.inputs)
    push_forward = pushing_forward(call.outputs, call.inputs, call.records_with(vectors), strict)
    return call.value(), call.output_tree.unflatten(push_forward(vectors)), *call.aux()


def jacrev(
    func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """Return the function that gives the Jacobian, at a backward pass for each output element.

    Those run one at a time, so any `chunk_size` is met.
    """

    @functools.wraps(func, updated=())
    def jacobian(*args: Any) -> Any:
        call = _Call("jacrev", func, args, {}, argnums, has_aux)
        return call.jacobian(
            [jacobian_blocks(y, call.inputs, call.is_nested) for y in call.outputs]
        )

    return jacobian


def jacfwd(
    func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """Return the function that gives the Jacobian, at a backward pass for each input element.

    `func` is called once, so every column has the same random numbers.
    """
    if randomness not in ("error", "same"):
        raise NotImplementedError(f"jacfwd: randomness={randomness!r} is not supported")

    @functools.wraps(func, updated=())
    def jacobian(*args: Any) -> Any:
        call = _Call("jacfwd", func, args, {}, argnums, has_aux)
        blocks = [[y.new_zeros(*y.shape, x.numel()) for x in call.inputs] for y in call.outputs]
        for number, x in enumerate(call.inputs):
            push_forward = pushing_forward(call.outputs, [x], call.is_nested)
            for position in range(x.numel()):
                for row, column in zip(blocks, push_forward([unit(x, position)]), strict=True):
                    row[number][..., position] = column
            for row in blocks:
                row[number] = row[number].view(row[number].shape[:-1] + x.shape)
        return call.jacobian(blocks)

    return jacobian


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """Return the function that gives the second derivatives."""
    return jacrev(jacrev(func, argnums), argnums)
