"""The one function of this module that notebooks call."""

from webml.display._rich import set_matplotlib_formats

__all__ = ["set_matplotlib_formats"]
