"""Data loading and activation checkpointing."""

from webml.utils import checkpoint, data

__all__ = ["checkpoint", "data"]
