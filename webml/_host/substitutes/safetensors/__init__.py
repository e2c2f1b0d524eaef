"""Hugging Face's `safetensors`, over webml's own reader and writer."""

from ._reading import SafetensorError, safe_open

__version__ = "0.8.0"
__all__ = ["SafetensorError", "safe_open"]
