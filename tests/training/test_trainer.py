"""The trainer: events, stopping, resuming, and losses that are not finite."""

import asyncio
import contextlib
import io
import math
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import small_gpt
from paths import FIXTURES
from preludes import NO_JSPI
from small_gpt import SETTINGS, TEXT

import webml
from webml.backends.webgpu import backend
from webml.backends.webgpu.autotune import choices
from webml.models import GPT2, load_tokenizer_async, stream_text
from webml.serialization import FormatError
from webml.training import (
    PRESETS,
    NonFiniteLossError,
    Run,
    RunStore,
    Trainer,
    estimate_memory,
    read_text,
)

# What trains on a GPU in `make test` has these settings, and so compiles one set of kernels.
WITH_DROPOUT = SETTINGS.replace(dropout=0.2, activation_checkpointing=True)


async def straight_and_resumed(device, folder, changes):
    settings = SETTINGS.replace(dropout=0.2, validate_every=5, sample_every=5, **changes)
    straight = await Trainer.create(TEXT, settings, device=device)
    await straight.train()

    first = await Trainer.create(TEXT, settings, device=device, run=Run(folder))
    reason = await first.train(lambda event: event["step"] == 5 and first.stop())
    first.close()
    webml.rand(3, device=device)
    second = await Trainer.resume(Run(folder), device=device)
    assert (reason, second.step) == ("stopped", 5)
    assert await second.train() == "finished"
    second.close()
    return [
        (trainer.history, await small_gpt.weights_of(trainer.model))
        for trainer in (straight, second)
    ]


@pytest.mark.backends("cpu")
def test_a_resumed_run_ends_as_an_uninterrupted_one(run, tmp_path):
    (history, weights), (resumed_history, resumed) = run(straight_and_resumed, tmp_path, {})
    small_gpt.assert_same_weights(weights, resumed)
    assert history == resumed_history
    assert [step for step, _ in history["samples"]] == [0, 5, 10]


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_lora_run_resumes_too(tmp_path, precision):
    base = str(small_gpt.write_model(tmp_path / "base"))
    changes = {"init": base, "lora_rank": 2, "precision": precision}
    (_, weights), (_, resumed) = asyncio.run(straight_and_resumed("cpu", tmp_path / "run", changes))
    small_gpt.assert_same_weights(weights, resumed)


async def losses(device, **changes):
    trainer = await Trainer.create(TEXT, SETTINGS.replace(**changes), device=device)
    await trainer.train()
    return trainer.history["train"]


def test_the_alias_does_not_change_a_run(monkeypatch):
    expected = asyncio.run(losses("cpu", dropout=0.2))
    monkeypatch.setattr("webml.core.flavor.is_pytorch", True)
    assert asyncio.run(losses("cpu", dropout=0.2)) == expected


async def losses_across_a_resume(device, folder):
    settings = WITH_DROPOUT.replace(validate_every=5)
    first = await Trainer.create(TEXT, settings, device=device, run=Run(folder))
    with contextlib.closing(first):
        await first.train(lambda event: event["step"] == 5 and first.stop())
    with contextlib.closing(await Trainer.resume(Run(folder), device=device)) as second:
        assert second.step == 5
        await second.train()
    return second.history["train"]


@pytest.mark.slow
def test_captured_recomputed_and_resumed_steps_draw_the_dropout_of_the_cpu(run_gpu, tmp_path):
    expected = asyncio.run(losses("cpu", dropout=0.2))
    assert abs(np.subtract(expected, asyncio.run(losses("cpu")))).max() > 1e-2
    np.testing.assert_allclose(run_gpu(losses_across_a_resume, tmp_path), expected, atol=1e-4)


async def bridge_calls_of_a_step(device):
    trainer = await Trainer.create(TEXT, WITH_DROPOUT, device=device)
    await trainer.train()
    batch = trainer.data.batch(0, WITH_DROPOUT.batch_size, device)
    before = webml.webgpu.stats()["bridge_calls"]
    trainer._optimization.step(*batch, learning_rate=0.001)
    return webml.webgpu.stats()["bridge_calls"] - before


