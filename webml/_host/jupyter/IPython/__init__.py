"""The part of IPython that notebooks use to show things. There is no shell."""

from . import display

__all__ = ["display", "get_ipython", "version_info"]

# matplotlib asks for the version of any IPython that is imported.
version_info = (9, 0, 0, "")
__version__ = "9.0.0"


def get_ipython() -> None:
    """Return what IPython does outside its shell."""
