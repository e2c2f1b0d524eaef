"""Embeddings, as the files that TensorBoard's projector reads."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from webml import Tensor
from webml.display._pixels import to_png
from webml.utils.tensorboard._summaries import as_array, pixels


def write_embedding(
    run: Path, tag: str, step: int, vectors: Any, labels: Any, images: Any, header: Any
) -> str:
    """Write one embedding below the run's folder, and return its entry for the projector's list."""
    vectors = as_array(vectors)
    if vectors.ndim != 2 or any(len(e) != len(vectors) for e in (labels, images) if e is not None):
        raise ValueError("add_embedding: give a matrix, with one label or image for each row")
    folder = f"{step:05d}/{quote(tag, safe='')}"
    (run / folder).mkdir(parents=True, exist_ok=True)
    _write_table(run / folder / "tensors.tsv", vectors.tolist())
    lines = [f"tensor_name: {json.dumps(f'{tag}:{step:05d}', ensure_ascii=False)}"]
    lines.append(f'tensor_path: "{folder}/tensors.tsv"')
    if labels is not None:
        labels = labels.tolist() if isinstance(labels, Tensor) else labels
        rows = [[label] for label in labels] if header is None else [header, *labels]
        _write_table(run / folder / "metadata.tsv", rows)
        lines.append(f'metadata_path: "{folder}/metadata.tsv"')
    if images is not None:
        images = as_array(images)
        # The projector takes the images from a square of them.
        side = math.ceil(math.sqrt(len(images)))
        square = np.pad(images, [(0, side**2 - len(images))] + [(0, 0)] * (images.ndim - 1))
        (run / folder / "sprite.png").write_bytes(to_png(pixels(square, "NCHW", side)))
        size = f"single_image_dim: [{images.shape[3]}, {images.shape[2]}]"
        lines.append(f'sprite {{ image_path: "{folder}/sprite.png" {size} }}')
    return "embeddings {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _write_table(path: Path, rows: Sequence[Sequence[Any]]) -> None:
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows), "utf-8")