@pytest.mark.backends("wgpu")
def test_a_step_is_replayed_in_one_bridge_call(run_gpu):
    assert run_gpu(bridge_calls_of_a_step) == 1


async def mixed_precision(device, folder):
    (history, weights), (_, resumed) = await straight_and_resumed(
        device, folder, {"precision": "float16"}
    )
    small_gpt.assert_same_weights(weights, resumed)
    return history["train"]


@pytest.mark.backends("cpu")
def test_mixed_precision_follows_float32_and_resumes(run, tmp_path):
    difference = np.subtract(
        run(mixed_precision, tmp_path), asyncio.run(losses("cpu", dropout=0.2))
    )
    assert 1e-6 < abs(difference).max() < 0.02


async def stop_from_another_task(device):
    trainer = await Trainer.create(TEXT, WITH_DROPOUT.replace(steps=10**6), device=device)
    events = []
    training = asyncio.ensure_future(trainer.train(events.append))
    while trainer.step < 4 and not training.done():
        await asyncio.sleep(0)
    asked = trainer.step
    trainer.stop()
    return await training, trainer.step - asked, events, trainer.history["train"]


def test_other_tasks_run_and_can_stop_it(run):
    reason, extra_steps, events, history = run(stop_from_another_task)
    assert reason == "stopped"
    assert extra_steps <= 33
    assert [loss for event in events for loss in event["losses"]] == history
    assert events[-1]["tokens_per_second"] > 0


async def diverge(device, folder):
    settings = SETTINGS.replace(checkpoint_seconds=0.0)
    trainer = await Trainer.create(TEXT, settings, device=device, run=Run(folder))

    def ruin_the_next_update(event):
        if event == {"kind": "checkpoint", "step": 3}:
            trainer._optimization.optimizer.state[trainer.model.ln_f.bias]["exp_avg"].fill_(
                math.nan
            )

    with pytest.raises(NonFiniteLossError, match="nan at step 4"):
        await trainer.train(ruin_the_next_update)
    with pytest.raises(RuntimeError, match="resume from the last checkpoint"):
        await trainer.train()
    trainer.close()
    resumed = await Trainer.resume(Run(folder), device=device)
    with contextlib.closing(resumed):
        return resumed.step, await resumed.evaluate(64)


@pytest.mark.backends("cpu")
def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(run, tmp_path):
    step, loss = run(diverge, tmp_path)
    assert step == 3
    assert math.isfinite(loss)


def test_a_run_that_diverged_goes_on_at_a_lower_rate_and_keeps_it(tmp_path):
    async def recover():
        settings = SETTINGS.replace(learning_rate=1e30, clip_norm=0)
        first = await Trainer.create(TEXT, settings, device="cpu", run=Run(tmp_path))
        with contextlib.closing(first), pytest.raises(NonFiniteLossError):
            await first.train()
        (await Trainer.resume(Run(tmp_path), device="cpu", learning_rate=0.01)).close()
        with contextlib.closing(await Trainer.resume(Run(tmp_path), device="cpu")) as second:
            await second.train()
        return second.history["train"]

    assert asyncio.run(recover()) == asyncio.run(losses("cpu", clip_norm=0))


def test_samples_start_from_the_first_word():
    trainer = asyncio.run(Trainer.create(f"+---+\n| 1 |\n{TEXT}", SETTINGS, device="cpu"))
    assert trainer.settings.sample_prompt == "The"


