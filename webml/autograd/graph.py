"""The nodes of the backward graph. References point only from results to their inputs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from webml.core.layout import Layout
from webml.core.storage import Storage

if TYPE_CHECKING:
    from webml.tensor import Tensor

__all__ = ["Node", "saved_tensors_hooks"]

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

    def name(self) -> str:
        """Return a name such as "MulBackward"."""
        words = (word[:1].upper() + word[1:] for word in self.op.split("_"))
        return "".join(words) + "Backward"

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        """For each input, the node that takes its gradient and which output of that node it is."""
        return tuple(edge[:2] if edge else (None, 0) for edge in self.edges)

    def hooks_of(self, output: int) -> Hooks:
        """Return the functions that see, and may replace, an output's gradient."""
        if self.hooks is None:
            self.hooks = {}
        return self.hooks.setdefault(output, {})

    def __repr__(self) -> str:
        return f"<{self.name()}>"

    def __del__(self) -> None:
        # Freeing a long chain by recursion overflows the stack of a browser, which is fatal.
        # So the outermost finalizer frees all the others, one at a time.
        global _unlinking
        try:
            _orphans.append((self.edges, self.checks, self.saved, self.backward, self.hooks))
        except AttributeError:  # Ctrl-C came before the node was whole.
            return
        self.edges = self.checks = ()
        self.saved = self.backward = self.hooks = None
        if not _unlinking:
            try:
                _unlinking = True
                while _orphans:
                    _orphans.pop()
            finally:
                _unlinking = False


class Leaf(Node):
    """Holds a tensor's `.grad`, so that the graph needs no reference to the tensor."""

    __slots__ = ("accumulated", "active", "grad")

    def __init__(self) -> None:
        super().__init__("accumulate", (), None)
        self.sequence = -self.sequence
        self.grad: Tensor | None = None
        self.active = False
        self.accumulated: Hooks = {}

    def name(self) -> str:
        return "AccumulateGrad"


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
