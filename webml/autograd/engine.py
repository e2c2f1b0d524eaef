"""The backward pass."""

from __future__ import annotations

import heapq
import sys
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from webml.autograd.aliasing import edge_of
from webml.autograd.grad_mode import enabled
from webml.autograd.graph import Edge, Gradients, Leaf, Needs, Node, presented
from webml.core import recording
from webml.core.layout import Layout, contiguous

if TYPE_CHECKING:
    from webml.tensor import Tensor

    Tensors = Tensor | Iterable[Tensor]
    Seeds = Tensor | Iterable[Tensor | None] | None

Slot = tuple[Node, int]

autocast_region: ContextVar[Any] = ContextVar("autocast_region", default=None)
"""The current `webml.autocast` region. Backward functions choose their own dtypes, outside it."""

observers: list[Callable[[Node, str, Callable[[], Gradients]], Gradients]] = []
"""Each is called with a node, its name, and the function that it must call to differentiate it."""


def _fitted(gradient: Tensor, layout: Layout, op: str) -> Tensor:
    """Undo an op's broadcasting and type promotion."""
    if gradient._layout.shape != layout.shape:
        if not gradient._stretches_from(layout.shape):
            shapes = f"{gradient._layout.shape} for an input of shape {layout.shape}"
            raise RuntimeError(f"the backward of {op} returned a gradient of shape {shapes}")
        gradient = gradient._sum_to(layout.shape, layout.dtype)
    return gradient.to(layout.dtype)


def accumulate(leaf: Leaf, gradient: Tensor) -> None:
    """Add to `.grad`. The caller gives up `gradient`, which is an alias that nothing else holds."""
    if recording.active is not None:
        recording.active.note_gradient(leaf)
    if leaf.grad is None:
        layout = gradient._layout
        # Only a whole storage that no other tensor sees can be taken over. The two references
        # to it are the alias's and the argument's.
        if (
            sys.getrefcount(gradient._storage) == 2
            and layout == contiguous(layout.dtype, layout.shape)
            and layout.size == gradient._storage.count
        ):
            leaf.grad = gradient
        else:
            leaf.grad = gradient._contiguous_copy()
    elif enabled.get():
        leaf.grad = leaf.grad + gradient
    else:
        leaf.grad.add_(gradient)


def _unpacked(node: Node) -> Sequence[Any]:
    if node.saved is None:
        raise RuntimeError(
            f"Trying to backward through the graph a second time: the tensors that {node.op} "
            "saved are already freed. Pass retain_graph=True to the first backward pass."
        )
    if not node.checks:
        return node.saved
    saved = list(node.saved)
    has_history = enabled.get() or hasattr(node.backward, "sees_history")
    for position, storage, version, layout, edge in node.checks:
        if node.unpack is not None:
            saved[position] = node.unpack(saved[position]).detach()
        elif storage is not None and storage.version != version:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                f"inplace operation: {node.op} saved a tensor of shape {layout.shape} at version "
                f"{version}, which is now at version {storage.version}. Write to a clone()."
            )
        if has_history:
            saved[position] = saved[position].detach()
            saved[position]._edge = (node, edge, layout) if isinstance(edge, int) else edge
    return saved


