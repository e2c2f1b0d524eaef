"""Texts on which tokenizers tend to differ, and what to compare of their encodings."""

import random

TEXTS = [
    "",
    " ",
    "Hello, world! It's 3.14159 o'clock; THEY'RE don't I'ſ do not .",
    "  two  spaces\tand\r\nlines \n\n end  ",
    "naïve café, nai\u0308ve cafe\u0301, e\u0323\u0302\u0301 \u0301alone Å Å",
    "ΟΔΟΣ İstanbul ǅ ß ẞ ﬁne ½ ² ㍿ Ｆｕｌｌ～ ｶﾞ ™ …",
    "中文字符𠀀𫠠 日本語のテキスト 한국어 \u1112\u1161\u11ab",
    "नमस्ते दुनिया สวัสดีน้ำ مرحبا ١٢٣ שָׁלוֹם",
    "👩‍👩‍👧 🇫🇷 ❤️ 1️⃣ 🫠 \U0001f16c",
    "a\x00b\x04c\x1cd\x1fe\x7ff\x85g\xa0h\xadi\u200bj\u2028k\ufeffl\ufffdm\ue000n\u0378o",
    "\x04\x06 lea\x04ding",
    "\u061d \u2e43 \u07fd \u0890 \u32ff \U00011938 \U00011935\U00011930",
    "<s> a</s>b <unk> <mask> x<mask>  [MASK][UNK] [mask] <|endoftext|> <extra_id_0> <|im_end|>\n",
    "▁marked ▁ Ġ ##ing __proto__ constructor $& <0x41>",
    "a" * 120 + " " + "ab" * 40 + " ....... ------- 000000000",
]
FIELDS = "ids tokens type_ids offsets word_ids attention_mask special_tokens_mask"


def mixed_texts(count, seed=0):
    """Return short texts that are made of random pieces of the awkward ones."""
    draw = random.Random(seed)

    def piece():
        text = draw.choice(TEXTS[1:])
        start = draw.randrange(len(text))
        return text[start : start + draw.choice([1, 1, 2, 5, 12])]

    return ["".join(piece() for _ in range(draw.randint(1, 8))) for _ in range(count)]


def described(encoding, fields=FIELDS):
    parts = [encoding, *encoding.overflowing]
    return [{field: getattr(part, field) for field in fields.split()} for part in parts]
