"""Data loading, activation checkpointing and logs for TensorBoard."""

from webml._lazy import export_lazily
from webml.utils import checkpoint, data

__all__ = ["checkpoint", "data"]

export_lazily(__name__, {}, "tensorboard")
