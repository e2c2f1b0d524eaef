"""The tokens of one input, with all that is known of each."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ._patterns import Span
from ._step import check_choice

DIRECTIONS = ("left", "right")


class Row(NamedTuple):
    """One token. A special one, or padding, belongs to no word and no sequence."""

    id: int
    token: str
    type_id: int
    offsets: Span = (0, 0)
    word: int | None = None
    sequence: int | None = None
    is_padding: bool = False


class Encoding:
    def __init__(
        self, rows: Iterable[Row] = (), overflowing: Iterable["Encoding"] = (), n_sequences: int = 1
    ) -> None:
        self._rows = list(rows)
        self.overflowing = list(overflowing)
        self.n_sequences = n_sequences

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return (
            f"Encoding(num_tokens={len(self)}, attributes=[ids, type_ids, tokens, offsets, "
            "attention_mask, special_tokens_mask, overflowing])"
        )

    @property
    def ids(self) -> list[int]:
        return [row.id for row in self._rows]

    @property
    def tokens(self) -> list[str]:
        return [row.token for row in self._rows]

    @property
    def type_ids(self) -> list[int]:
        return [row.type_id for row in self._rows]

    @property
    def offsets(self) -> list[Span]:
        return [row.offsets for row in self._rows]

    @property
    def word_ids(self) -> list[int | None]:
        return [row.word for row in self._rows]

    words = word_ids

    @property
    def sequence_ids(self) -> list[int | None]:
        return [row.sequence for row in self._rows]

    @property
    def special_tokens_mask(self) -> list[int]:
        return [int(row.sequence is None) for row in self._rows]

    @property
    def attention_mask(self) -> list[int]:
        return [int(not row.is_padding) for row in self._rows]

    def token_to_sequence(self, token_index: int) -> int | None:
        return self._rows[token_index].sequence if 0 <= token_index < len(self) else None

    def token_to_chars(self, token_index: int) -> Span | None:
        is_text = self.token_to_sequence(token_index) is not None
        return self._rows[token_index].offsets if is_text else None

    def token_to_word(self, token_index: int) -> int | None:
        return self._rows[token_index].word if 0 <= token_index < len(self) else None

    def word_to_tokens(self, word_index: int, sequence_index: int = 0) -> Span | None:
        found = self._where(sequence_index, lambda row: row.word == word_index)
        return (found[0], found[-1] + 1) if found else None

    def word_to_chars(self, word_index: int, sequence_index: int = 0) -> Span | None:
        found = self._where(sequence_index, lambda row: row.word == word_index)
        offsets = self.offsets
        return (offsets[found[0]][0], offsets[found[-1]][1]) if found else None

    def char_to_token(self, char_pos: int, sequence_index: int = 0) -> int | None:
        found = self._where(sequence_index, lambda row: row.offsets[0] <= char_pos < row.offsets[1])
        return found[0] if found else None

    def char_to_word(self, char_pos: int, sequence_index: int = 0) -> int | None:
        index = self.char_to_token(char_pos, sequence_index)
        return None if index is None else self.token_to_word(index)

    def _where(self, sequence: int, is_wanted: Callable[[Row], bool]) -> list[int]:
        rows = enumerate(self._rows)
        return [index for index, row in rows if row.sequence == sequence and is_wanted(row)]

    def pad(
        self,
        length: int,
        direction: str = "right",
        pad_id: int = 0,
        pad_type_id: int = 0,
        pad_token: str = "[PAD]",
    ) -> None:
        check_choice("direction", direction, DIRECTIONS)
        row = Row(pad_id, pad_token, pad_type_id, is_padding=True)
        for each in (self, *self.overflowing):
            padding = [row] * (length - len(each))
            each._rows = padding + each._rows if direction == "left" else each._rows + padding

    def truncate(self, max_length: int, stride: int = 0, direction: str = "right") -> None:
        """Keep `max_length` tokens. The others overflow, in parts that overlap by `stride`."""
        check_choice("direction", direction, DIRECTIONS)
        if max_length >= len(self):
            return
        if max_length == 0:
            self._rows, self.overflowing = [], [Encoding(self._rows)]
            return
        if stride >= max_length:
            raise ValueError(
                f"`stride` is {stride}, and must be less than the {max_length} tokens that are "
                "left for this text"
            )
        step = -1 if direction == "left" else 1
        rows = self._rows[::step]
        starts = range(0, len(rows) - stride, max_length - stride)
        self._rows, *parts = (rows[start : start + max_length][::step] for start in starts)
        self.overflowing = [Encoding(part) for part in parts]

    def _changed(self, change: Callable[[list[Row]], Iterable[Row]]) -> "Encoding":
        """Return a copy in which the rows are changed, also those of each part that overflowed."""
        return Encoding(change(self._rows), (part._changed(change) for part in self.overflowing))

    @staticmethod
    def _joined(encodings: Sequence["Encoding"], n_sequences: int) -> "Encoding":
        """Put encodings end to end. Each combination of their other parts overflows."""
        rows: list[Row] = []
        overflowing: list[list[Row]] = []
        for encoding in encodings:
            parts = [each._rows for each in (encoding, *encoding.overflowing)]
            overflowing = [before + part for before in overflowing for part in parts]
            overflowing += (rows + part for part in parts[1:])
            rows = rows + parts[0]
        others = (Encoding(part, (), n_sequences) for part in overflowing)
        return Encoding(rows, others, n_sequences)
