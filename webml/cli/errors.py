"""The error that a command reports as one line."""


class CommandError(Exception):
    """A failure that the user can act on. The message says how; no traceback is shown."""
