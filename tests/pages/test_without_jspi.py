"""Ordinary blocking reads in a browser that has WebGPU and no JSPI, as Safari 26 does."""

import asyncio
import io

import numpy as np
import pytest
from endless import recurse_endlessly
from preludes import LIKE_SAFARI_26
from test_docs_examples import EXAMPLES, GALLERY, WITHOUT_TENSORS, prepare, run_entry

import webml
from webml import webgpu


@pytest.fixture(scope="module")
def safari_tab(new_tab):
    with new_tab(prelude=LIKE_SAFARI_26) as tab:
        yield tab


async def read_in_every_way():
    from pyodide.ffi import can_run_sync

    assert not can_run_sync()
    x = webml.ones(3, device="webgpu")
    assert (x + x).tolist() == [2, 2, 2]
    assert webgpu.info()["self_test"] == "passed"

    # Larger than the mailbox, and no multiple of it.
    values = np.arange(2_500_001, dtype=np.float32)
    large = webml.from_numpy(values).to("webgpu")
    waiting = asyncio.ensure_future(large.read())
    await asyncio.sleep(0)
    # The answer for the task that waits arrives while this one is blocked.
    np.testing.assert_array_equal(large.cpu(), values)
    np.testing.assert_array_equal(await waiting, values)
    np.testing.assert_array_equal(await large.read(), values)

    # A call that is written as a coroutine blocks too, if it waits for nothing but the GPU.
    file = io.BytesIO()
    webml.save({"x": x + 1}, file)
    file.seek(0)
    assert webml.load(file, "webgpu")["x"].tolist() == [2, 2, 2]

    with webml.profile() as recording:
        (x + x).tolist()
    assert sum(kernel.count for kernel in recording.kernels) == 1

    with pytest.raises(IndexError):
        x[webml.tensor([7], device="webgpu")].item()
    # Where Python cannot block, this much unread work is refused.
    step = webml.capture(lambda: x.add_(x * 0 + 1))
    for _ in range(4200):
        step()
    assert x[0].item() == 4201

    await webgpu.reset()
    with pytest.raises(webgpu.DeviceLostError):
        x.tolist()
    assert webml.tensor([5.0], device="webgpu").item() == 5


def test_reads_block_through_a_second_worker(safari_tab):
    safari_tab.call(read_in_every_way)


def generate():
    from webml.models import GPT2, GPT2Config

    config = GPT2Config(vocab_size=16, n_positions=16, n_embd=32, n_layer=1, n_head=1)
    model, prompt = GPT2(config, device="cpu"), webml.tensor([[1, 2]])
    expected = model.generate(prompt, 3, temperature=0).tolist()
    assert model.to("webgpu").generate(prompt.to("webgpu"), 3, temperature=0).tolist() == expected


@pytest.mark.slow
def test_a_model_generates_without_an_await(safari_tab):
    safari_tab.call(generate)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(GALLERY.keys() - WITHOUT_TENSORS))
def test_a_gallery_entry_runs(safari_tab, name):
    helpers = {each.name: each.read_text("utf-8") for each in EXAMPLES.glob("_*.py")}
    safari_tab.call(prepare, "gpu")
    error, kernels = safari_tab.call(run_entry, GALLERY[name].read_text("utf-8"), helpers)
    assert error is None, error["traceback"]
    assert kernels > 0


def test_recursion_raises_on_the_smaller_stack_of_a_worker(safari_tab):
    assert safari_tab.call(recurse_endlessly) == 800


def has_a_relay():
    import js

    return getattr(js, "webmlRelay", None) is not None


def test_a_browser_with_jspi_has_no_second_worker(tab):
    assert not tab.call(has_a_relay)
