"""The errors that are the trainer's own."""

from collections.abc import Callable, Sequence

from webml._files.errors import FormatError


class TextError(ValueError):
    """A text is empty, too short, too large, in another encoding than was said, or not text."""


class RecordError(TextError):
    """A record in a file of conversations cannot be used."""

    def __init__(self, file: str, line: int, problem: str) -> None:
        super().__init__(file, line, problem)

    def __str__(self) -> str:
        return "{}, line {}: {}".format(*self.args)


class SettingError(ValueError):
    """A `setting` has a `problem`, in which each `{}` stands for one of the `others`."""

    def __init__(self, setting: str, problem: str, *others: str) -> None:
        super().__init__(setting, problem, *others)

    def __str__(self) -> str:
        return self.worded(str)

    def worded(self, name: Callable[[str], str]) -> str:
        """Return the message, with what `name` calls each setting, such as its label."""
        setting, problem, *others = self.args
        return f"{name(setting)} {problem.format(*map(name, others)) if others else problem}"


class SizeError(ValueError):
    """A run cannot fit, for `reason`. `setting` is most to blame; each of `cures` would also do."""

    def __init__(self, reason: str, setting: str, value: object, cures: Sequence[str] = ()) -> None:
        super().__init__(reason, setting, value, cures)
        self.reason = reason
        self.setting = setting
        self.value = value
        self.cures = cures

    def __str__(self) -> str:
        return self.worded(str)

    def worded(self, name: Callable[[str], str]) -> str:
        """Return the message, with what `name` calls each setting, such as its flag."""
        value = f"{self.value:,}" if isinstance(self.value, int) else self.value
        others = ", ".join(map(name, self.cures))
        advice = f"; make it smaller, or one of: {others}" if others else ""
        return f"{name(self.setting)} ({value}) is too large: {self.reason}{advice}"


class SalvageableError(FormatError):
    """A run's last checkpoint is damaged, and it could go on from its best one."""


class NonFiniteLossError(RuntimeError):
    """The loss became NaN or infinite. The last checkpoint is from before that."""