class _Pass:
    """One run over the graph, youngest node first."""

    def __init__(self, retain: bool, targets: set[Slot] | None, roots: list[Edge]) -> None:
        self.retain = retain
        self.targets = targets
        self.useful = set() if targets is None else _leading_to(targets, roots)
        self.found: dict[Slot, Tensor] = {}
        self.pending: dict[Node, list[Tensor | None]] = {}
        self.queue: list[tuple[int, Node]] = []
        self.arrived: list[tuple[Leaf, Tensor]] = []

    def wanted(self, edge: Edge | None) -> Edge | None:
        if edge is None or self.targets is None:
            return edge
        return edge if edge[0] in self.useful or edge[:2] in self.targets else None

    def send(self, edge: Edge, gradient: Tensor, op: str) -> None:
        node, output, layout = edge
        has = gradient._layout
        if has.shape != layout.shape or has.dtype is not layout.dtype:
            gradient = _fitted(gradient, layout, op)
        # A leaf that nobody watches takes each part at once, which frees it early.
        if isinstance(node, Leaf) and self.targets is None and not (node.hooks or node.accumulated):
            self.arrived.append((node, gradient._alias()))
            return
        sums = self.pending.get(node)
        if sums is None:
            sums = self.pending[node] = [None] * (node.outputs or 1)
            heapq.heappush(self.queue, (-node.sequence, node))
        earlier = sums[output]
        sums[output] = gradient if earlier is None else earlier + gradient

    def visit(self, node: Node) -> None:
        gradients = self.pending.pop(node)
        if node.hooks:
            _run_hooks(node, gradients)
        edges = node.edges
        if self.targets is not None:
            for output, gradient in enumerate(gradients):
                if gradient is not None and (node, output) in self.targets:
                    self.found[node, output] = gradient
            if node not in self.useful:
                return
            edges = [self.wanted(edge) for edge in edges]
        if node.backward is None:
            assert isinstance(node, Leaf) and gradients[0] is not None
            self.arrived.append((node, gradients[0]._alias()))
            return
        incoming = gradients[0] if node.outputs is None else gradients
        if observers:
            results = _observed(node, edges, incoming)
        else:
            results = node.backward(edges, incoming, *_unpacked(node))
        if node.checks and not self.retain:
            node.saved = None
            node.checks = ()
        for edge, result in zip(edges, results, strict=True):
            if edge is not None and result is not None:
                self.send(edge, result, node.op)

    def run(self) -> None:
        while True:
            # By now the locals of `visit` are gone, so a fresh gradient has a single owner.
            while self.arrived:
                _deliver(*self.arrived.pop())
            if not self.queue:
                return
            self.visit(heapq.heappop(self.queue)[1])


def _observed(node: Node, needs: Needs, incoming: Any) -> Gradients:
    def differentiate() -> Gradients:
        assert node.backward is not None
        return node.backward(needs, incoming, *_unpacked(node))

    some = incoming if node.outputs is None else next(x for x in incoming if x is not None)
    name = presented((node, 0, some._layout)).name()
    call: Callable[[], Gradients] = differentiate
    for observer in observers:
        call = partial(observer, node, name, call)
    return call()


def _deliver(leaf: Leaf, gradient: Tensor) -> None:
    if leaf.active:
        accumulate(leaf, gradient)
        for hook in list(leaf.accumulated.values()):
            hook()


def _run_hooks(node: Node, gradients: list[Tensor | None]) -> None:
    assert node.hooks is not None
    for output, hooks in list(node.hooks.items()):
        gradient = gradients[output]
        if gradient is None:
            continue
        # `retain_grad` has a negative key, and sees what the other hooks leave.
        for key in sorted(hooks, key=lambda key: key < 0):
            replacement = hooks[key](gradient) if key in hooks else None
            if replacement is None:
                continue
            if getattr(replacement, "shape", None) != gradient.shape:
                raise RuntimeError(f"a hook must return None or a tensor of {gradient.shape}")
            if replacement.dtype is not gradient.dtype or replacement.device != gradient.device:
                raise RuntimeError("a hook has changed the dtype or the device of a gradient")
            gradient = gradients[output] = replacement


def _leading_to(targets: set[Slot], roots: list[Edge]) -> set[Node]:
    """Return the nodes that have to run for the gradients of `targets`."""
    seen = {edge[0] for edge in roots}
    stack = list(seen)
    while stack:
        for edge in stack.pop().edges:
            if edge is not None and edge[0] not in seen:
                seen.add(edge[0])
                stack.append(edge[0])
    useful: set[Node] = set()
    for node in sorted(seen, key=lambda node: node.sequence):
        if any(edge and (edge[0] in useful or edge[:2] in targets) for edge in node.edges):
            useful.add(node)
    return useful


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if hasattr(tensors, "_operand") else list(tensors)


