"""Writes the substitute's classes of characters, by asking the real `tokenizers` about each."""

import textwrap
from itertools import groupby
from pathlib import Path

FILE = Path(__file__).parents[2] / "webml/_host/substitutes/tokenizers/_classes.py"
HEAD = '''\
"""Classes of characters as the real package sees them, mostly by an older Unicode than Python's.

`tests/substitutes/write_character_classes.py` writes this file.
"""


def _ranges(listed: str) -> str:
    """Turn hexadecimal code points into what stands between a regular expression's brackets."""
    ranges = (each.split("-") for each in listed.split())
    return "".join("-".join(f"\\\\U{end:0>8}" for end in ends) for ends in ranges)

'''


def questions():
    from tokenizers import normalizers, pre_tokenizers

    def bert(**switched_on):
        off = dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], False)
        return normalizers.BertNormalizer(**off | switched_on).normalize_str

    clean, chinese = bert(clean_text=True), bert(handle_chinese_chars=True)
    bare, unmarked = bert(strip_accents=True), normalizers.StripAccents().normalize_str
    decomposed = normalizers.NFKD().normalize_str
    punctuation = pre_tokenizers.Punctuation("removed").pre_tokenize_str
    digits = pre_tokenizers.Digits().pre_tokenize_str
    return {
        "CHINESE": lambda each: chinese(each) != each,
        "CONTROLS": lambda each: not clean(each),
        "DIGITS": lambda each: len(digits(f"a{each}")) == 2,
        "MARKS": lambda each: not unmarked(each),
        "NONSPACING_MARKS": lambda each: not bare(each),
        # Any other mark changes places with one of these two.
        "NORMALIZABLE": lambda each: any(
            decomposed(text) != text for text in (f"\u0345{each}", f"{each}\u0334")
        ),
        "PUNCTUATION": lambda each: not punctuation(each),
    }


def source():
    text = HEAD
    for name, is_member in questions().items():
        points = (point for point in range(0x110000) if not 0xD800 <= point < 0xE000)
        members = enumerate(point for point in points if is_member(chr(point)))
        runs = [[point for _, point in run] for _, run in groupby(members, lambda m: m[1] - m[0])]
        listed = " ".join(f"{run[0]:x}" + f"-{run[-1]:x}" * (len(run) > 1) for run in runs)
        text += (
            f'\n{name} = _ranges("""\n{textwrap.fill(listed, 100, break_on_hyphens=False)}\n""")\n'
        )
    return text


if __name__ == "__main__":
    FILE.write_text(source())
