"""The base class of every layer and model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, cast

import webml
from webml import Tensor
from webml.nn.modules import _printing
from webml.nn.modules._hook_tables import (
    global_tables,
    register_module_forward_hook,  # noqa: F401 - programs look for these here
    register_module_forward_pre_hook,  # noqa: F401
    register_module_full_backward_hook,  # noqa: F401
    register_module_full_backward_pre_hook,  # noqa: F401
)
from webml.nn.modules._hooks import call_with_hooks
from webml.nn.modules._state import _EXTRA_STATE_KEY_SUFFIX, State  # noqa: F401
from webml.nn.modules._state import IncompatibleKeys as _IncompatibleKeys  # noqa: F401
from webml.nn.parameter import Parameter


def _missing_forward(self: Module, *args: Any, **kwargs: Any) -> Any:
    """Compute the module's result. Define this, and call the module itself."""
    raise NotImplementedError(f"{type(self).__name__} has no forward method")


class Module(State):
    """A layer or model: parameters, buffers and child modules, and a `forward` that uses them.

    Assigning a `Parameter` or a `Module` to an attribute registers it.
    """

    training: bool
    forward: Callable[..., Any] = _missing_forward

    # Attributes that the repr shows, in the notation of `_printing.settings`.
    _shown: tuple[str, ...] = ()

    def __init__(self) -> None:
        super().__init__()
        self.training = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A call does not pass through `_call_impl`, which would cost every layer another frame.
        if "_call_impl" in vars(cls) and "__call__" not in vars(cls):
            cls.__call__ = cls._call_impl  # type: ignore[method-assign]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._hook_tables or global_tables:
            return call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)

    _call_impl = _wrapped_call_impl = __call__

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child. Assigning it to an attribute does the same."""
        self._register_member("_modules", name, module, Module, "Module")

    register_module = add_module

    def _find_member(self, target: str, registry: str, noun: str) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        found = getattr(owner, registry).get(name)
        if found is None:
            raise AttributeError(f"{type(owner).__name__} has no {noun} {name!r}")
        return found

    def get_submodule(self, target: str) -> Module:
        """Return the module at a dotted path. The empty path is this module."""
        return cast("Module", self._find_member(target, "_modules", "child") if target else self)

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path. With `strict`, one must be there already."""
        if strict:
            self.get_submodule(target)
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        """Return the parameter at a dotted path."""
        return cast("Parameter", self._find_member(target, "_parameters", "parameter"))

    def get_buffer(self, target: str) -> Tensor:
        """Return the buffer at a dotted path."""
        return cast("Tensor", self._find_member(target, "_buffers", "buffer"))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Yield the direct children with their names, each once."""
        seen = set()
        for name, child in self._modules.items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        """Yield the direct children, each once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """Yield this module and all below it with their paths, parents first."""
        seen = set() if memo is None else memo
        pending: list[tuple[str, Module]] = [(prefix, self)]
        while pending:
            path, module = pending.pop()
            if module is None or module in seen:
                continue
            if remove_duplicate:
                seen.add(module)
            yield path, module
            if module._modules:
                stem = path + "." if path else ""
                pending += [(stem + name, child) for name, child in module._modules.items()][::-1]

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """Yield this module and all below it, parents first."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named_members(
        self,
        get_members_fn: Callable[[Module], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        for path, owner in owners:
            for name, tensor in get_members_fn(owner):
                if tensor is not None and id(tensor) not in seen:
                    if remove_duplicate:
                        seen.add(id(tensor))
                    yield (f"{path}.{name}" if path else name), tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield the parameters with their paths. A tied one comes once, under its first name."""
        return self._named_members(
            lambda owner: owner._parameters.items(), prefix, recurse, remove_duplicate
        )

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yield the parameters, each once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the buffers with their paths."""
        return self._named_members(
            lambda owner: owner._buffers.items(), prefix, recurse, remove_duplicate
        )

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yield the buffers, each once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def train(self, mode: bool = True) -> Self:
        """Put this module and all below it in training mode, or take them out of it."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Leave training mode: dropout stops, and BatchNorm uses its running statistics."""
        return self.train(False)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module below this one, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or fill it with zeros."""
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad = parameter.grad.detach().zero_()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert every tensor. Parameters keep their identity, so ties and optimizers hold."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        with webml.no_grad():
            for parameter in self._parameters.values():
                if parameter is not None and (converted := fn(parameter)) is not parameter:
                    gradient, parameter.grad = parameter.grad, None
                    parameter.data = converted
                    parameter.grad = None if gradient is None else fn(gradient)
            for name, buffer in self._buffers.items():
                if buffer is not None:
                    self._buffers[name] = fn(buffer)
        return self

    def to(self, *args: Any, memory_format: Any = None, **kwargs: Any) -> Self:
        """Move the module to a device, or convert its floats to a dtype, in place.

        It takes the arguments of `Tensor.to`.
        """
        # An integer tensor shows whether a dtype was asked for.
        target = webml.empty(0, dtype=webml.uint8, device="cpu").to(*args, **kwargs)
        if target.dtype is not webml.uint8 and not target.dtype.is_continuous:
            raise TypeError(f"Module.to: expected a floating point dtype, got {target.dtype}")

        def convert(tensor: Tensor) -> Tensor:
            if memory_format is not None and tensor.ndim == 4:
                tensor = tensor.contiguous(memory_format=memory_format)
            if tensor.dtype.is_continuous:
                return tensor.to(*args, **kwargs)
            return tensor.to(tensor.new_empty(0, dtype=webml.uint8).to(*args, **kwargs).device)

        return self._apply(convert)

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        """Give every tensor uninitialised memory on a device, as after building on "meta"."""
        return self._apply(lambda tensor: webml.empty_like(tensor, device=device), recurse)

    def share_memory(self) -> Self:
        """Return the module: there is no other process to share it with."""
        return self

    def cpu(self) -> Self:
        """Move the module to the CPU."""
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        """Move the module to the GPU, where `alias_torch` has made "cuda" mean "webgpu"."""
        return self._apply(lambda tensor: tensor.cuda(device))

    def half(self) -> Self:
        """Convert the floats to float16."""
        return self.to(webml.float16)

    def float(self) -> Self:
        """Convert the floats to float32."""
        return self.to(webml.float32)

    def double(self) -> Self:
        """Convert the floats to float64, which only the CPU has."""
        return self.to(webml.float64)

    def bfloat16(self) -> Self:
        """Convert the floats to bfloat16."""
        return self.to(webml.bfloat16)

    def type(self, dst_type: Any) -> Self:
        """Convert every parameter and buffer to a dtype, integers too."""
        return self._apply(lambda tensor: cast("Tensor", tensor.type(dst_type)))

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing: a hint that cannot change a result. `webml.capture` gives the speed."""

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """Return the settings that the repr shows between its brackets."""
        return _printing.settings(self, self._shown)

    def __repr__(self) -> str:
        children = [f"({name}): {child!r}" for name, child in self._modules.items()]
        return _printing.block(self, children)
