"""The training page: runs that outlast the tab, and leaving with a model."""

import numpy as np
import pytest
import small_gpt
from page_driver import HUB_NAME, QUICK, TrainingPage, expect, exported_weights
from page_driver import hub as hub
from paths import FIXTURES
from preludes import NO_JSPI, NO_WEBGPU

import webml
from webml.models import GPT2

TEXT = {"cafe.txt": small_gpt.TEXT.encode()}
RUN = "cafe-small-gpt"
HANG_IN_MID_FILE = """(stream, done) => {
    const write = stream.write.bind(stream);
    stream.write = (header) => {
        stream.write = () => new Promise(done);
        return write(header);
    };
}"""
DAMAGE_THE_COPY = """async () => {
    let folder = await navigator.storage.getDirectory();
    for (const name of ["webml", "runs", "copy", "checkpoints"]) {
        folder = await folder.getDirectoryHandle(name);
    }
    const file = await folder.getFileHandle("last.safetensors");
    const stream = await file.createWritable({ keepExistingData: true });
    await stream.write({ type: "write", position: 50_000, data: new Uint8Array(4096) });
    await stream.close();
}"""


def test_a_run_survives_reloads_and_ends_as_an_unbroken_one(page, site_url, hub, tmp_path):
    def plan():
        app.choose_text(TEXT)
        app.start_from_hub("Full")
        app.configure(**QUICK, steps=6, dropout=0.1, validate_every=0, checkpoint_seconds=0)

    app = TrainingPage(page, site_url, NO_WEBGPU + NO_JSPI)
    plan()
    app.when_saving(3, HANG_IN_MID_FILE)
    app.train(RUN)
    app.in_worker("self.hasHappened")
    app.wait_for_step(3)
    assert "model.safetensors" in hub
    hub.clear()

    app.reload()
    expect(app.saved(HUB_NAME)).to_contain_text("Downloaded model")
    app.press("Open", app.saved(RUN))
    app.wait_for_status("Stopped")
    assert app.step == 2
    app.press("Resume", app["#run"])
    app.wait_for_status("Finished")
    resumed = app.export("Latest model", tmp_path / "resumed")

    plan()
    app.train(f"{RUN} 2")
    app.wait_for_status("Finished")
    unbroken = app.export("Latest model", tmp_path / "unbroken")
    small_gpt.assert_same_weights(exported_weights(resumed), exported_weights(unbroken))
    assert "model.safetensors" not in hub

    ids = small_gpt.random_ids(2, 16)
    logits = np.array(
        app.run_python(
            "import training_page, webml\n"
            f"training_page._trainer().model.eval()(webml.tensor({ids.tolist()})).tolist()",
        )
    )
    np.testing.assert_allclose(small_gpt.reference_logits(unbroken, ids), logits, atol=1e-4)
    assert abs(small_gpt.reference_logits(tmp_path / "small-gpt", ids) - logits).max() > 1

    app.press("Delete", app.saved(HUB_NAME))
    expect(app.saved(HUB_NAME)).to_be_hidden()


def test_runs_are_guarded_exported_imported_and_deleted(page, site_url, hub, tmp_path):
    app = TrainingPage(page, site_url, NO_WEBGPU)
    app.choose_text(TEXT)
    app.start_from_hub("Full")
    app.configure(**QUICK, steps=6, validate_every=3)
    app.train(RUN)
    app.wait_for_status("Finished")
    first = exported_weights(app.export("Latest model", tmp_path / "first"))
    archive = app.export("Whole run", tmp_path / "copy.zip")
    best = GPT2.from_pretrained(app.export("Best model", tmp_path / "best.zip", saved=RUN))
    assert best(webml.tensor([[1]])).shape == (1, 1, small_gpt.CONFIG.vocab_size)

    other = TrainingPage(page.context.new_page(), site_url)
    expect(other.saved(RUN)).to_contain_text("open in another tab")
    other.press("Open", other.saved(RUN))
    expect(other["#run-notices"]).to_contain_text("in use by another tab")
    other.page.close()

    app.choose("Import a run", tmp_path / "best.zip")
    expect(app["#storage-notices"]).to_contain_text("choose Local files")
    app.press("Start from it")
    expect(app["#model-files-name"]).to_have_text("best.zip")
    app.choose("Files or a zip", archive)
    expect(app["#estimate-error"]).to_contain_text("press Import a run")
    app.choose("Import a run", tmp_path / "small-gpt/tokenizer.json")
    expect(app["#storage-notices"]).to_contain_text("Export writes as Whole run")
    app.choose("Import a run", archive)
    expect(app.saved("copy")).to_contain_text("Step 6 of 6")
    app.press("Delete", app.saved(RUN))
    app.press("Cancel")
    app.press("Delete", app.saved(RUN))
    app.press("Delete", app["#question-dialog"])
    expect(app.saved(RUN)).to_be_hidden()
    expect(app["#run-name"]).to_have_text("No run yet")

    app.press("Open", app.saved("copy"))
    app.wait_for_status("Finished")
    app.press("Train more")
    page.get_by_label("More steps").fill("4")
    app.press("Go on")
    expect(app.saved("copy")).to_contain_text("Step 10 of 10")
    app.wait_for_status("Finished")
    longer = exported_weights(app.export("Latest model", tmp_path / "longer"))
    assert not np.array_equal(longer["transformer.wte.weight"], first["transformer.wte.weight"])

    app.in_worker(DAMAGE_THE_COPY)
    app.press("Train more")
    page.get_by_label("More steps").fill("1")
    app.press("Go on")
    expect(app["#run-notices"]).to_contain_text("last.safetensors is damaged")
    app.press("Go on from the best model")
    expect(app["#run-notices"]).to_contain_text("goes on from its best checkpoint")
    expect(app.saved("copy")).to_contain_text("Step 11 of 11")
    app.wait_for_status("Finished")

    app.choose("Import a run", list((FIXTURES / "run-v1/checkpoints").iterdir()))
    app.press("Resume", app.saved("imported"))
    expect(app.saved("imported")).to_contain_text("Step 6 of 6")
    app.press("Show the Python")
    expect(app["#script"]).to_contain_text("another text than today's default_text()")


