"""Whether this interpreter's programs take webml for PyTorch."""

is_pytorch = False
"""Set by `webml.alias_torch`. Printed names, the CPU's seeds and saved files follow it."""


def package() -> str:
    """Return the name under which programs know webml, as in `webml.float32`."""
    return "torch" if is_pytorch else "webml"
