"""The errors that are the trainer's own."""


class TextError(ValueError):
    """A text is empty, too short, too large, in another encoding than was said, or not text."""


class NonFiniteLossError(RuntimeError):
    """The loss became NaN or infinite. The last checkpoint is from before that."""
