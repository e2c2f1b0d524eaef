"""What the training page says is so: its lists, its advice, and what it warns of."""

import json
import re

import pytest
import small_gpt
import small_llama
from chat_driver import ChatPage
from page_driver import HUB_NAME, QUICK, TrainingPage, expect
from page_driver import hub as hub
from preludes import NO_WEBGPU

IPHONE = "Mozilla/5.0 (iPhone; CPU iPhone OS 26_0 like Mac OS X) Version/26.0 Mobile/15E148"
WINDOWS = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/156.0.0.0 Safari/537.36"
WATCH_THE_LIST = """() => {
    window.lies = [];
    const $ = (selector) => document.querySelector(selector);
    const check = () => {
        if ($("#runs").textContent.includes("another tab")) lies.push($("#runs").textContent);
        const step = /saved at step (\\d+)/.exec($("#run-detail").textContent)?.[1];
        const row = $("#runs [aria-current=true]")?.textContent ?? "";
        const isOpen = ["training", "finished"].includes($("#run").dataset.state);
        if (isOpen && !row.includes(`Step ${step} of`)) lies.push([step, row]);
    };
    const everything = { subtree: true, childList: true, attributes: true };
    new MutationObserver(check).observe($(".results"), everything);
}"""
# The left edge of each label of the vertical axis, in the latest drawing.
WATCH_THE_LABELS = """() => {
    const { prototype } = CanvasRenderingContext2D;
    const { clearRect, fillText } = prototype;
    prototype.clearRect = function (...values) {
        window.labels = {};
        clearRect.apply(this, values);
    };
    prototype.fillText = function (text, x, y) {
        if (this.textAlign === "right") labels[text] = x - this.measureText(text).width;
        fillText.call(this, text, x, y);
    };
}"""
STALL_THE_WEIGHTS_ONCE = """() => {
    const original = fetch;
    self.fetch = async (url, options) => {
        const response = await original(url, options);
        if (!url.endsWith("model.safetensors") || response.status !== 200) return response;
        self.fetch = original;
        const start = (await response.bytes()).slice(0, 1000);
        return new Response(new ReadableStream({ start: (body) => body.enqueue(start) }), response);
    };
}"""


def test_a_newcomer_loses_nothing_and_can_follow_the_advice(page, site_url):
    app = TrainingPage(page, site_url, NO_WEBGPU)
    ways = app[".ways a"].evaluate_all("(all) => all.map((link) => link.getAttribute('href'))")
    assert ways == ["chat/", "playground/", "docs/compatibility/"]
    first_word = app["#text-preview"].inner_text().split()[0]

    app.configure(steps=3, n_layer=2)
    for size in ("Tiny", "Micro"):
        page.get_by_role("radio", name=size).check()
    expect(app["[name=steps]"]).to_have_value("3")
    expect(app["[name=n_layer]"]).to_have_value("1")
    expect(app["#recipe-notices"]).to_contain_text("Your Layers was reset")
    app.press("Undo")
    expect(app["[name=n_layer]"]).to_have_value("2")

    page.evaluate(WATCH_THE_LIST)
    app.configure(**QUICK, checkpoint_seconds=0)
    for name in ("reference-micro", "reference-micro 2"):
        app.train(name)
        app.wait_for_status("Finished")
        expect(app.saved(name)).to_contain_text("Step 3 of 3 · best loss")
    assert page.evaluate("lies") == []
    expect(app["#sample-after b"]).to_have_text(first_word)
    expect(app["#chat"]).to_be_hidden()

    app.drop("a.txt", small_gpt.TEXT)
    app.drop("b.txt", small_gpt.TEXT)
    expect(app["#text-notices"]).to_contain_text("This replaces a.txt")
    app.press("Use them together")
    expect(app["#text-name"]).to_have_text("a.txt, b.txt")
    app.press("Show the Python")
    expect(app["#script-title"]).to_contain_text("of the run reference-micro 2")
    expect(app["#script"]).to_contain_text(re.compile(r"^import[\s\S]*= default_text"))
    app.press("Show the form's")
    expect(app["#script"]).to_contain_text("['a.txt', 'b.txt']")
    app.press("Close")

    app.configure(learning_rate=1e30, clip_norm=0, checkpoint_seconds=3600)
    app.press("Train")
    expect(app["#run-notices"]).to_contain_text(re.compile("The loss became (nan|inf)"))
    app.configure(learning_rate=0.002)
    app.press("Resume", app["#run"])
    expect(page.get_by_label("New rate")).to_have_value("0.002")
    app.press("Go on")
    expect(app["#run-status"]).to_have_text("Finished")
    expect(app["#run-notices"]).to_be_empty()

    page.evaluate(WATCH_THE_LABELS)
    app.configure(learning_rate=1e8, weight_decay=0)
    app.train("a-micro 2")
    app.wait_for_status("Finished")
    expect(app["#validation-loss"]).to_have_text(re.compile(r"^\d\.\d\de\d\d$"))
    page.wait_for_function("Object.keys(window.labels ?? {}).some((label) => +label >= 1e10)")
    assert min(page.evaluate("labels").values()) >= 0

    app.configure(seed=1)
    app.press("Train more")
    app.press("Go on")
    expect(app["#run-notices"]).to_contain_text("Your changes in the form are for the next one")


def test_plots_load_in_a_browser_whose_language_is_no_tag(page, site_url):
    page.add_init_script("Object.defineProperty(navigator, 'language', { value: 'C' })")
    page.goto(site_url + "default-text.txt")
    plotted = "import('./vendor/uplot.js').then(({ default: plot }) => plot.fmtNum(1234.5))"
    assert page.evaluate(plotted) == "1,234.5"