def _edges(tensors: list[Tensor], role: str) -> list[Edge]:
    if not tensors:
        raise RuntimeError(f"the {role} of a backward pass cannot be empty")
    edges = []
    for position, tensor in enumerate(tensors):
        edge = edge_of(tensor)
        if edge is None:
            raise RuntimeError(
                f"element {position} of {role} does not require grad and does not have a grad_fn"
            )
        edges.append(edge)
    return edges


def _seed(output: Tensor, seed: Tensor | None) -> Tensor:
    if seed is None:
        if output.numel() != 1:
            raise RuntimeError(
                "grad can be implicitly created only for scalar outputs, "
                f"not for shape {tuple(output.shape)}: pass a gradient, or sum() first"
            )
        if output.is_complex():
            raise RuntimeError("grad can be implicitly created only for real scalar outputs")
        return output.new_ones(output.shape)
    if seed.shape != output.shape:
        shapes = f"{tuple(seed.shape)} for an output of shape {tuple(output.shape)}"
        raise RuntimeError(f"Mismatch in shape: got a gradient of shape {shapes}")
    if seed.device != output.device:
        raise RuntimeError(f"got a gradient on {seed.device} for an output on {output.device}")
    return seed


def _run(
    tensors: Tensors, seeds: Seeds, retain: bool | None, create: bool, inputs: list[Edge] | None
) -> dict[Slot, Tensor]:
    outputs = _listed(tensors)
    given = [None] * len(outputs) if seeds is None else _listed(seeds)
    if len(given) != len(outputs):
        raise RuntimeError(f"got {len(given)} gradients for {len(outputs)} outputs")
    roots = _edges(outputs, "tensors")
    targets = None if inputs is None else {edge[:2] for edge in inputs}
    run = _Pass(create if retain is None else retain, targets, roots)
    mode, region = enabled.set(create), autocast_region.set(None)
    try:
        for root, output, seed in zip(roots, outputs, given, strict=True):
            run.send(root, _seed(output, seed), "the output")
            output._storage.backend.begin_backward()
        run.run()
    finally:
        enabled.reset(mode)
        autocast_region.reset(region)
    return run.found


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of every leaf, or only of `inputs`."""
    if inputs is None:
        _run(tensors, grad_tensors, retain_graph, create_graph, None)
        return
    chosen = _listed(inputs)
    edges = _edges(chosen, "inputs")
    for tensor in chosen:
        tensor.retain_grad()
    found = _run(tensors, grad_tensors, retain_graph, create_graph, edges)
    mode = enabled.set(create_graph)
    try:
        for (node, _), gradient in found.items():
            if isinstance(node, Leaf):
                _deliver(node, gradient._alias())
    finally:
        enabled.reset(mode)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    *,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """Return the gradients of `outputs` with respect to `inputs`, and leave `.grad` alone.

    An input that the outputs do not depend on is an error. With `allow_unused` its gradient is
    None, and with `materialize_grads` it is zero.
    """
    if not only_inputs:
        raise NotImplementedError("grad: only_inputs=False is not supported; use backward()")
    chosen = _listed(inputs)
    edges = _edges(chosen, "inputs")
    found = _run(outputs, grad_outputs, retain_graph, create_graph, edges)
    results = [found.get(edge[:2]) for edge in edges]
    for position, tensor in enumerate(chosen):
        if results[position] is None and materialize_grads:
            results[position] = tensor.new_zeros(tensor.shape, requires_grad=create_graph)
        elif results[position] is None and not allow_unused:
            raise RuntimeError(
                f"grad: input {position} appears to not have been used in the graph. "
                "Set allow_unused=True if this is intended."
            )
    return tuple(results)
