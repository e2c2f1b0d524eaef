"""The older name of `IPython.display`."""

from ..display import *  # noqa: F403
