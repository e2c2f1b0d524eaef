"""All of a model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

import webml
from webml import Tensor


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """Return the parameters' elements, end to end."""
    return webml.cat([parameter.flatten() for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copy such a vector back into the parameters."""
    listed = list(parameters)
    parts = vec.detach().split([parameter.numel() for parameter in listed])
    for parameter, part in zip(listed, parts, strict=True):
        parameter.detach().copy_(part.reshape(parameter.shape))