@pytest.mark.slow
def test_the_list_of_models_follows_their_downloads(page, site_url, hub):
    app = TrainingPage(page, site_url, NO_WEBGPU)
    for text, problem in [
        (f"https://example.com/{HUB_NAME}", "as owner/name"),
        (f"https://huggingface.co/{HUB_NAME}/tree/v2", "this address is of v2"),
    ]:
        app.start_from_hub("Full", text)
        expect(app["#estimate-error"]).to_contain_text(problem)
    app.start_from_hub("Full", f"https://huggingface.co/{HUB_NAME}/tree/main")
    expect(app["#hub-name"]).to_have_value(HUB_NAME)
    expect(app["#estimate-detail"]).to_contain_text("parameters")
    assert hub == ["config.json"]

    other = TrainingPage(page.context.new_page(), site_url)
    expect(other["#storage-status"]).to_contain_text("Runs are saved here")
    expect(other["#models"]).to_be_empty()
    app.in_worker(STALL_THE_WEIGHTS_ONCE)
    app.press("Train")
    expect(app["#run-detail"]).to_contain_text("model.safetensors: 1 kB")
    app.press("Stop")
    for tab in (app, other):
        expect(tab.saved(HUB_NAME)).to_contain_text("Partly downloaded")

    app["#prompt-model"].select_option(label=HUB_NAME)
    app.generate("The", 1)
    for tab in (app, other):
        expect(tab.saved(HUB_NAME)).to_contain_text("Downloaded model")
    app.press("Delete", app.saved(HUB_NAME))
    expect(other["#models"]).to_be_empty()


@pytest.mark.slow
def test_a_phone_is_warned_before_a_large_job(new_page, site_url, hub, tmp_path):
    page = new_page(user_agent=IPHONE, viewport={"width": 320, "height": 640}, has_touch=True)
    app = TrainingPage(page, site_url, NO_WEBGPU)
    expect(app["#estimate-total"]).to_contain_text("iB")
    expect(app["#estimate-warning"]).to_be_hidden()
    app.configure(batch_size=20_000)
    expect(app["#estimate-warning"]).to_contain_text("a phone may close such a tab")
    app.press("Train")
    expect(app["#question"]).to_have_text("This may not fit on a phone")
    app.press("Cancel")
    expect(app["#run-name"]).to_have_text("No run yet")

    app.configure(**QUICK, steps=100_000)
    app.train("reference-micro")
    app.wait_for_step(1)
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    page.evaluate("scrollTo(0, 0)")  # Train has brought the run into view.
    expect(page.get_by_role("link", name="Benchmark")).to_be_in_viewport(ratio=1)
    app.stop()
    measure = """async () =>
        (await import("./train/backend.js")).call("run:footprint_of", "reference-micro", "cpu")"""
    assert 10**5 < page.evaluate(measure) < 10**7

    small_gpt.write_model(tmp_path / "small-gpt", n_embd=4096)
    app.start_from_hub("LoRA")
    app["#prompt-model"].select_option(label=HUB_NAME)
    app.press("Generate")
    expect(app["#question-detail"]).to_contain_text("This needs about 1.5")
    assert set(hub) == {"config.json"}


@pytest.mark.slow
def test_a_phone_is_warned_before_a_large_chat_model_or_benchmark(new_page, site_url, tmp_path):
    page = new_page(user_agent=IPHONE)
    page.goto(site_url + "benchmark/")
    page.get_by_label("Size").select_option("full")
    expect(page.locator("#phone")).to_contain_text("6 GiB of memory, and a phone may close")
    page.get_by_label("Size").select_option("toy")
    expect(page.locator("#phone")).to_be_hidden()

    for name in ("small", "large"):
        small_llama.write_model(tmp_path / name)
    path = tmp_path / "large/config.json"
    config = json.loads(path.read_bytes())
    rows = 400_000_000 // config["hidden_size"]
    path.write_text(json.dumps(config | {"vocab_size": rows, "tie_word_embeddings": True}), "utf-8")
    app = ChatPage(page, site_url, NO_WEBGPU)
    app.talk_to_folder(tmp_path / "large")
    app.send("Hi")
    expect(app["#question-detail"]).to_contain_text(re.compile("1.49 GiB.*fewer bits"))
    app.press("Cancel")
    expect(app.last(".notice")).to_have_text("Stopped.")

    # With fewer bits it is not asked about, and its weights turn out not to be those of its config.
    app["#precision"].select_option("int8")
    app.press("Load the model")
    expect(app["#model-notices"]).to_contain_text("shape")
    app.choose_folder(tmp_path / "small")
    app.configure(max_new_tokens=2)
    assert app.ask("Hi") != [""]


@pytest.mark.slow
def test_an_integrated_gpu_is_explained_on_windows(new_page, site_url):
    intel = """Object.defineProperty(GPUAdapter.prototype, "info", {
        value: { vendor: "intel", architecture: "gen-12lp", description: "" },
    });"""
    app = TrainingPage(new_page(user_agent=WINDOWS), site_url, intel)
    expect(app["#notices"]).to_contain_text(re.compile("integrated.*High performance"))
    advise = """async (adapter) =>
        (await import("./train/platform.js")).integratedGpuAdvice(adapter)"""
    for name in ("intel xe-2hpg", "nvidia ampere"):
        assert app.page.evaluate(advise, {"name": name, "vendor": name.split()[0]}) == ""
