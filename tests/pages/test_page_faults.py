"""The training page in browsers that lack something, and when the GPU or Python fails."""

import re

import pytest
import small_gpt
from page_driver import QUICK, TrainingPage, expect, exported_weights
from page_driver import hub as hub
from preludes import NO_JSPI, NO_WEBGPU

TEXT = {"cafe.txt": small_gpt.TEXT.encode()}
# An exception from the clock unwinds through the interpreter's C code, which is fatal.
KILL_PYTHON = """() => {
    addEventListener("unhandledrejection", (event) => event.preventDefault());
    const now = performance.now;
    performance.now = () => {
        if (!new Error().stack.includes("wasm")) return now.call(performance);
        performance.now = now;
        throw new Error("the clock broke");
    };
}"""


def lose_the_device_at(method):
    """Return JavaScript that destroys the GPU device when ``method`` is next called on it."""
    return f"""() => {{
        const original = GPUDevice.prototype.{method};
        GPUDevice.prototype.{method} = function (...values) {{
            GPUDevice.prototype.{method} = original;
            this.destroy();
            return original.apply(this, values);
        }};
    }}"""


def let_any_size_start(app):
    """A run that fills a real GPU cannot be foreseen, and this is the only quick way to one."""
    app.run_python(
        "import asyncio, webml.training.preparation as preparation\n"
        "preparation.require_fit = lambda *_, **__: asyncio.sleep(0)",
    )


def test_without_jspi_a_full_gpu_and_a_lost_one_are_explained(page, site_url):
    app = TrainingPage(page, site_url, NO_JSPI)
    assert app.in_worker("'Suspending' in WebAssembly") is False
    expect(app["#device"]).to_contain_text("WebGPU")
    app.choose_text(TEXT)
    for setting, value, message in [
        ("n_layer", 99_999_999, "Layers (99,999,999) is too large"),
        ("n_embd", 100_000, "Width (100,000) is too large"),
    ]:
        app.configure(**{setting: value})
        expect(app["#estimate-error"]).to_contain_text(message)
        app.press("Train")
        expect(app["#run-notices"]).to_contain_text(message)
        app.press("Reset to the defaults")

    let_any_size_start(app)
    app.configure(n_embd=65536)
    app.press("Train")
    expect(app["#run-notices"]).to_contain_text(re.compile(r"Out of GPU memory: .*\d.* Try a"))

    app.press("Reset to the defaults")
    app.in_worker(lose_the_device_at("createShaderModule"))
    app.press("Train")
    expect(app["#notices"]).to_contain_text(re.compile("device was lost.*Try again"))
    expect(app["#train"]).to_be_enabled()


@pytest.mark.slow
def test_without_jspi_the_page_works_and_outlives_its_device(page, site_url, hub, tmp_path):
    app = TrainingPage(page, site_url, NO_JSPI)
    app.choose_text(TEXT)
    let_any_size_start(app)
    app.configure(n_embd=65536)
    app.press("Train")
    expect(app["#run-notices"]).to_contain_text("Out of GPU memory")

    app.start_from_hub("Full")
    app.configure(**QUICK, steps=4, checkpoint_seconds=0, validate_every=0, sample_every=0)
    app.when_saving(2, lose_the_device_at("createCommandEncoder"))
    app.press("Train")
    expect(app["#run-notices"]).to_contain_text(re.compile("device was lost.*step 1 is safe"))
    expect(app["#run-status"]).to_have_text("Interrupted")
    app.press("Resume from the checkpoint")
    app.wait_for_status("Finished")
    resumed = exported_weights(app.export("Latest model", tmp_path / "resumed"))
    assert len(app.generate("The", 3)) == 3
    app["#attention summary"].click()
    expect(app["#attention-map td"].first).to_be_visible()

    app.train("cafe-small-gpt 2")
    app.wait_for_status("Finished")
    unbroken = exported_weights(app.export("Latest model", tmp_path / "unbroken"))
    small_gpt.assert_same_weights(resumed, unbroken)


def test_python_is_restarted_when_it_dies(page, site_url):
    app = TrainingPage(page, site_url, NO_WEBGPU)
    app.choose_text(TEXT)
    app.configure(steps=100_000, sample_every=0, checkpoint_seconds=0)
    app.when_saving(2, KILL_PYTHON)
    app.press("Train")
    expect(app["#run-notices"]).to_contain_text(re.compile("Python died.*was restarted"))
    died_at = app.step
    app.press("Resume from the checkpoint")
    app.wait_for_step(died_at + 1)
    app.stop()


def hang_at(app, step):
    """Makes a step keep Python busy for good, as a large one does for minutes on the CPU."""
    app.run_python(f"""
from webml.training import Trainer
def queue(self, step, original=Trainer._queue):
    if step == {step} and step > self._reported_step:
        self._pace.measure(1, 1)
        self._report()
    while step == {step}:
        pass
    original(self, step)
Trainer._queue = queue
""")


@pytest.mark.slow
def test_stop_ends_a_step_that_python_does_not_come_back_from(page, site_url):
    app = TrainingPage(page, site_url, NO_WEBGPU)
    app.choose_text(TEXT)
    app.configure(steps=5, sample_every=0, checkpoint_seconds=3600)
    hang_at(app, 0)
    app.train("cafe-micro")
    expect(app["#validation-loss"]).not_to_have_text("–")
    app.stop()
    expect(app["#run-notices"]).to_contain_text("Python was restarted")
    app.wait_until_ready()

    # Steps that are not saved are the user's to give up.
    hang_at(app, 3)
    app.press("Resume", app["#run"])
    app.wait_for_step(3)
    app.press("Stop")
    expect(app["#run-notices"]).to_contain_text("goes back to the checkpoint at step 0")
    assert app.step == 3
    app.press("Stop now")
    app.wait_for_status("Stopped")
    assert app.step == 0
    app.press("Resume", app["#run"])
    app.wait_for_status("Finished")


def test_a_failed_start_can_be_tried_again_and_storage_is_optional(page, site_url, tmp_path):
    page.context.route("**/runtime/manifest.json", lambda route: route.fulfill(status=503), times=1)
    no_storage = "delete StorageManager.prototype.getDirectory;"
    app = TrainingPage(page, site_url, NO_WEBGPU + no_storage, wait=False)
    expect(app["#notices"]).to_contain_text(re.compile("Python could not start.*503"))
    app.press("Try again")
    app.wait_until_ready()
    expect(app["#storage-notices"]).to_contain_text("no storage")

    app.configure(steps=3, sample_every=0)
    app.train("reference-micro")
    app.wait_for_status("Finished")
    expect(app["#run-detail"]).to_contain_text("not saved")
    assert exported_weights(app.export("Latest model", tmp_path / "model"))
