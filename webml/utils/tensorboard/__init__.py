"""Logs for [TensorBoard](https://www.tensorflow.org/tensorboard), written without needing it."""

from webml.utils.tensorboard.writer import SummaryWriter

__all__ = ["SummaryWriter"]
