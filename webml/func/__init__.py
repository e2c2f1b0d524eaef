"""Transforms that turn a function into its derivative, and modules as pure functions.

Arguments and results may be tensors in nested tuples, lists and dicts. The transforms can be
composed. All of them are built on backward passes, and `vmap` is a loop.
"""

from webml.func._batching import vmap
from webml.func._derivatives import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, vjp
from webml.func._modules import functional_call, stack_module_state

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "stack_module_state",
    "vjp",
    "vmap",
]
