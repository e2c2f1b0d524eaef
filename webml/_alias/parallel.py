"""PyTorch's wrappers for several GPUs, as they act with one."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import webml
from webml import Tensor, nn
from webml._alias import distributed, gpu
from webml._pytree import tree_map_only


class _Wrapper(nn.Module):
    """Calls `module`, with its arguments on the GPU if `device_ids` names that."""

    def __init__(
        self, module: nn.Module, device_ids: Sequence[Any] | None, output_device: Any, dim: int
    ) -> None:
        super().__init__()
        for device in [*(device_ids or ()), output_device]:
            gpu.set_device(device)
        self.module = module
        self.device_ids = [0] if device_ids else []
        self.output_device = 0 if device_ids else None
        self.dim = dim

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.device_ids:
            args, kwargs = tree_map_only(Tensor, lambda each: each.to("webgpu"), (args, kwargs))
        return self.module(*args, **kwargs)


class DataParallel(_Wrapper):
    """Moves the module, and the arguments of each call, to the GPU if there is one."""

    def __init__(
        self,
        module: nn.Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
    ) -> None:
        device_ids = (device_ids or [0]) if gpu.is_available() else None
        super().__init__(module, device_ids, output_device, dim)
        if device_ids:
            module.to("webgpu")


class DistributedDataParallel(_Wrapper):
    """Averages gradients over one process. Its options only tune how processes would talk."""

    def __init__(
        self,
        module: nn.Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__(module, device_ids, output_device, dim)
        self.process_group = process_group or distributed.world()
        self.require_backward_grad_sync = True

    def no_sync(self) -> contextlib.AbstractContextManager[None]:
        """Return a context that does nothing, since no gradient is ever sent."""
        return contextlib.nullcontext()


class ScriptModule(nn.Module):
    """A module whose methods run as the Python that they are."""


def data_parallel(
    module: nn.Module,
    inputs: Any,
    device_ids: Sequence[Any] | None = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: dict[str, Any] | None = None,
) -> Any:
    """Call a module that is on the GPU."""
    inputs = inputs if isinstance(inputs, tuple) else (inputs,)
    wrapper = _Wrapper(module, device_ids or [webml.device("webgpu")], output_device, dim)
    return wrapper(*inputs, **(module_kwargs or {}))