def test_a_full_quota_leaves_the_last_checkpoint_whole(page, site_url, hub, tmp_path):
    def set_quota(**size):
        origin = site_url.rstrip("/")
        devtools.send("Storage.overrideQuotaForOrigin", {"origin": origin, **size})

    devtools = page.context.new_cdp_session(page)
    app = TrainingPage(page, site_url, NO_WEBGPU)
    app.choose_text(TEXT)
    app.start_from_hub("Full")
    app.configure(**QUICK, steps=100_000, validate_every=0, checkpoint_seconds=3600)
    app.train(RUN)
    app.wait_for_step(1)
    app.stop()
    saved_step = app.step
    saved = exported_weights(app.export("Latest model", tmp_path / "saved"))

    set_quota(quotaSize=1)
    app.press("Resume", app["#run"])
    app.wait_for_step(saved_step + 1)
    app.stop()
    expect(app["#run-notices"]).to_contain_text("storage for this site is full")
    expect(app["#run-detail"]).to_contain_text(f"saved at step {saved_step}")
    unsaved = exported_weights(app.export("Latest model", tmp_path / "unsaved"))
    assert not np.array_equal(unsaved["transformer.wte.weight"], saved["transformer.wte.weight"])

    app.configure(steps=2)
    app.press("Train")
    app.press("Discard")
    app.press("Train without saving")
    app.press("Discard")
    app.wait_for_status("Finished")
    expect(app["#run-detail"]).to_contain_text("not saved")
    kept = exported_weights(app.export("Latest model", tmp_path / "kept", saved=RUN))
    small_gpt.assert_same_weights(kept, saved)


@pytest.mark.slow
def test_distilgpt2_is_fine_tuned_and_opens_in_transformers(tmp_path, browser, site_url):
    import torch
    from conftest import CONFIG
    from transformers import AutoModelForCausalLM, AutoTokenizer

    # A private window keeps its storage in memory, and has too little of it.
    profile = browser.browser_type.launch_persistent_context(tmp_path / "profile", **CONFIG.LAUNCH)
    with profile:
        profile.set_default_timeout(CONFIG.SLOW_CALL_TIMEOUT * 1000)
        app = TrainingPage(profile.new_page(), site_url)
        app.choose_text(TEXT)
        app["#origin"].select_option("distilgpt2")
        app.page.get_by_role("radio", name="Full").check()
        app.configure(steps=3, context=16, warmup_steps=0, validate_every=0, sample_every=0)
        app.train("cafe-distilgpt2")
        app.wait_for_status("Finished")
        folder = app.export("Latest model", tmp_path / "exported")
        app.generate("The café had", 1, temperature=0)
        shown = app["#alternatives li"].evaluate_all(
            "(all) => all.map(({ style }) => +style.getPropertyValue('--probability'))"
        )

    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt, text = (torch.tensor([tokenizer.encode(s)]) for s in ("The café had", small_gpt.TEXT))
    tuned = AutoModelForCausalLM.from_pretrained(folder)
    original = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    with torch.no_grad():
        likeliest = tuned(prompt).logits[0, -1].softmax(-1).topk(5).values
        before, after = (m(text[:, :16], labels=text[:, :16]).loss for m in (original, tuned))
    print(f"loss {before:.3f} -> {after:.3f}; {shown} in the page, {likeliest} in transformers")
    np.testing.assert_allclose(shown, likeliest, atol=1e-3)
    assert after < before - 0.2
