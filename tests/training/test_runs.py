"""Stored runs, in a folder and in the browser's private file system."""

import asyncio
import errno
import zipfile
from contextlib import ExitStack, closing, suppress
from unittest import mock

import numpy as np
import pytest
import small_gpt
from small_gpt import SETTINGS, TEXT

import webml
import webml.models
from webml._files.archive import Export
from webml._files.waiting import in_browser
from webml.serialization import FormatError
from webml.training import RunInUseError, RunStore, Trainer, checksums
from webml.training.errors import SalvageableError
from webml.training.run import files_of


@pytest.fixture(params=["folder", "chromium"])
def with_store(request, tmp_path):
    """Calls a coroutine function with an empty store and a scratch folder."""
    if request.param == "chromium":
        return lambda function: request.getfixturevalue("tab").call(use_store, function, tmp_path)
    return lambda function: asyncio.run(use_store(function, tmp_path))


slow_in_chromium = pytest.mark.parametrize(
    "with_store", ["folder", pytest.param("chromium", marks=pytest.mark.slow)], indirect=True
)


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
    write_tensors = checksums.write_tensors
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
            mock.patch.object(checksums, "write_tensors", write_half),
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


async def contents(run):
    folder = files_of(run)._folder
    names = [name for name in await folder.file_sizes() if name != ".lock"]
    return {name: await (await folder.require(name)).read_all() for name in names}


def zeroed(data):
    middle = len(data) // 2
    return data[:middle] + bytes(min(4096, len(data) - middle)) + data[middle + 4096 :]


async def resume_damaged(store, scratch):
    run = await store.create("damaged")
    await train(run, steps=4)
    whole = await contents(run)
    folder = files_of(run)._folder
    changes = [(name, zeroed(whole[name])) for name in ("last.safetensors", "tokens.safetensors")]
    # These still parse, and mean something else.
    changes.append(("run.json", whole["run.json"].replace(b'"seed": 0', b'"seed": 1')))
    changes.append(("tokenizer.json", whole["tokenizer.json"].replace(b'"g"', b'"G"')))
    messages = []
    for name, data in changes:
        await folder.write(name, data)
        with pytest.raises(FormatError, match=f"{name} is damaged") as caught:
            await Trainer.resume(run, device="cpu", steps=6)
        with pytest.raises(FormatError, match=f"{name} is damaged"):
            await run.export_run(scratch / "damaged.zip")
        assert await contents(run) == whole | {name: data}
        messages.append(str(caught.value))
        await folder.write(name, whole[name])
    assert not (scratch / "damaged.zip").exists()

    await folder.write(*changes[0])
    with pytest.raises(SalvageableError):
        await Trainer.resume(run, device="cpu")
    with pytest.raises(FormatError, match="checksum"):
        await run.load_model("last")
    with closing(await Trainer.resume(run, device="cpu", salvage=True)) as trainer:
        assert "goes on from its best checkpoint" in trainer.notices[0]
        await trainer.train()
    await folder.write(*changes[1])
    await run.load_model("last")
    return messages


def test_damage_is_refused_by_name_and_nothing_changes(with_store):
    last, tokens, _, tokenizer = with_store(resume_damaged)
    assert last.endswith("The run's best model (step 4) is whole and can be exported")
    assert "last model (step 4) and its best model (step 4) are whole" in tokens
    assert "No model of the run is whole" in tokenizer


async def resume_with_one_checkpoint(store, scratch):
    results = []
    for name in ("best.safetensors", "last.safetensors"):
        run = await store.create(name)
        await train(run)
        with closing(await Trainer.resume(run, device="cpu", steps=8)) as trainer:
            trainer.settings = trainer.settings.replace(steps=3, validate_every=0)
            await trainer.train()
        await files_of(run)._folder.write(name, (await contents(run))[name][:-100])
        summary = await run.summary()
        assert summary["error"] is None
        assert f"{name} is truncated" in summary["damage"]
        with pytest.warns(UserWarning, match=f"{name} is truncated"):
            await run.export_run(scratch / f"{name}.zip")
        with closing(await Trainer.resume(run, device="cpu")) as trainer:
            results.append((summary["step"], trainer.step, *trainer.notices))
            await trainer.train()
        assert (await run.summary())["damage"] is None
        (await Trainer.resume(run, device="cpu")).close()
    return results


