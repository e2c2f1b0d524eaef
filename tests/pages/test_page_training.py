"""The training page: training, looking at the model, and the form."""

import re
import runpy

import numpy as np
import pytest
import small_gpt
from page_driver import HUB_NAME, QUICK, TrainingPage, expect, exported_weights
from page_driver import hub as hub
from preludes import NO_WEBGPU

MARKUP = "<script>window.wasRun=1</script><img src=x onerror=window.wasRun=1>"


# Writing text compiles kernels of its own. The other journeys check it on the CPU.
@pytest.mark.parametrize("writes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_train_lowers_the_loss_on_webgpu(page, site_url, writes):
    requested = []
    page.context.on("request", lambda request: requested.append(request.url))
    held = []
    page.context.route("**/runtime/manifest.json", lambda route: held.append(route), times=1)
    # Nothing here may wait for the part of webml that comes last.
    page.context.route("**/runtime/webml-late-*", lambda route: route.abort())
    app = TrainingPage(page, site_url, wait=False)
    # The form does not wait for Python, which cannot start without its manifest.
    expect(page.get_by_label("Steps", exact=True)).to_be_visible()
    expect(page.get_by_role("radio", name="Micro")).to_be_attached()
    while not held:
        page.wait_for_timeout(20)
    held[0].continue_()
    app.wait_until_ready()
    expect(app["#device"]).to_contain_text("WebGPU")
    expect(app["#estimate-total"]).to_contain_text("iB")

    if not writes:
        app.configure(sample_every=0, validate_every=0)
    app.press("Train")
    app.wait_for_step(1)
    first = float(app["#training-loss"].inner_text())
    app.wait_for("""(first) => +$("#training-loss").textContent < first - 0.7""", first)
    expect(app["#speed"]).to_have_text(re.compile(r"\d"))
    expect(app["#memory"]).to_have_text(re.compile(r"\d [KMG]iB"))
    expect(app["#time-left"]).to_have_text(re.compile(r"\d"))
    app.stop()

    expect(app["#run-detail"]).to_contain_text(f"saved at step {app.step}")
    if writes:
        expect(app["#sample-before"]).not_to_be_empty()
        assert len("".join(app.generate("The ", 8))) == 8
    assert all(url.removeprefix("blob:").startswith(site_url) for url in requested)
    assert not any("chardet" in url for url in requested)


def test_what_the_model_learns_is_shown_as_transformers_has_it(page, site_url, hub, tmp_path):
    import torch
    from transformers import AutoTokenizer

    app = TrainingPage(page, site_url, NO_WEBGPU)
    expect(app["#device"]).to_contain_text("CPU")
    expect(app["#notices"]).to_contain_text("no WebGPU")
    (tmp_path / "café menu.txt").write_text(small_gpt.TEXT, "mac-roman")
    app.choose("Choose text files", tmp_path / "café menu.txt")
    expect(app["#text-notices"]).to_contain_text("is not UTF-8")
    expect(app["#text-preview"]).not_to_contain_text("café")
    app.choose_encoding("Western (Mac Roman)")
    expect(app["#text-preview"]).to_contain_text("café")
    expect(app["#text-notices"]).to_be_empty()
    app["#origin"].select_option("files")
    app.press("Train")
    expect(app["#estimate-error"]).to_contain_text("Choose the files")
    app.choose("Choose a folder", tmp_path / "small-gpt")
    expect(app["#estimate-detail"]).to_contain_text("trained")
    app.configure(**QUICK, steps=9, sample_every=3, validate_every=3, sample_prompt="The café")
    app.train("café menu-small-gpt-lora")
    app.wait_for_status("Finished")
    assert hub == []

    expect(app["#sample-before b"]).to_have_text("The café")
    expect(app["#sample-step"]).to_have_text("At step 9")
    app["#sample-slider"].press("ArrowLeft")
    expect(app["#sample-step"]).to_have_text("At step 6")
    app["#chart"].hover()
    expect(app["#chart-readout"]).to_contain_text(re.compile(r"Step \d · training \d"))

    folder = app.export("Latest model", tmp_path / "exported")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = tokenizer.encode("The café had")
    app.generate("The café had", 2, temperature=0)
    with torch.no_grad():
        reference = small_gpt.reference_model(folder)(torch.tensor([ids]), output_attentions=True)
    likeliest = reference.logits[0, -1].softmax(-1).topk(5).values.numpy()
    np.testing.assert_allclose(styles(app["#alternatives li"], "probability"), likeliest, atol=1e-4)
    surprise = np.log(likeliest[0]) / np.log(1e-3)
    assert styles(app["#output span"], "surprise")[0] == pytest.approx(surprise, abs=1e-3)
    app["#output"].press("ArrowRight")
    expect(app["#alternatives"]).to_contain_text("token 2")

    app["#attention summary"].click()
    expect(app["#attention-map td"].first).to_be_visible()
    app["#layer"].select_option("1")
    app["#head"].select_option("1")
    expect(app["#attention-map"]).to_have_attribute("aria-busy", "false")
    shown = styles(app["#attention-map tr"].nth(len(ids) - 1).locator("td"), "weight")
    np.testing.assert_allclose(shown, reference.attentions[1][0, 1, -1].sqrt(), atol=1e-3)

    app.press("Show the Python")
    expect(app["#script .keyword"].first).to_have_text("import")
    with page.expect_download() as download:
        app.press("Download")
    assert download.value.path().read_text("utf-8") == app["#script"].text_content()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        runpy.run_path(str(download.value.path()))
    by_script = exported_weights(tmp_path / "model")
    for name, weight in exported_weights(folder).items():
        np.testing.assert_allclose(by_script[name], weight, atol=2e-3, err_msg=name)
    page.keyboard.press("Escape")

    app["#origin"].select_option("hub")
    app["#hub-name"].fill(HUB_NAME)
    app["#hub-name"].blur()
    app["#prompt-model"].select_option(label=HUB_NAME)
    app.generate("The café had", 1, temperature=0)
    before = small_gpt.reference_logits(tmp_path / "small-gpt", [ids])[0, -1]
    likeliest = torch.from_numpy(before).softmax(-1).topk(5).values.numpy()
    np.testing.assert_allclose(styles(app["#alternatives li"], "probability"), likeliest, atol=1e-4)


def styles(elements, name):
    read = "(all, name) => all.map(({ style }) => +style.getPropertyValue(`--${name}`))"
    return elements.evaluate_all(read, name)


def test_bad_input_is_explained_and_markup_stays_text(new_page, site_url, hub, tmp_path):
    page = new_page(viewport={"width": 320, "height": 740})
    app = TrainingPage(page, site_url, NO_WEBGPU)

    app.choose_text({"notepad.txt": small_gpt.TEXT.encode("cp1252")})
    expect(app["#text-notices"]).to_contain_text("read as Windows-1252")
    for encoding in app["#encoding option"].evaluate_all("all => all.map(({ value }) => value)")[
        1:
    ]:
        assert "a".encode(encoding)
    app.choose_encoding("UTF-8")
    expect(app["#text-notices .error"]).to_contain_text("notepad.txt is not in utf-8")
    expect(app["#encoding"]).to_have_value("")
    for name, data, reason in [
        ("paper.pdf", b"%PDF-1.7 ...", "paper.pdf is a PDF document"),
        ("blank.txt", b"", "blank.txt is empty"),
    ]:
        app.choose_text({name: data})
        expect(app["#text-notices .error"]).to_contain_text(reason)
        expect(app["#text-name"]).to_have_text("notepad.txt")
    with (tmp_path / "huge.txt").open("wb") as huge:
        huge.truncate(5 * 10**9)
    app.choose("Choose text files", tmp_path / "huge.txt")
    expect(app["#text-notices .error"]).to_contain_text("has 5 GB, and the limit is")
    app.choose_text({"short.txt": b"Too short."})
    app.press("Train")
    expect(app["#run-notices"]).to_contain_text("The text is too short")

    app.start_from_hub("Full", "nobody/nothing")
    expect(app["#estimate-error"]).to_contain_text("no such model")
    app["#origin"].select_option("files")
    (tmp_path / "small-gpt/model.safetensors").write_text("version https://git-lfs.github.com/spec")
    app.choose("Files or a zip", list((tmp_path / "small-gpt").iterdir()))
    app.choose_text({"long enough.txt": small_gpt.TEXT.encode()})
    app.press("Train")
    expect(app["#run-notices"]).to_contain_text("Git LFS pointer")
    app.press("Use the example")
    expect(app["#text-name"]).to_have_text("Python reference")
    expect(app["#encoding"]).to_be_hidden()
    app["#origin"].select_option("scratch")
    app.configure(n_head=5)
    expect(app["#estimate-error"]).to_contain_text("Width (32) must be a multiple of Heads (5)")
    app.press("Reset to the defaults")
    expect(app["#estimate-error"]).to_be_hidden()
    in_float32 = app["#estimate-total"].inner_text()
    page.get_by_label("Precision").select_option("float16")
    expect(app["#estimate-total"]).not_to_have_text(in_float32)

    app.drop(f"{MARKUP}.txt", MARKUP * 30)
    expect(app["#text-name"]).to_have_text(f"{MARKUP}.txt")
    expect(app["#text-preview"]).to_contain_text(MARKUP)
    app.configure(
        steps=10, batch_size=2, validation_tokens=32, sample_tokens=4, sample_prompt=MARKUP
    )
    app["[name=steps]"].press("Enter")
    expect(app["#go-on"]).to_be_focused()
    app.wait_for_status("Finished")
    expect(app["#run-detail"]).to_contain_text("float16")
    expect(app["#sample-after"]).to_contain_text(MARKUP)
    written = "".join(app.generate(f"é{MARKUP}", 12, temperature=0))
    assert len(written) == 12
    expect(app["#prompt-notices"]).to_contain_text("never seen")
    expect(app["#prompt-notices"]).to_contain_text("sees only the last 32")
    app["#attention summary"].click()
    expect(app["#attention-map td"].first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    app.press("Show the Python")
    expect(app["#script"]).to_contain_text(MARKUP)
    expect(app["#script"]).to_contain_text("autocast")
    assert app["body script, body img"].count() == 0
    assert page.evaluate("window.wasRun") is None
