"""What notebooks ask of Jupyter's backend for matplotlib. The real one needs IPython's shell."""

from . import backend_inline

__all__ = ["backend_inline"]
