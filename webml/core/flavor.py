"""Whether this interpreter's programs take webml for PyTorch."""

is_pytorch = False
"""Set by `webml.alias_torch`. Printed names, the CPU's seeds and saved files follow it."""
