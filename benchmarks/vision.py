"""The training step of ResNet-18, as a workload."""

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from webml._benchmark import inputs
from webml._benchmark.framework import Framework
from webml._benchmark.inputs import Noise
from webml._benchmark.workloads import Step

_CLASSES = 1000


@dataclass(frozen=True)
class ResNet(Step):
    """Forward, backward and SGD with momentum, on images of `size` × `size`."""

    # The second loss shows the gradients and the update. Later ones drift apart, since rounding
    # decides which ReLUs are on.
    compared_steps = 2
    tolerance = 1e-2
    batch: int
    size: int

    def prepare(self, framework: Framework) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        framework.answer_to_torch()
        resnet = importlib.import_module("benchmarks.resnet")
        model = resnet.ResNet18(_CLASSES).to(framework.device)
        with framework.library.no_grad():
            model.fc.bias.zero_()
            for name, weight in model.named_parameters():
                if weight.ndim > 1:
                    deviation = math.prod(weight.shape[1:]) ** -0.5
                    weight.copy_(framework.make(Noise(name, tuple(weight.shape), deviation)))
        images = framework.make(Noise("images", (self.batch, 3, self.size, self.size)))
        labels = framework.upload(inputs.integers(self.batch, _CLASSES))
        return resnet.training_step(model), (images, labels)
