"""Optimizers. Each works under `webml.capture`, with its settings and step counts live."""

from webml.optim import lr_scheduler
from webml.optim.adam import Adam, Adamax, AdamW
from webml.optim.adaptive import Adadelta, Adagrad, RMSprop
from webml.optim.muon import Muon
from webml.optim.optimizer import Optimizer
from webml.optim.sgd import SGD

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "Optimizer",
    "RMSprop",
    "lr_scheduler",
]