def test_the_best_checkpoint_outlives_worse_ones(tmp_path):
    async def overfit():
        text = "abcabd" * 30 + "abdcba" * 3 + "dd"
        settings = SETTINGS.replace(steps=40, validate_every=4)
        trainer = await Trainer.create(text, settings, device="cpu", run=Run(tmp_path))
        await trainer.train(lambda event: event["step"] == 28 and trainer.stop())
        trainer.close()
        trainer = await Trainer.resume(Run(tmp_path), device="cpu")
        await trainer.train()
        trainer.close()
        trainer.model, _ = await Run(tmp_path).load_model("best")
        return (
            trainer.history["validation"],
            await trainer.evaluate(),
            await Run(tmp_path).summary(),
        )

    curve, loss, summary = asyncio.run(overfit())
    step, least = min(curve[1:], key=lambda point: point[1])
    assert step < 28
    assert (summary["best_step"], summary["best_loss"], summary["step"]) == (step, least, 40)
    assert loss == pytest.approx(least)


@pytest.mark.parametrize("fixture", ["run-v1", "run-v2"])
def test_a_run_of_each_version_resumes_and_then_has_checksums(tmp_path, fixture):
    async def resume():
        shutil.copytree(FIXTURES / fixture, tmp_path / "run")
        with contextlib.closing(await Trainer.resume(Run(tmp_path / "run"), device="cpu")) as old:
            assert old.step == 3
            await old.train()
        text = old.tokenizer.decode(old.data.tokens)
        new = await Trainer.create(text, old.settings, device="cpu")
        await new.train()
        return old.history["train"], new.history["train"]

    np.testing.assert_allclose(*asyncio.run(resume()), atol=1e-4)
    asyncio.run(Trainer.resume(Run(tmp_path / "run"), device="cpu")).close()
    tokens = tmp_path / "run/checkpoints/tokens.safetensors"
    tokens.write_bytes(tokens.read_bytes()[:-8] + bytes(8))
    with pytest.raises(FormatError, match="tokens.safetensors is damaged"):
        asyncio.run(Trainer.resume(Run(tmp_path / "run"), device="cpu"))


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("lora", [False, True])
def test_the_script_takes_the_same_steps(tmp_path, monkeypatch, lora, precision):
    monkeypatch.chdir(tmp_path)
    name = 'it\'s "a" text.txt'
    Path(name).write_text(TEXT, "utf-8")
    settings = SETTINGS.replace(dropout=0.1, seed=3, precision=precision, sample_prompt="The '")
    if lora:
        base = str(small_gpt.write_model(tmp_path / "base"))
        settings = settings.replace(
            init=base, lora_rank=2, micro_batch_size=3, activation_checkpointing=True
        )
    trainer = asyncio.run(Trainer.create(read_text(name), settings))
    asyncio.run(trainer.train())
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(trainer.script(), {})
    printed = [float(line.split()[-1]) for line in output.getvalue().split("\n")[:10]]
    np.testing.assert_allclose(printed, trainer.history["train"], atol=1e-4)
    assert GPT2.from_pretrained("model").config.n_layer == 2


def test_a_resumed_runs_script_reads_the_text_in_the_encoding_that_was_chosen(
    tmp_path, monkeypatch
):
    async def resumed_script():
        text = read_text("a.txt", encoding="mac-roman")
        (await Trainer.create(text, SETTINGS, device="cpu", run=Run("run"))).close()
        with contextlib.closing(await Trainer.resume(Run("run"), device="cpu")) as trainer:
            return trainer.script()

    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text(TEXT, "mac-roman")
    exec(asyncio.run(resumed_script()), program := {})
    assert program["text"] == TEXT != read_text("a.txt").content


def test_the_estimate_counts_parameters_without_the_weights(tmp_path):
    assert asyncio.run(estimate_memory(PRESETS["gpt2"]))["parameters"] == 124_439_808
    (small_gpt.write_model(tmp_path) / "model.safetensors").unlink()
    full, lora = (
        asyncio.run(estimate_memory(PRESETS[name].replace(init=str(tmp_path))))
        for name in ("finetune", "lora")
    )
    assert full["parameters"] == sum(weight.size for weight in small_gpt.random_weights().values())
    assert lora["trainable_parameters"] == 2 * 8 * 16 * 24
    assert lora["total"] < full["total"]


