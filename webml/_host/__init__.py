"""The Python half of the worker in ``js_bridge/``, and the script runner."""

MATPLOTLIB_BACKEND = "module://webml.display._matplotlib"
