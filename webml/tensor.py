"""The Tensor class: its data and its history. `webml.ops.methods` adds the ops."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, TypeVar, overload

from webml._device import CPU, META, WEBGPU, DeviceLike
from webml._device import device as Device
from webml.autograd import engine
from webml.autograd.aliasing import edge_of, opened
from webml.autograd.grad_mode import enabled
from webml.autograd.graph import Edge, Leaf, Node, RemovableHandle, presented
from webml.backends.cpu import backend as cpu
from webml.backends.meta import backend as meta
from webml.core import flavor, recording
from webml.core.dtype import DType
from webml.core.instructions import Operand
from webml.core.layout import Layout
from webml.core.sparsity import strided
from webml.core.storage import Storage

if TYPE_CHECKING:
    from webml.ops.methods import Methods
else:
    # The ops need this class first, so they attach themselves once they are defined.
    Methods = object


Subclass = TypeVar("Subclass", bound="Tensor")


class Size(tuple[int, ...]):
    """The shape of a tensor: a tuple of sizes."""

    __slots__ = ()

    def numel(self) -> int:
        """Return the number of elements."""
        return math.prod(self)

    def __repr__(self) -> str:
        return f"{flavor.package()}.Size({list(self)})"

    def __add__(self, other: Any) -> Size:
        return Size(tuple(self) + other)

    def __radd__(self, other: Any) -> Size:
        return Size(other + tuple(self)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, count: SupportsIndex) -> Size:
        return Size(tuple(self) * count)

    __rmul__ = __mul__

    @overload
    def __getitem__(self, key: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, key: slice) -> Size: ...
    def __getitem__(self, key: SupportsIndex | slice) -> int | Size:
        item = tuple.__getitem__(self, key)
        return Size(item) if isinstance(item, tuple) else item


def wrap_dim(dim: int, rank: int) -> int:
    """Return a dimension counted from the start. A 0-d tensor takes 0 and -1."""
    if 0 <= dim < rank:
        return dim
    rank = rank or 1
    if not -rank <= dim < rank:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], "
            f"but got {dim})"
        )
    return dim % rank


def _is_builtin(kind: type) -> bool:
    # The alias gives webml's classes the modules that they have in PyTorch.
    return kind.__module__.partition(".")[0] in ("webml", "torch") and issubclass(kind, Tensor)


def disabled_torch_function(func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """As a subclass's `__torch_function__`, this makes ops take it for a plain tensor."""
    from webml.autograd.dispatch import DisableTorchFunctionSubclass

    with DisableTorchFunctionSubclass():
        return func(*args, **(kwargs or {}))