@slow_in_chromium
def test_a_run_goes_on_with_the_checkpoint_that_is_whole(with_store):
    without_best, without_last = with_store(resume_with_one_checkpoint)
    assert without_best[:2] == (3, 3)
    assert "The last checkpoint is whole" in without_best[2]
    assert without_last[:2] == (2, 2)
    assert "goes on from its best checkpoint, of step 2" in without_last[2]


async def use_damaged_archives(store, scratch):
    run = await store.create("zipped")
    await train(run)
    # The archive's own checksums are right, as when a damaged run is packed by hand.
    async with Export(scratch / "run.zip").open() as archive:
        for name, data in (await contents(run)).items():
            await archive.write(name, zeroed(data) if name == "last.safetensors" else data)
    with pytest.raises(FormatError, match="last.safetensors in .* is damaged"):
        await store.import_run(scratch / "run.zip")
    await run.export_model(scratch / "model.zip")
    (scratch / "model.zip").write_bytes(zeroed((scratch / "model.zip").read_bytes()))
    with pytest.raises(FormatError, match="model.safetensors in .* is damaged"):
        await webml.models.load_model_async(scratch / "model.zip")
    return [summary["name"] for summary in await store.list()]


@slow_in_chromium
def test_damage_inside_an_archive_is_found(with_store):
    assert with_store(use_damaged_archives) == ["zipped"]


async def overwrite_and_fail_everywhere(store, scratch):
    """Return which run opens after the storage stops working at each of an overwrite's changes."""
    run = await store.create("replaced")
    small = SETTINGS.replace(n_layer=1, n_embd=4, steps=1, validate_every=1, validation_tokens=16)
    with closing(await Trainer.create(TEXT, small, device="cpu", run=run)) as trainer:
        await trainer.train()
    old = await contents(run)
    folder = files_of(run)._folder
    left = 0

    def failing(method):
        def change(self, *arguments):
            nonlocal left
            if (left := left - 1) < 0:  # As after a kill, nothing can tidy up either.
                raise OSError(errno.ENOSPC, "No space left")
            return method(self, *arguments)

        return change

    kind = type(folder)
    faults = {name: failing(getattr(kind, name)) for name in ("create", "move", "remove")}
    outcomes = []
    while left <= 0:
        left = len(outcomes)
        with ExitStack() as patches, suppress(OSError):
            for name, fault in faults.items():
                patches.enter_context(mock.patch.object(kind, name, fault))
            new = small.replace(seed=1)
            (await Trainer.create(TEXT[:99], new, device="cpu", run=run, overwrite=True)).close()
        summary = await run.summary()
        await run.load_model()
        with closing(await Trainer.resume(run, device="cpu")) as trainer:
            assert (summary["step"], trainer.notices) == (trainer.step, [])
            found = trainer.settings.seed, len(trainer.data.tokens), summary["best_step"]
        outcomes.append({(0, len(TEXT), 1): "old", (1, 99, None): "new"}[found])
        assert await folder.children() == []
        if outcomes[-1] == "old":
            assert await contents(run) == old
            continue
        for name, data in old.items():
            await folder.write(name, data)
    return outcomes


@slow_in_chromium
def test_an_overwrite_leaves_the_old_run_or_the_new_wherever_it_is_killed(with_store):
    outcomes = with_store(overwrite_and_fail_everywhere)
    assert outcomes == sorted(outcomes, reverse=True)
    assert min(outcomes.count("old"), outcomes.count("new")) > 4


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
