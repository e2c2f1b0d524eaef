"""SummaryWriter's event files, and its plots in a page."""

import hashlib
import struct

import numpy as np
import pytest

import webml
from webml.display import _screens
from webml.utils.tensorboard import SummaryWriter, _summaries

# Each call, and the start of the SHA-256 of the record that PyTorch 2.13 writes for it.
RECORDS = {
    "add_scalar('a/b', tensor(1.5))": "13359caa5dc6",
    "add_scalar('a', 0.1, new_style=True, double_precision=True)": "f4e6527f99e1",
    "add_text('t', 'é')": "f5e45e18c1f0",
    "add_histogram('h', tensor([1.0, 1, 2, 5]), bins=[-2, 0, 1, 2, 3, 6, 7])": "a90c3d710027",
    "add_histogram('h', tensor([1.0, 4, 9]), bins=8, max_bins=3)": "f30893144f7f",
    "add_pr_curve('p', tensor([0, 1, 1]), tensor([.5, .25, 1]), num_thresholds=5)": "75e5c7dc8a53",
}


def records(folder):
    (path,) = folder.glob("events.out.tfevents.*")
    data, found = path.read_bytes(), []
    while data:
        size = 16 + struct.unpack_from("<Q", data)[0]
        found.append(data[:size])
        data = data[size:]
    return found


def digest_of(call, writer, library, folder):
    names = {"tensor": library.tensor, "when": {"global_step": 300, "walltime": 5.0}}
    with writer(folder) as names["writer"]:
        eval(f"writer.{call[:-1]}, **when)", names)
    first, record = records(folder)
    assert b"brain.Event:2" in first
    return hashlib.sha256(record).hexdigest()[:12]


@pytest.mark.parametrize("call", RECORDS)
def test_a_record_has_pytorchs_bytes(tmp_path, call):
    assert digest_of(call, SummaryWriter, webml, tmp_path) == RECORDS[call]


def test_runs_within_a_run_get_folders_and_nothing_waits_for_a_flush(tmp_path):
    writer = SummaryWriter(tmp_path)
    writer.add_scalars("a/b", {"train": 1, "test": 2}, 1)
    writer.add_hparams({"rate": 0.1, "name": "x", "absent": None}, {"loss": 2}, run_name="tuned")
    counts = {path.name: len(records(path)) for path in tmp_path.iterdir() if path.is_dir()}
    assert counts == {"a_b_train": 2, "a_b_test": 2, "tuned": 5}


def test_a_batch_of_images_becomes_a_grid_in_colour():
    batch = np.linspace(0, 2, 9).reshape(9, 1, 1, 1)
    grid = _summaries.pixels(batch, "NCHW")
    assert grid.shape == (2, 8, 3)
    assert grid[..., 1].tolist() == [[0, 63, 127, 191, 255, 255, 255, 255], [255] + [0] * 7]


def test_what_cannot_be_logged_says_so(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        with pytest.raises(ValueError, match="one number"):
            writer.add_scalar("a", webml.ones(2))
        with pytest.raises(ValueError, match="dataformats"):
            writer.add_image("a", webml.ones(2, 2))
        with pytest.raises(AttributeError, match="add_video is not supported"):
            writer.add_video("a", None)
        with pytest.warns(UserWarning, match="add_graph") as warnings:
            for _ in range(2):
                writer.add_graph(None)
    assert (len(warnings), len(records(tmp_path))) == (1, 1)


def test_scalars_are_plotted_only_in_a_page(tmp_path, monkeypatch, capsys):
    messages = []
    with SummaryWriter(tmp_path) as writer:
        for screen in (None, _screens.Page(messages.append)):
            monkeypatch.setattr(_screens, "_current", screen)
            for step in (1, 2):
                writer.add_scalar("loss/train", 1 / step, step)
    assert capsys.readouterr().out == ""
    assert len({message["id"] for message in messages}) == 1
    assert [each["added"] for each in messages] == [[("train", [(1, 1)])], [("train", [(2, 0.5)])]]
