"""Ops that change which memory a tensor sees, or how much of it there is."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from typing import Any

from webml.autograd.grad_mode import enabled
from webml.backends.cpu import backend as cpu
from webml.core.layout import Layout, contiguous
from webml.core.storage import Storage
from webml.ops.base import shape_of
from webml.ops.maps import copy_into
from webml.ops.rare.storages import UntypedStorage, whole
from webml.ops.views import in_place_view, view
from webml.tensor import Tensor, wrap


def _see(tensor: Tensor, storage: Storage, layout: Layout) -> None:
    tensor._storage, tensor._layout, tensor._operand = storage, layout, (storage.id, layout)


def _grow(tensor: Tensor, size: int) -> None:
    """Enlarge a tensor's memory to `size` bytes, for all that share it."""
    old = tensor._storage
    count = -(-size // old.dtype.itemsize)
    if old.backend is cpu:
        try:
            cpu.buffers[old.id].resize(count)
        except ValueError:
            raise RuntimeError("cannot enlarge a tensor that shares a NumPy array") from None
        old.count = count
        return
    # Queued work names the old buffer, so its tensors move to a new one. Searching for them here
    # spares every view the cost of being listed.
    new = Storage(old.backend, old.dtype, count)
    new.version = old.version
    values = whole(tensor)
    copy_into(wrap(new, values._layout), values)
    for each in gc.get_referrers(old) if old.count else [tensor]:
        if isinstance(each, Tensor):
            _see(each, new, each._layout)


def _change_layout(op: str, tensor: Tensor, layout: Layout) -> Tensor:
    if tensor.requires_grad:
        raise RuntimeError(f"{op}: cannot resize a tensor that requires grad")
    if 0 not in layout.shape and layout.end > tensor._storage.capacity(layout.dtype):
        _grow(tensor, layout.end * layout.dtype.itemsize)
    _see(tensor, tensor._storage, layout)
    return tensor


def resize_(self: Tensor, *size: Any) -> Tensor:
    """See the memory as a contiguous tensor of any shape. Added elements are uninitialised."""
    layout = contiguous(self.dtype, shape_of("resize_", size))
    if layout.shape == self.shape:
        return self
    if self.is_contiguous() and layout.end == self.numel():
        return in_place_view(view)(self, layout.shape)
    return _change_layout("resize_", self, layout._replace(offset=self.storage_offset()))


def resize_as_(input: Tensor, the_template: Tensor) -> Tensor:
    """Return `input.resize_(the_template.shape)`."""
    return resize_(input, the_template.shape)


def set_(
    input: Tensor,
    source: Tensor | UntypedStorage | None = None,
    storage_offset: int = 0,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
) -> Tensor:
    """Share the memory of `source`, in its own layout or in the given one. None empties `input`."""
    if isinstance(source, UntypedStorage):
        source = source._whole.view(input.dtype)
    elif source is None:
        source = input.new_empty(0)
    if (source.dtype, source.device) != (input.dtype, input.device):
        raise RuntimeError(f"set_: the source must be of {input.dtype} on {input.device}")
    if input.requires_grad and (enabled.get() or not input.is_leaf):
        raise RuntimeError("set_: a tensor that requires grad must be a leaf, under no_grad")
    if size is not None:
        stride = stride or contiguous(source.dtype, tuple(size)).strides
        source = source.detach().as_strided(size, stride, source.storage_offset() + storage_offset)
    elif storage_offset or stride:
        raise TypeError("set_: an offset or strides need a size")
    input.data = source
    return input


def is_set_to(input: Tensor, tensor: Tensor) -> bool:
    """Tell whether two tensors see the same memory in the same way."""
    return input._storage is tensor._storage and input._layout == tensor._layout
