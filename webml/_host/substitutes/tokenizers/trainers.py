"""transformers imports these. Training is not supported."""

from ._unsupported import refused_class

Trainer = refused_class("Trainer")
BpeTrainer = refused_class("BpeTrainer")
UnigramTrainer = refused_class("UnigramTrainer")
WordLevelTrainer = refused_class("WordLevelTrainer")
WordPieceTrainer = refused_class("WordPieceTrainer")
