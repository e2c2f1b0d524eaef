"""Hugging Face's `tokenizers`, which has no build for a tab. It gives the same ids and offsets.

The searches of the models run in the makers' JavaScript library. That library keeps no offsets, and
its other steps only come close to the real ones, so those are written here. Nothing can be trained.
"""

from . import decoders, models, normalizers, pre_tokenizers, processors, trainers
from ._added import AddedToken
from ._encoding import Encoding
from ._patterns import Regex
from ._tokenizer import Tokenizer
from ._unsupported import refused_class
from .models import Token

__version__ = "0.23.3"
__all__ = [
    "AddedToken",
    "Encoding",
    "Regex",
    "Token",
    "Tokenizer",
    "decoders",
    "models",
    "normalizers",
    "pre_tokenizers",
    "processors",
    "trainers",
]

BertWordPieceTokenizer = refused_class("BertWordPieceTokenizer")
ByteLevelBPETokenizer = refused_class("ByteLevelBPETokenizer")
CharBPETokenizer = refused_class("CharBPETokenizer")
NormalizedString = refused_class("NormalizedString")
PreTokenizedString = refused_class("PreTokenizedString")
SentencePieceBPETokenizer = refused_class("SentencePieceBPETokenizer")
SentencePieceUnigramTokenizer = refused_class("SentencePieceUnigramTokenizer")
