"""Layers that learn the size of their input from the first call."""

from __future__ import annotations

from typing import Any

from webml import Tensor
from webml.nn._uninitialized import UninitializedBuffer, UninitializedParameter, is_lazy
from webml.nn.functional._convolution import Sizes
from webml.nn.modules._volumes import Conv3d, ConvTranspose3d, InstanceNorm3d
from webml.nn.modules.batchnorm import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    InstanceNorm1d,
    InstanceNorm2d,
    _InstanceNorm,
)
from webml.nn.modules.conv import (
    Conv1d,
    Conv2d,
    ConvTranspose1d,
    ConvTranspose2d,
)
from webml.nn.modules.linear import Linear
from webml.nn.modules.module import Module


def _initialize(module: Any, args: Any, kwargs: Any) -> None:
    module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(f"{type(module).__name__} has left a tensor uninitialized")
    module._initialize_hook.remove()
    module._load_hook.remove()
    del module._initialize_hook, module._load_hook
    tables = module._hook_tables
    if not any(tables[name] for name in tables if name.endswith("hooks")):
        tables.clear()  # Later calls take the quick way.
    if module.cls_to_become is not None:
        module.__class__ = module.cls_to_become


def _take_loaded(module: Any, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    for name, tensor in module._stored_tensors():
        value = state_dict.get(prefix + name)
        if is_lazy(tensor) and isinstance(value, Tensor):
            tensor.materialize(value.shape)
            # At once, since a load that is refused later would leave it with arbitrary values.
            tensor.detach().copy_(value.detach())


class LazyModuleMixin:
    """Lets a module make its tensors at its first call. List it before `Module` among the bases.

    The module starts with `UninitializedParameter`s, and its `initialize_parameters` gets the
    call's arguments and materializes them. Afterwards its class is `cls_to_become`, if that is set.
    """

    cls_to_become: type[Any] | None = None

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._initialize_hook = self.register_forward_pre_hook(_initialize, with_kwargs=True)
        self._load_hook = self.register_load_state_dict_pre_hook(_take_loaded)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Define this to give the uninitialized tensors their shapes and values."""
        raise NotImplementedError(f"{type(self).__name__} has no initialize_parameters method")

    def has_uninitialized_params(self: Any) -> bool:
        """Tell whether a parameter or a buffer of this module itself still has no shape."""
        return any(map(is_lazy, (*self._parameters.values(), *self._buffers.values())))


class _LazyLayer(LazyModuleMixin, Module):
    """A built-in layer that is made with an input size of zero."""

    # The attribute that holds the size of the input.
    _size: str

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        for name, tensor in list(self._stored_tensors()):
            if tensor.is_floating_point():
                kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
                setattr(self, name, kind(device=tensor.device, dtype=tensor.dtype))

    def _shapes_for(self, input: Tensor) -> tuple[int, tuple[int, ...], int]:
        """Return the size of an input, the weight's shape, and the length of the other tensors."""
        raise NotImplementedError

    def reset_parameters(self) -> None:
        """Draw new initial values, once the size of the input is known."""
        if getattr(self, self._size):
            super().reset_parameters()  # type: ignore[misc]

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        size, shape, length = self._shapes_for(input)
        if self.weight is not None and not is_lazy(self.weight) and self.weight.shape != shape:
            found = tuple(self.weight.shape)
            raise RuntimeError(f"the input needs a weight of {shape}, but {found} was loaded")
        setattr(self, self._size, size)
        if self.has_uninitialized_params():
            for name, tensor in self._stored_tensors():
                if is_lazy(tensor):
                    tensor.materialize(shape if name == "weight" else (length,))
            self.reset_parameters()


class LazyLinear(_LazyLayer, Linear):
    """A `Linear` that takes `in_features` from its first input."""

    cls_to_become = Linear
    _size = "in_features"

    def __init__(
        self, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(out_features, bias, device, dtype)

    def _shapes_for(self, input: Tensor) -> tuple[int, tuple[int, ...], int]:
        return input.shape[-1], (self.out_features, input.shape[-1]), self.out_features


class _LazyConvolution(_LazyLayer):
    _size = "in_channels"

    def _shapes_for(self, input: Tensor) -> tuple[int, tuple[int, ...], int]:
        name, shape = type(self).__name__, tuple(input.shape)
        if input.ndim - self._rank not in (1, 2):
            raise RuntimeError(
                f"{name}: expected {self._rank + 1}D or {self._rank + 2}D input, got {shape}"
            )
        inputs, outputs = shape[-self._rank - 1], self.out_channels
        if inputs % self.groups:
            raise ValueError(f"{name}: {inputs} channels do not divide into {self.groups} groups")
        first, second = (inputs, outputs) if self.transposed else (outputs, inputs)
        return inputs, (first, second // self.groups, *self.kernel_size), outputs


class _LazyConv(_LazyConvolution):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        sizes = (out_channels, kernel_size, stride, padding, dilation)
        super().__init__(*sizes, groups, bias, padding_mode, device, dtype)


class _LazyConvTranspose(_LazyConvolution):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        sizes = (out_channels, kernel_size, stride, padding, output_padding)
        super().__init__(*sizes, groups, bias, dilation, padding_mode, device, dtype)


class _LazyNorm(_LazyLayer):
    _size = "num_features"

    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def _shapes_for(self, input: Tensor) -> tuple[int, tuple[int, ...], int]:
        self._check_input_dim(input)
        lacks_batch = isinstance(self, _InstanceNorm) and input.ndim == self._ranks[0]
        channels = input.shape[0 if lacks_batch else 1]
        return channels, (channels,), channels


class LazyConv1d(_LazyConv, Conv1d):
    """A `Conv1d` that takes `in_channels` from its first input."""

    cls_to_become = Conv1d


class LazyConv2d(_LazyConv, Conv2d):
    """A `Conv2d` that takes `in_channels` from its first input."""

    cls_to_become = Conv2d


class LazyConv3d(_LazyConv, Conv3d):
    """A `Conv3d` that takes `in_channels` from its first input."""

    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConvTranspose, ConvTranspose1d):
    """A `ConvTranspose1d` that takes `in_channels` from its first input."""

    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConvTranspose, ConvTranspose2d):
    """A `ConvTranspose2d` that takes `in_channels` from its first input."""

    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConvTranspose, ConvTranspose3d):
    """A `ConvTranspose3d` that takes `in_channels` from its first input."""

    cls_to_become = ConvTranspose3d


class LazyBatchNorm1d(_LazyNorm, BatchNorm1d):
    """A `BatchNorm1d` that takes `num_features` from its first input."""

    cls_to_become = BatchNorm1d


class LazyBatchNorm2d(_LazyNorm, BatchNorm2d):
    """A `BatchNorm2d` that takes `num_features` from its first input."""

    cls_to_become = BatchNorm2d


class LazyBatchNorm3d(_LazyNorm, BatchNorm3d):
    """A `BatchNorm3d` that takes `num_features` from its first input."""

    cls_to_become = BatchNorm3d


class LazyInstanceNorm1d(_LazyNorm, InstanceNorm1d):
    """An `InstanceNorm1d` that takes `num_features` from its first input."""

    cls_to_become = InstanceNorm1d


class LazyInstanceNorm2d(_LazyNorm, InstanceNorm2d):
    """An `InstanceNorm2d` that takes `num_features` from its first input."""

    cls_to_become = InstanceNorm2d


class LazyInstanceNorm3d(_LazyNorm, InstanceNorm3d):
    """An `InstanceNorm3d` that takes `num_features` from its first input."""

    cls_to_become = InstanceNorm3d
