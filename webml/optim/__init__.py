"""Optimizers. Each works under `webml.capture`, with its settings and step counts live."""

from typing import TYPE_CHECKING

from webml._lazy import export_lazily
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

if TYPE_CHECKING:
    from webml.optim.adafactor import *  # noqa: F403
    from webml.optim.asgd import *  # noqa: F403
    from webml.optim.lbfgs import *  # noqa: F403
    from webml.optim.nadam import *  # noqa: F403
    from webml.optim.radam import *  # noqa: F403
    from webml.optim.rprop import *  # noqa: F403

export_lazily(
    __name__,
    {
        ".adafactor": "Adafactor",
        ".asgd": "ASGD",
        ".lbfgs": "LBFGS",
        ".nadam": "NAdam",
        ".radam": "RAdam",
        ".rprop": "Rprop",
    },
    submodules="swa_utils",
)