async def whole_session(folder):
    await webml.webgpu.init()
    store = await RunStore.open()
    run = await store.create("without JSPI")
    settings = SETTINGS.replace(init=str(folder), steps=2, validate_every=2, sample_every=2)
    trainer = await Trainer.create(TEXT, settings, device="webgpu", run=run)
    await trainer.train()
    trainer.close()
    trainer = await Trainer.resume(run, device="webgpu", steps=3)
    await trainer.train()

    import js

    files = [js.File.new(js.Array.of(await trainer.export_model()), "model.zip")]
    model = await GPT2.from_pretrained_async(files, "webgpu")
    stream = stream_text(model, await load_tokenizer_async(files), "The", 6, 0.8, seed=0)
    with pytest.raises(RuntimeError, match="async for"):
        list(stream)
    return "".join([piece async for piece in stream]), trainer.history["samples"][-1]


async def lose_the_device():
    from webml.backends.webgpu import backend

    def destroy(event):
        if event == {"kind": "checkpoint", "step": 2}:
            backend.device.executor.close()

    run = await (await RunStore.open()).create("lost")
    settings = SETTINGS.replace(checkpoint_seconds=0.0)
    lost = await Trainer.create(TEXT, settings, device="webgpu", run=run)
    with contextlib.closing(lost), pytest.raises(webml.webgpu.DeviceLostError):
        await lost.train(destroy)
    await webml.webgpu.reset()
    resumed = await Trainer.resume(run, device="webgpu")
    saved, _ = await run.load_model()
    small_gpt.assert_same_weights(*[await small_gpt.weights_of(m) for m in (resumed.model, saved)])
    return resumed.step


@pytest.mark.slow
def test_chromium_without_jspi_does_everything_and_survives_a_lost_device(new_tab, tmp_path):
    with new_tab(prelude=NO_JSPI) as tab:
        text, sample = tab.call(whole_session, small_gpt.write_model(tmp_path))
        assert [3, text] == sample
        assert tab.call(lose_the_device) == 2


async def tunings_of_runs(device, folder):
    """The cores in force at each step: of a run, of a stopped one, and of that one resumed."""
    await webml.webgpu.init()
    tuner, seen = backend.tuner, []
    queue = Trainer._queue

    def note(trainer, step):
        seen.append(backend.device.target.tuning.cores)
        queue(trainer, step)

    def measuring(cores):
        text = choices.encode(backend.device.adapter, tuner.built_in._replace(cores=cores))
        return mock.patch.object(webml.webgpu, "tune", mock.AsyncMock(return_value=text))

    first = await Trainer.create(TEXT, WITH_DROPOUT, device=device, run=Run(folder))
    weights = sum(weight.numel() for weight in first.model.parameters())
    three_steps = 18 * weights * SETTINGS.batch_size * SETTINGS.context
    with (
        mock.patch.object(Trainer, "_queue", note),
        mock.patch("webml.training.tuning._OPERATIONS", three_steps),
    ):
        with measuring(7):
            await first.train(lambda event: event["step"] >= 4 and first.stop())
        first.close()
        stopped = first.step
        with (
            measuring(9),
            contextlib.closing(await Trainer.resume(Run(folder), device=device)) as second,
        ):
            await second.train()
        # As on another GPU.
        third = await Trainer.resume(Run(folder), device=device, steps=SETTINGS.steps + 2)
        third._optimization.tuning = third._optimization.tuning.replace("webml-", "other-")
        with measuring(9), contextlib.closing(third):
            await third.train()
    return stopped, [*seen, backend.device.target.tuning.cores], tuner.built_in.cores


@pytest.mark.backends("chromium")
def test_a_run_takes_its_gpus_tuning_at_a_fixed_step_and_keeps_it(run_gpu, tmp_path):
    stopped, seen, built_in = run_gpu(tunings_of_runs, tmp_path)
    assert 3 < stopped < SETTINGS.steps
    assert seen == [built_in] * 3 + [7] * (SETTINGS.steps - 3) + [built_in, 9, built_in]
