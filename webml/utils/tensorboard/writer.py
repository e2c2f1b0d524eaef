"""The class through which a program logs."""

from __future__ import annotations

import functools
import os
import platform
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from webml import display
from webml.display import _screens
from webml.utils.tensorboard import _summaries
from webml.utils.tensorboard._events import EventFile
from webml.utils.tensorboard._projector import write_embedding
from webml.utils.tensorboard._summaries import as_array, as_number

# A program that logs a number for each layer would otherwise bury its page.
_MOST_PLOTS = 12


class SummaryWriter:
    """Writes a run's numbers, texts and images to a folder, for `tensorboard --logdir FOLDER`.

    The folder is by default a new one under `runs`, whose name ends in `comment`. In a page, the
    first twelve tags of scalars are also plotted as they come. `purge_step` hides what an earlier
    writer logged from that step on. Each event is written at once, which is sooner than `max_queue`
    and `flush_secs` ask. Logging a GPU tensor waits for the GPU.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        name = f"{time.strftime('%b%d_%H-%M-%S')}_{platform.node()}{comment}"
        self.log_dir = log_dir or os.path.join("runs", name)
        self.filename_suffix = filename_suffix
        self._files: dict[str, EventFile] = {}
        self._embeddings: dict[tuple[str, int], str] = {}
        self._page: object = None
        self._plots: dict[str, display.Plot] = {}
        file = self._file()
        if purge_step is not None:
            file.add_restart(purge_step)

    def get_logdir(self) -> str | os.PathLike[str]:
        """Return the folder."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Log one number. With `new_style` and `double_precision`, it is stored as a float64."""
        value = as_number(tag, scalar_value)
        summary = _summaries.scalar(tag, value, new_style, double_precision)
        self._add(summary, global_step, walltime)
        self._plot(tag, global_step, {tag.rpartition("/")[2]: value})

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log several numbers for one chart. Each is a run of its own, in a subfolder."""
        values = {name: as_number(name, value) for name, value in tag_scalar_dict.items()}
        for name, value in values.items():
            run = f"{main_tag.replace('/', '_')}_{name}"
            self._add(_summaries.scalar(main_tag, value), global_step, walltime, run)
        self._plot(main_tag, global_step, values)

    def add_text(
        self, tag: str, text_string: str, global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Log a text, which TensorBoard shows as Markdown."""
        if not isinstance(text_string, str):
            raise TypeError(f"add_text: expected a string, not {type(text_string).__name__}")
        self._add(_summaries.text(tag, text_string), global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Any = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """Log how values are spread. `bins` may also be whatever `np.histogram` takes."""
        summary = _summaries.histogram(tag, as_array(values), bins, max_bins)
        self._add(summary, global_step, walltime)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log an image of uint8, or of floats from 0 to 1. `dataformats` names its dimensions."""
        pixels = _summaries.pixels(as_array(img_tensor), dataformats)
        self._add(_summaries.image(tag, pixels), global_step, walltime)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Log a batch of images as a grid."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: Any = None,
        close: bool = True,
        walltime: float | None = None,
    ) -> None:
        """Log a figure of Matplotlib's, or a list of them, as an image."""
        from matplotlib import pyplot
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        images = []
        for each in figure if isinstance(figure, list) else [figure]:
            canvas: Any = FigureCanvasAgg(each)
            canvas.draw()
            images.append(np.array(canvas.buffer_rgba())[..., :3])
            if close:
                pyplot.close(each)
        self.add_image(tag, np.stack(images), global_step, walltime, "NHWC")

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log precision against recall, from labels of 0 or 1 and probabilities."""
        weights = 1.0 if weights is None else as_array(weights)
        arrays = as_array(labels), as_array(predictions)
        summary = _summaries.precision_recall(tag, *arrays, min(num_thresholds, 127), weights)
        self._add(summary, global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
        run_name: str | None = None,
        global_step: Any = None,
    ) -> None:
        """Log settings with the results that they gave, as a run in a subfolder."""
        domains = hparam_domain_discrete or {}
        summaries = _summaries.hyperparameters(hparam_dict, metric_dict, domains)
        summaries += [_summaries.scalar(k, as_number(k, v)) for k, v in metric_dict.items()]
        run = run_name or str(time.time())
        for summary in summaries:
            self._add(summary, global_step, None, run)
        self._files.pop(run).close()

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: Any = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        """Log the rows of a matrix for the projector, each with a label or an image."""
        run, step = Path(self.log_dir), int(global_step or 0)
        entry = write_embedding(run, tag, step, mat, metadata, label_img, metadata_header)
        self._embeddings[tag, step] = entry
        (run / "projector_config.pbtxt").write_text("".join(self._embeddings.values()), "utf-8")

    def add_graph(self, model: Any, input_to_model: Any = None, *args: Any, **kwargs: Any) -> None:
        """Warn once, and log nothing: webml does not trace a model's graph."""
        _warn_once("add_graph")

    def add_custom_scalars(self, layout: Any) -> None:
        """Warn once, and leave the charts in TensorBoard's own arrangement."""
        _warn_once("add_custom_scalars")

    def flush(self) -> None:
        """Do nothing, since every event has been written."""

    def close(self) -> None:
        """Close the files. Logging more starts new ones."""
        while self._files:
            self._files.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_files"):
            self.close()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"SummaryWriter.{name} is not supported by webml", name=name)

    def _file(self, run: str = "") -> EventFile:
        if run not in self._files:
            self._files[run] = EventFile(os.path.join(self.log_dir, run), self.filename_suffix)
        return self._files[run]

    def _add(self, summary: bytes, step: Any, walltime: float | None, run: str = "") -> None:
        self._file(run).add_summary(summary, int(step or 0), walltime)

    def _plot(self, tag: str, step: Any, values: Mapping[str, float]) -> None:
        # Each run of a cell has a page of its own.
        if (page := _screens.page()) is not self._page:
            self._page, self._plots = page, {}
        if page is None or not values:
            return
        if tag not in self._plots and len(self._plots) < _MOST_PLOTS:
            self._plots[tag] = display.plot(tag, x_label="step")
        if tag in self._plots:
            self._plots[tag].add(int(step or 0), **values)


@functools.cache
def _warn_once(method: str) -> None:
    warnings.warn(f"SummaryWriter.{method} is not supported, and logs nothing", stacklevel=3)
