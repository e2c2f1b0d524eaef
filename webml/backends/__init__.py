"""Executors of the instruction stream. Nothing here knows a Tensor or a gradient."""
