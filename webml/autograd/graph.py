"""The nodes of the backward graph. References point only from results to their inputs."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from webml.core import flavor
from webml.core.layout import Layout
from webml.core.storage import Storage

if TYPE_CHECKING:
    from webml.tensor import Tensor

__all__ = ["Node", "save_on_cpu", "saved_tensors_hooks"]

Edge = tuple["Node", int, Layout]
"""Where a tensor's gradient goes: a node, which of its outputs, and the shape and dtype."""

Needs = Sequence[object]
"""For each input of an op, a true value if its gradient is wanted."""

Gradients = Sequence["Tensor | None"]
Backward = Callable[..., Gradients]
"""Called as `backward(needs, gradient, *saved)`. Several outputs give a list of gradients."""

Hooks = dict[int, Callable[..., Any]]

Check = tuple[int, Storage | None, int, Layout, "Edge | int | None"]
"""Of a saved tensor: its place in `Node.saved`, its storage and version unless it is packed,
its layout, and its edge. An output of the node itself has its number instead, to avoid a cycle."""

Shown = tuple[str, Sequence["Edge | None"]]
"""The name and the inputs that a program sees of a node."""

on_new_node: Callable[[Node], None] | None = None

_sequence = itertools.count(1)
_orphans: list[object] = []
_unlinking = False


class Node:
    """How the gradients of one op's outputs become those of its inputs."""

    __slots__ = (
        "__weakref__",
        "backward",
        "checks",
        "edges",
        "hooks",
        "op",
        "outputs",
        "saved",
        "sequence",
        "shown",
        "unpack",
    )

    def __init__(self, op: str, edges: Sequence[Edge | None], backward: Backward | None) -> None:
        self.op = op
        self.edges = edges
        self.backward = backward
        # A node is younger than its inputs' nodes, so this orders the backward pass.
        self.sequence = next(_sequence)
        self.outputs: int | None = None  # A count, if the op returned a tuple.
        self.saved: Sequence[Any] | None = ()  # None once they are released.
        self.checks: Sequence[Check] = ()
        self.unpack: Callable[[Any], Tensor] | None = None
        self.hooks: dict[int, Hooks] | None = None
        self.shown: Shown | None = None
        if on_new_node is not None:
            on_new_node(self)

    def name(self) -> str:
        """Return PyTorch's name for the node, such as "MulBackward0"."""
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        """For each input, the node that takes its gradient and which output of that node it is."""
        edges = self.edges if self.shown is None else self.shown[1]
        return tuple((presented(edge), edge[1]) if edge else (None, 0) for edge in edges)

    def hooks_of(self, output: int) -> Hooks:
        """Return the functions that see, and may replace, an output's gradient."""
        if self.hooks is None:
            self.hooks = {}
        return self.hooks.setdefault(output, {})

    def __repr__(self) -> str:
        return f"<{type(self).__name__} object at {id(self):#x}>"

    def __del__(self) -> None:
        # Freeing a long chain by recursion overflows the stack of a browser, which is fatal.
        # So the outermost finalizer frees all the others, one at a time.
        global _unlinking
        try:
            _orphans.append(
                (self.edges, self.checks, self.saved, self.backward, self.hooks, self.shown)
            )
        except AttributeError:  # Ctrl-C came before the node was whole.
            return
        self.edges = self.checks = ()
        self.saved = self.backward = self.hooks = self.shown = None
        if not _unlinking:
            try:
                _unlinking = True
                while _orphans:
                    _orphans.pop()
            finally:
                _unlinking = False


class Leaf(Node):
    """Holds a tensor's `.grad`, so that the graph needs no reference to the tensor."""

    __slots__ = ("accumulated", "active", "grad", "tensor")

    def __init__(self, tensor: Tensor) -> None:
        super().__init__("accumulate", (), None)
        self.sequence = -self.sequence
        self.grad: Tensor | None = None
        self.active = False
        self.tensor = weakref.ref(tensor)
        self.accumulated: Hooks = {}

    @property
    def variable(self) -> Tensor | None:
        """The tensor whose gradient this collects, or None once nothing else refers to that."""
        return self.tensor()

    def name(self) -> str:
        return "torch::autograd::AccumulateGrad" if flavor.is_pytorch else "AccumulateGrad"


def _stand_in(name: str, edges: Sequence[Edge | None]) -> Edge | None:
    """Return a node that PyTorch would have, and whose work a fused op does here."""
    present = next((edge for edge in edges if edge), None)
    if present is None:
        return None
    node = Node(name, (), None)
    node.shown = (name, edges)
    return node, 0, present[2]


@functools.lru_cache(maxsize=1024)
def _class_named(name: str, base: type[Node]) -> type[Node]:
    return type(name, (base,), {"__slots__": (), "__module__": "builtins"})


def presented(edge: Edge) -> Node:
    """Return the node of an edge, which now has a class of PyTorch's name."""
    node = edge[0]
    if node.shown is None:
        from webml.autograd.names import shown

        node.shown = shown(node.op, node.edges, len(edge[2].shape), _stand_in)
    name, _, rest = node.shown[0].partition(" ")
    if rest:
        node.shown = (name, [_stand_in(rest, node.shown[1])])
    node.__class__ = _class_named(name, Leaf if isinstance(node, Leaf) else Node)
    return node


class RemovableHandle:
    """Returned by `register_hook`. `remove()` ends the hook, as does leaving a `with` block."""

    def __init__(self, hooks: Hooks, hook: Callable[..., Any]) -> None:
        self.id = next(_sequence)
        self._hooks = hooks
        hooks[self.id] = hook

    def remove(self) -> None:
        """End the hook."""
        self._hooks.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


Packing = tuple[Callable[["Tensor"], Any], Callable[[Any], "Tensor"]]
packing: ContextVar[Packing | None] = ContextVar("packing", default=None)


@contextmanager
def saved_tensors_hooks(
    pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
) -> Iterator[None]:
    """Keep `pack_hook(tensor)` in place of each tensor that ops save for their gradients.

    The backward pass gets the tensor back from `unpack_hook`.
    """
    token = packing.set((pack_hook, unpack_hook))
    try:
        yield
    finally:
        packing.reset(token)


def save_on_cpu(
    pin_memory: bool = False, device_type: str = "cuda"
) -> AbstractContextManager[None]:
    """Keep the tensors that ops save for their gradients on the CPU. Each such move is a read.

    Both arguments are about pinned memory, which no transfer needs.
    """
    return saved_tensors_hooks(
        lambda tensor: (tensor.cpu(), tensor.device), lambda packed: packed[0].to(packed[1])
    )
