"""Stored runs, in a folder and in the browser's private file system."""

import asyncio
import errno
import zipfile
from contextlib import closing
from unittest import mock

import numpy as np
import pytest
import small_gpt
from small_gpt import SETTINGS, TEXT

import webml
from webml._files.waiting import in_browser
from webml.serialization import FormatError
from webml.training import RunInUseError, RunStore, Trainer, checkpoint


@pytest.fixture(params=["folder", "chromium"])
def with_store(request, tmp_path):
    """Calls a coroutine function with an empty store and a scratch folder."""
    if request.param == "chromium":
        return lambda function: request.getfixturevalue("tab").call(use_store, function, tmp_path)
    return lambda function: asyncio.run(use_store(function, tmp_path))


async def use_store(function, scratch):
    store = await RunStore.open(None if in_browser() else scratch / "runs")
    for summary in await store.list():
        await store.delete(summary["name"])
    return await function(store, scratch)


async def train(run, steps=2):
    settings = SETTINGS.replace(steps=steps, validate_every=2)
    with closing(await Trainer.create(TEXT, settings, device="cpu", run=run)) as trainer:
        await trainer.train()
    return trainer


async def manage(store, scratch):
    first = await store.create("../<b>é")
    trainer = await train(first)
    await train(await store.create("../<b>é"), steps=3)
    archive = scratch / "copy.zip"
    await first.export_run(archive)
    imported = await store.import_run(archive)
    await store.delete(first.name)
    with closing(await Trainer.resume(imported, device="cpu")) as resumed:
        assert resumed.history == trainer.history
        weights = [await small_gpt.weights_of(each.model) for each in (trainer, resumed)]
    small_gpt.assert_same_weights(*weights)

    damaged = bytearray(archive.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    archive.write_bytes(damaged)
    with pytest.raises(FormatError, match="checksum"):
        await store.import_run(archive)
    return await store.list()


def test_runs_are_listed_exported_imported_and_deleted(with_store):
    summaries = with_store(manage)
    assert [(run["name"], run["step"]) for run in summaries] == [("__b_é 2", 3), ("copy", 2)]
    assert all(200_000 < run["size"] < 400_000 and run["error"] is None for run in summaries)


async def contend(store, scratch):
    run = await store.create("shared")
    with closing(await Trainer.create(TEXT, SETTINGS, device="cpu", run=run)):
        assert (await store.list())[0]["in_use"]
        with pytest.raises(RunInUseError):
            await Trainer.resume(await store.get("shared"), device="cpu")
        with pytest.raises(RunInUseError):
            await store.delete("shared")
    with pytest.raises(FileExistsError):
        await Trainer.create(TEXT, SETTINGS, device="cpu", run=run)
    with closing(await Trainer.resume(run, device="cpu")) as trainer:
        return await trainer.train()


def test_one_trainer_at_a_time_writes_a_run(with_store):
    assert with_store(contend) == "finished"


async def fail_in_mid_save(store, scratch):
    run = await store.create("fragile")
    await train(run)
    size = (await run.summary())["size"]
    write_tensors = checkpoint.write_tensors
    events = []
    for failure in (OSError(errno.ENOSPC, "No space left"), KeyError("interrupted")):

        async def write_half(write, *arguments, failure=failure):
            written = 0

            async def failing(data):
                nonlocal written
                written += len(data)
                if written > 30_000:
                    raise failure
                await write(data)

            await write_tensors(failing, *arguments)

        with (
            closing(await Trainer.resume(run, device="cpu", steps=4)) as trainer,
            mock.patch.object(checkpoint, "write_tensors", write_half),
        ):
            try:
                events.append(
                    await trainer.train(lambda event: events.append(event.get("message")))
                )
            except KeyError:
                events.append("raised")
    with closing(await Trainer.resume(run, device="cpu")) as trainer:
        return (
            [event for event in events if event],
            trainer.step,
            (await run.summary())["size"] - size,
        )


def test_a_failed_save_leaves_the_last_checkpoint_whole(with_store):
    (*notices, first, second), step, growth = with_store(fail_in_mid_save)
    assert "No space left" in notices[-1]
    assert (first, second, step, growth) == ("finished", "raised", 2, 0)


async def export_characters(store, scratch):
    run = await store.create("characters")
    trainer = await train(run)
    if in_browser():
        blob = await run.export_model()
        (scratch / "model.zip").write_bytes((await blob.arrayBuffer()).to_bytes())
    else:
        await run.export_model(scratch / "model.zip")
    ids = trainer.tokenizer.encode(TEXT[:16])
    return ids, trainer.model(webml.tensor([ids])).detach().numpy()


def test_transformers_opens_an_exported_character_model(with_store, tmp_path):
    from transformers import AutoTokenizer

    ids, logits = with_store(export_characters)
    with zipfile.ZipFile(tmp_path / "model.zip") as archive:
        archive.extractall(tmp_path / "model")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    assert tokenizer(TEXT[:16]).input_ids == ids
    assert tokenizer.decode(tokenizer.encode(TEXT)) == TEXT
    assert len(tokenizer) == logits.shape[-1]
    np.testing.assert_allclose(
        small_gpt.reference_logits(tmp_path / "model", [ids]), logits, atol=1e-5
    )
