"""The settings that give encodings a length."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ._encoding import DIRECTIONS, Encoding
from ._step import Json, check_choice, to_camel_case, to_snake_case


@dataclass(frozen=True)
class Truncation:
    max_length: int
    stride: int = 0
    strategy: str = "longest_first"
    direction: str = "right"

    def __post_init__(self) -> None:
        check_choice("strategy", self.strategy, ("longest_first", "only_first", "only_second"))
        check_choice("direction", self.direction, DIRECTIONS)
        if min(self.max_length, self.stride) < 0:
            raise ValueError("truncation: `max_length` and `stride` cannot be negative")

    def to_json(self) -> Json:
        choices = {"strategy": self.strategy, "direction": self.direction}
        return vars(self) | {key: to_camel_case(value) for key, value in choices.items()}

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        choices = (fields["strategy"], fields.get("direction", "Right"))
        return cls(fields["max_length"], fields["stride"], *map(to_snake_case, choices))

    def apply(self, encodings: Sequence[Encoding], special_tokens: int) -> None:
        """Shorten a text or a pair, so that it leaves room for that many special tokens."""
        room = self.max_length - special_tokens
        lengths = [len(each) for each in encodings]
        if room < 0 or sum(lengths) <= room:  # The real package leaves what cannot fit as it is.
            return
        for encoding, length in zip(encodings, self._share(room, lengths), strict=True):
            encoding.truncate(length, self.stride, self.direction)

    def _share(self, room: int, lengths: list[int]) -> list[int]:
        if room == 0:
            return [0] * len(lengths)
        if self.strategy == "longest_first":
            if len(lengths) == 1:
                return [room]
            shorter = min(*lengths, room // 2)
            return [shorter, room - shorter][:: -1 if lengths[0] > lengths[1] else 1]
        chosen = int(self.strategy == "only_second")
        if chosen == len(lengths):
            raise ValueError("truncation: `only_second` needs a pair of texts")
        lengths[chosen] -= sum(lengths) - room
        if lengths[chosen] <= 0:
            raise ValueError(
                f"truncation: `{self.strategy}` cannot fit a pair into {self.max_length} tokens, "
                "since the other text is too long"
            )
        return lengths


@dataclass(frozen=True)
class Padding:
    length: int | None = None
    pad_to_multiple_of: int | None = None
    pad_id: int = 0
    pad_token: str = "[PAD]"
    pad_type_id: int = 0
    direction: str = "right"

    def __post_init__(self) -> None:
        check_choice("direction", self.direction, DIRECTIONS)

    def to_json(self) -> Json:
        fields = vars(self) | {"direction": to_camel_case(self.direction)}
        length = fields.pop("length")
        return {"strategy": "BatchLongest" if length is None else {"Fixed": length}, **fields}

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        fields = fields | {"direction": to_snake_case(fields["direction"])}
        strategy = fields.pop("strategy")
        return cls(None if strategy == "BatchLongest" else strategy["Fixed"], **fields)

    def apply(self, encodings: Sequence[Encoding]) -> None:
        length = max(map(len, encodings), default=0) if self.length is None else self.length
        length += -length % (self.pad_to_multiple_of or 1)
        for each in encodings:
            each.pad(length, self.direction, self.pad_id, self.pad_type_id, self.pad_token)