class Tensor(Methods):
    """A strided view of numbers on a device, with the history that gives their gradient.

    Make one with `webml.tensor`, `webml.zeros` and the like. `Tensor(data)` converts to the default
    dtype, and `Tensor(2, 3)` is uninitialised.
    """

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_base",
        "_base_edge",
        "_edge",
        "_layout",
        "_leaf",
        "_operand",
        "_storage",
    )

    _storage: Storage
    _layout: Layout
    _operand: Operand
    _edge: Edge | None
    _leaf: Leaf | None
    _base: Tensor | None
    _base_edge: object

    is_sparse = False
    layout = strided

    # Makes NumPy leave `array * tensor` to the tensor.
    __array_priority__ = 1000

    def __new__(cls, *data: Any, device: DeviceLike = None, **others: Any) -> Self:
        self = _blank(cls)
        # PyTorch builds a tensor here, so a program's subclass need not call `__init__`.
        builder: Any = next(each for each in cls.__mro__ if _is_builtin(each))
        if cls.__init__ is not builder.__init__:
            options = others if device is None else {**others, "device": device}
            try:
                builder.__init__(self, *data, **options)
            except TypeError:
                if cls.__new__ is not builder.__new__:
                    raise
                # These are the arguments of the subclass's `__init__`, which passes on others.
        return self

    def __init__(self, *data: Any, device: DeviceLike = None) -> None:
        if data or not hasattr(self, "_storage"):
            source = self._from_legacy(data, None, device)
            self._become(source._as_view() if data and source is data[0] else source)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not _is_builtin(cls):
            from webml.autograd.dispatch import adopt

            adopt(cls)

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Iterable[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        """Call `func`, and give its results this class. A subclass may override it."""
        from webml.autograd.dispatch import propagate

        return propagate(cls, func, types, args, kwargs)

    def as_subclass(self, cls: type[Subclass]) -> Subclass:
        """Return a tensor of another class, with the same memory and the same history."""
        if not (isinstance(cls, type) and issubclass(cls, Tensor)):
            raise TypeError(f"as_subclass: expected a subclass of Tensor, not {cls!r}")
        result = _blank(cls)
        result._become(self._as_view())
        return result

    @staticmethod
    def _make_subclass(cls: type[Subclass], data: Tensor, require_grad: bool = False) -> Subclass:
        """Return a leaf of another class with the same memory. PyTorch's subclasses use this."""
        result = _blank(cls)
        result._share(data)
        result.requires_grad = require_grad
        return result

    def _become(self, other: Tensor) -> None:
        """Initialise this tensor to take the place of `other`, history and all."""
        self._share(other)
        self._edge, self._base, self._base_edge = other._edge, other._base, other._base_edge

    def _share(self, other: Tensor) -> None:
        """Initialise this tensor as an alias of `other`, without history."""
        self._storage = other._storage
        self._layout = other._layout
        self._operand = other._operand
        self._edge = self._leaf = self._base = self._base_edge = None

    def _alias(self) -> Tensor:
        """Return another object with the same data and the same history."""
        alias = wrap(self._storage, self._layout)
        if enabled.get():
            alias._edge = edge_of(self)
        return alias

    def __hash__(self) -> int:
        return id(self)

    @property
    def shape(self) -> Size:
        """The size of each dimension."""
        return Size(self._layout.shape)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._layout.dtype

    @property
    def device(self) -> Device:
        """Where the elements live."""
        backend = self._storage.backend
        return CPU if backend is cpu else META if backend is meta else WEBGPU

    @property
    def is_cpu(self) -> bool:
        """Whether the device is "cpu"."""
        return self._storage.backend is cpu

    @property
    def is_cuda(self) -> bool:
        """Whether the device is the GPU, under the name that PyTorch programs ask for."""
        return self._storage.backend not in (cpu, meta)

    @property
    def is_meta(self) -> bool:
        """Whether the device is "meta", on which tensors have no values."""
        return self._storage.backend is meta

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self._layout.shape)

    @property
    def itemsize(self) -> int:
        """The bytes of one element in NumPy or in a file."""
        return self._layout.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of all elements in NumPy or in a file."""
        return self.numel() * self.itemsize

    @property
    def _version(self) -> int:
        return self._storage.version

    @property
    def T(self) -> Tensor:
        """A view with the dimensions reversed."""
        return self.permute(*reversed(range(self.ndim)))

    @property
    def mT(self) -> Tensor:
        """A view with the last two dimensions swapped."""
        return self.transpose(-2, -1)

    @property
    def H(self) -> Tensor:
        """The conjugate transpose of a matrix."""
        if self.ndim not in (0, 2):
            raise RuntimeError(f"H: needs a matrix, not shape {self._layout.shape}; use mH")
        return self.mH

    @property
    def mH(self) -> Tensor:
        """The conjugate with the last two dimensions swapped."""
        return self.adjoint()

    @property
    def real(self) -> Tensor:
        """A view of the real parts."""
        return self._real()

    @real.setter
    def real(self, value: Tensor | float) -> None:
        self.real.copy_(value)

    @property
    def imag(self) -> Tensor:
        """A view of the imaginary parts of a complex tensor."""
        return self._imag()

    @imag.setter
    def imag(self, value: Tensor | float) -> None:
        self.imag.copy_(value)

    def dim(self) -> int:
        """Return the number of dimensions."""
        return len(self._layout.shape)

    ndimension = dim

    def numel(self) -> int:
        """Return the number of elements."""
        return math.prod(self._layout.shape)

    nelement = numel

    def element_size(self) -> int:
        """Return `itemsize`."""
        return self.itemsize

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Size | int:
        """Return the shape, or the size of one dimension."""
        shape = self._layout.shape
        return Size(shape) if dim is None else shape[wrap_dim(dim, len(shape))]

    @overload
    def stride(self, dim: None = None) -> tuple[int, ...]: ...
    @overload
    def stride(self, dim: int) -> int: ...
    def stride(self, dim: int | None = None) -> tuple[int, ...] | int:
        """Return the distance between neighbours, in elements, along each dimension or one."""
        strides = self._layout.strides
        return strides if dim is None else strides[wrap_dim(dim, len(strides))]

    def storage_offset(self) -> int:
        """Return the position of the first element in the storage."""
        return self._layout.offset

    def data_ptr(self) -> int:
        """Return the address of the first element. On the GPU it is only a number like one."""
        storage = self._storage
        start = 0 if self.is_meta else (storage.id + 1) << 48
        if self.is_cpu:
            start = cpu.buffers[storage.id].__array_interface__["data"][0]
        return start + self._layout.offset * self.itemsize

    def is_floating_point(self) -> bool:
        """Tell whether the elements are floating point numbers."""
        return self._layout.dtype.is_floating_point

    def is_complex(self) -> bool:
        """Tell whether the elements are complex numbers."""
        return self._layout.dtype.is_complex

    def __len__(self) -> int:
        if not self._layout.shape:
            raise TypeError("len() of a 0-d tensor")
        return self._layout.shape[0]

    def detach(self) -> Tensor:
        """Return a tensor with the same memory and no history."""
        return wrap(self._storage, self._layout)

    def detach_(self) -> Tensor:
        """Drop this tensor's history."""
        if self._leaf is not None:
            self._leaf.active = False
        self._edge = self._base = None
        return self

    @property
    def data(self) -> Tensor:
        """The same as `detach()`. Assigning to it swaps the memory and keeps the object."""
        if (versions := opened.get()) is not None:
            versions.setdefault(self._storage, self._storage.version)
        return wrap(self._storage, self._layout)

    @data.setter
    def data(self, other: Tensor) -> None:
        if not isinstance(other, Tensor):
            raise TypeError(f"data must be a tensor, not {type(other).__name__}")
        if other._storage is self._storage and other._layout == self._layout:
            return  # As after `tensor.data += step`.
        edge = edge_of(self)
        if edge is not None and not other._layout.dtype.is_continuous:
            raise RuntimeError("a tensor that requires gradients needs floating point data")
        self._storage, self._layout, self._operand = other._storage, other._layout, other._operand
        self._base = None
        if edge is not None and edge[0] is self._leaf:
            self._edge = (edge[0], 0, other._layout)

    def _own_leaf(self) -> Leaf:
        if self._leaf is None:
            self._leaf = Leaf(self)
        return self._leaf

    @property
    def requires_grad(self) -> bool:
        """Whether a backward pass computes this tensor's gradient."""
        return (self._edge if self._base is None else edge_of(self)) is not None

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        if not self.is_leaf:
            if not required:
                raise RuntimeError(
                    "you can only change requires_grad flags of leaf variables; use detach()"
                )
        elif not required:
            self._edge = None
            if self._leaf is not None:
                self._leaf.active = False
        elif not self._layout.dtype.is_continuous:
            raise RuntimeError(f"only floating point tensors can require gradients: {self.dtype}")
        elif self._edge is None:
            leaf = self._own_leaf()
            leaf.active = True
            self._edge = (leaf, 0, self._layout)
            self._base = None

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Set `requires_grad` and return this tensor."""
        self.requires_grad = requires_grad
        return self

    @property
    def grad_fn(self) -> Node | None:
        """The node of the op that made this tensor, or None for a leaf."""
        edge = edge_of(self)
        return None if edge is None or isinstance(edge[0], Leaf) else presented(edge)

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op made this tensor."""
        edge = edge_of(self)
        return edge is None or isinstance(edge[0], Leaf)

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients of all backward passes, for a leaf or after `retain_grad`."""
        if recording.active is not None:
            recording.active.note_gradient(self._own_leaf())
        return None if self._leaf is None else self._leaf.grad

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        if gradient is not None:
            if not isinstance(gradient, Tensor):
                raise TypeError(f"grad must be a tensor or None, not {type(gradient).__name__}")
            has = (gradient._layout.shape, gradient.dtype, gradient.device)
            wants = (self._layout.shape, self.dtype, self.device)
            if has != wants:
                raise RuntimeError(f"cannot assign a gradient {has} to a tensor {wants}")
        if recording.active is not None:
            recording.active.note_gradient(self._own_leaf())
        self._own_leaf().grad = gradient

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Sequence[Tensor] | Iterable[Tensor] | None = None,
    ) -> None:
        """Add this tensor's gradient to the `.grad` of every leaf, or only of `inputs`.

        `gradient` weighs the elements, and is needed unless there is just one.
        """
        engine.backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    def _required_edge(self, method: str) -> Edge:
        edge = edge_of(self)
        if edge is None:
            raise RuntimeError(f"{method}: the tensor doesn't require gradients")
        return edge

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Call `hook(gradient)` in each backward pass. A tensor that it returns replaces that."""
        node, output, _ = self._required_edge("register_hook")
        return RemovableHandle(node.hooks_of(output), hook)

    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], None]) -> RemovableHandle:
        """Call `hook(self)` once a backward pass has added to this leaf's `.grad`."""
        node = self._required_edge("register_post_accumulate_grad_hook")[0]
        if not isinstance(node, Leaf):
            raise RuntimeError(
                "post accumulate grad hooks cannot be registered on non-leaf tensors"
            )
        reference = node.tensor

        @functools.wraps(hook, updated=())
        def call() -> None:
            tensor = reference()
            if tensor is not None:
                hook(tensor)

        return RemovableHandle(node.accumulated, call)

    def retain_grad(self) -> None:
        """Fill `.grad` in backward passes although this tensor is no leaf."""
        node, output, _ = self._required_edge("retain_grad")
        if not isinstance(node, Leaf):
            leaf = self._own_leaf()
            hooks = node.hooks_of(output)
            hooks[leaf.sequence] = lambda gradient: engine.accumulate(leaf, gradient._alias())


_blank = object.__new__


def wrap(storage: Storage, layout: Layout) -> Tensor:
    """Return a tensor without history that sees `storage` through `layout`."""
    tensor = _blank(Tensor)
    tensor._storage = storage
    tensor._layout = layout
    tensor._operand = (storage.id, layout)
    tensor._edge = tensor._leaf = tensor._base = tensor._base_edge = None
    return tensor
