"""The playground, on a static host that sets no isolation headers."""

import gzip

import pytest
from playground_driver import Playground
from playwright.sync_api import expect

MANIFEST = "**/runtime/manifest.json"
MESSY_PROGRAM = """
import asyncio, atexit, builtins, gc, gzip, logging, multiprocessing, os, sys, numpy, torch
async def go_on():
    while True:
        await asyncio.sleep(0.01)
        os.environ["MINE"] = "1"
task = asyncio.ensure_future(go_on())
files = [open("rows.csv", "w")]
files[0].write("a,b\\n")
atexit.register(files[0].write, "at exit\\n")
packed = gzip.open("rows.gz", "wb")
packed.write(b"packed")
logging.basicConfig(filename="log.txt", level=logging.ERROR)
logging.getLogger("mine").disabled = True
logging.captureWarnings(True)
sys.tracebacklimit, sys.modules["colorsys"] = 0, None
sys.set_int_max_str_digits(640)
torch.set_printoptions(precision=1)
numpy.set_printoptions(precision=1)
torch.set_grad_enabled(False)
torch.nn.modules.module.register_module_forward_hook(lambda *_: 0)
numpy.is_the_same_python = True
import csv, types, xml.parsers.expat
csv.is_warm = True
sys.modules["_multiarray_umath"] = numpy._core._multiarray_umath  # As Cython would.
sys.modules["stub"] = sys.modules["torch.stub"] = types.ModuleType("stub")
torch.backends.cudnn.deterministic = torch.backends.cuda.matmul.allow_tf32 = True
torch._dynamo.config.cache_size_limit = 64
torch.distributed.init_process_group("gloo")
torch.hub.set_dir("mine")
torch.use_deterministic_algorithms(True)
torch.distributions.Distribution.set_default_validate_args(False)
torch.serialization.add_safe_globals([range])
torch.optim.optimizer.register_optimizer_step_pre_hook(lambda *_: 1 / 0)
large = torch.ones(250_000, device="cuda")
large[0].item()
await asyncio.sleep(0.02)
gc.collect()  # What is left is old, and so is seldom looked at again.
sys.modules.update(renamed=csv, numpy=csv, ast=None)
sys.stdout.close()
sys.stdout = sys.stderr = type("Silent", (), {"write": len})()
builtins.print = lambda *values: None
"""
TIDY_PROGRAM = """
import asyncio, colorsys, logging, os, sys, warnings, numpy, torch
assert warnings.showwarning.__name__ == "showwarning" and not hasattr(sys, "tracebacklimit")
assert len(str(10**700)) == 701
await asyncio.sleep(0.02)
print(torch.ones(1) / 3, numpy.ones(1) / 3, os.getenv("MINE"), torch.is_grad_enabled())
assert {"HF_DEACTIVATE_ASYNC_LOAD", "USE_HUB_KERNELS"} <= os.environ.keys()
assert numpy.is_the_same_python and torch.nn.Identity()(5) == 5
assert not {"stub", "torch.stub", "renamed"} & sys.modules.keys() and sys.modules["ast"].parse
assert sys.modules["csv"].is_warm and {"pyexpat.errors", "_multiarray_umath"} <= sys.modules.keys()
assert not (torch.backends.cudnn.deterministic or torch.backends.cuda.matmul.allow_tf32)
assert torch._dynamo.config.cache_size_limit == 8 and torch.hub.get_dir() != "mine"
assert not (torch.distributed.is_initialized() or torch.serialization.get_safe_globals())
assert torch.distributions.Distribution._validate_args is None
torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=1).step()
assert torch.cuda.memory_allocated() < 1_000_000
assert sys.modules["webml.backends.webgpu"].backend.tuner._is_enabled
logging.basicConfig(level=logging.INFO)
logging.getLogger("mine").info("logged")
"""
# Keeps where each label of a y axis begins.
RECORD_LABELS = """() => {
    globalThis.labels = new Map();
    const { fillText } = CanvasRenderingContext2D.prototype;
    CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
        if (this.textAlign === "right") labels.set(text, x - this.measureText(text).width);
        fillText.call(this, text, x, y);
    };
}"""


def test_a_visit_to_the_playground(new_page, static_url):
    """The parts share one page, since each start of Python takes seconds."""
    page = new_page(permissions=["clipboard-read", "clipboard-write"])
    # Python waits for this file, so it starts only after the last of the reloads.
    page.context.route(MANIFEST, lambda route: None)
    playground = Playground(page, static_url + "playground/")
    open_a_draft_of_version_1(playground)
    carry_code_in_drafts_and_links_without_running_it(playground)
    see_output_errors_figures_kernels_and_files(playground)
    start_each_run_clean_and_end_it_as_a_script(playground)
    see_plots_colours_and_pictures_of_text(playground)
    answer_input_and_switch_programs_during_a_run(playground)
    keep_the_code_and_the_files_through_stop_and_a_fatal_error(playground)


def open_a_draft_of_version_1(playground):
    key = "webml.draft.v1:/some/path/playground/"
    playground.page.evaluate("(key) => localStorage.setItem(key, 'old = 1')", key)
    playground.page.reload()
    expect(playground.editor).to_have_text("old = 1")


def carry_code_in_drafts_and_links_without_running_it(playground):
    page = playground.page
    code = "print('shared é😀 & #')"
    playground.write(code)
    page.get_by_role("button", name="Share").click()
    expect(page.locator("#message")).to_contain_text("clipboard")
    link = page.evaluate("navigator.clipboard.readText()")
    playground.write("my_draft = 1")
    page.reload()
    expect(playground.editor).to_have_text("my_draft = 1")

    page.goto(link[:-6])
    expect(page.locator("#message")).to_contain_text("damaged")
    page.goto(link.replace("#", "#other=1&"))
    expect(page.locator("#message")).to_contain_text("has not been run")
    page.goto(link)
    page.context.unroute(MANIFEST)
    page.reload()
    expect(playground.editor).to_have_text(code)
    expect(page.locator("#message")).to_contain_text("has not been run")
    expect(page.locator("#status")).not_to_contain_text("…")
    expect(playground.button).to_have_text("Run")
    expect(playground.output).to_be_empty()
    playground.button.click()
    expect(playground.output).to_have_text("shared é😀 & #")

    page.select_option("#gallery", index=2)
    expect(playground.editor).to_contain_text("import")
    page.select_option("#gallery", label="Scratch pad")
    expect(playground.editor).to_have_text("my_draft = 1")
    page.get_by_role("button", name="Reset").click()
    expect(playground.editor).to_contain_text("import webml")
    page.get_by_role("button", name="Undo").click()
    expect(playground.editor).to_have_text("my_draft = 1")

    other_page = page.context.new_page()
    other_page.route("**/worker.js", lambda route: route.abort())
    Playground(other_page, page.url).write("from_the_other_tab = 1")
    expect(playground.editor).to_have_text("from_the_other_tab = 1")
    other_page.close()


def see_output_errors_figures_kernels_and_files(playground):
    page, output = playground.page, playground.output

    playground.run(
        "import asyncio, torch\n"
        "await asyncio.sleep(0)\n"
        "print('<b>text</b>', 'old\\rnew', sep='\\n')\n"
        "(torch.ones(3, device='cuda') * 2).sum().item()"
    )
    expect(output).to_have_text("<b>text</b>\nnew\n6.0\n")
    page.locator("#kernels-panel > summary").click()
    page.locator(".kernel summary").first.click()
    expect(page.locator(".kernel pre").first).to_contain_text("@compute")

    playground.run("import webml\n\ndef product():\n  webml.ones(2) @ webml.ones(3)\nproduct()")
    expect(output).to_contain_text('last):\n  File "main.py", line 5, in <module>')
    expect(page.locator(".error-line")).to_have_text("  webml.ones(2) @ webml.ones(3)")
    playground.run("x = 1\ny = = 2")
    expect(page.locator(".error-line")).to_have_text("y = = 2")
    playground.run("product")
    expect(output).to_contain_text("NameError")

    playground.write("import torch.nn.functional as F\nF.cross_e")
    playground.editor.press("Control+Space")
    expect(page.get_by_role("option", name="cross_entropy", exact=True)).to_be_visible()

    playground.run(
        "import numpy\n"
        "from webml import display\n"
        "display.image(numpy.eye(5), '<i>eye</i>')\n"
        "display.plot('Curve').add([1, 2], up=[3, 4]).add(3, up=5.5, gap=float('nan'))"
    )
    expect(output.locator(".u-series", has_text="up")).to_contain_text("5.5")
    expect(output.locator("img")).to_have_js_property("naturalWidth", 5)
    expect(output.locator("figcaption").first).to_have_text("<i>eye</i>")

    for word in ("first", "second"):
        source = f"WORD = '{word}'".encode()
        page.set_input_files("#upload", {"name": "mine.py", "mimeType": "", "buffer": source})
        playground.run(
            "import mine, os, pathlib, shutil\n"
            "os.makedirs('parts', exist_ok=True)\n"
            "shutil.copy('mine.py', 'parts/inner.py')\n"
            "from parts import inner\n"
            "pathlib.Path('é out.txt').write_text(f'{mine.WORD} {inner.WORD}')"
        )
    assert playground.download("é out.txt") == b"second second"


def start_each_run_clean_and_end_it_as_a_script(playground):
    page, output = playground.page, playground.output
    playground.run(MESSY_PROGRAM)
    expect(output).to_have_text("")
    assert playground.download("rows.csv") == b"a,b\nat exit\n"
    assert gzip.decompress(playground.download("rows.gz")) == b"packed"
    playground.run(TIDY_PROGRAM)
    expect(output).to_have_text("tensor([0.3333]) [0.33333333] None True\nINFO:mine:logged")
    expect(page.locator(".error-line")).to_have_count(0)


def test_files_chosen_before_the_examples_arrive_are_kept(page, static_url):
    held = []
    page.route("**/examples/index.json", lambda route: held.append(route))
    with page.expect_request("**/examples/index.json"):
        Playground(page, static_url + "playground/")
    page.set_input_files("#upload", {"name": "early.csv", "mimeType": "", "buffer": b"5"})
    held.pop().continue_()
    expect(page.locator("#files")).to_contain_text("early.csv")


@pytest.mark.slow
def test_a_patched_library_is_whole_again_in_the_next_run(page, static_url):
    playground = Playground(page, static_url + "playground/")
    page.set_input_files("#upload", {"name": "five", "mimeType": "", "buffer": b"5"})
    program = "import torch\n{}\ntorch.nn.ReLU()(torch.tensor(int(open('five').read()))).item()"
    for patch in (
        "nn.ReLU.forward = lambda _, x: -x",
        "nn.ReLU.__call__ = staticmethod(lambda x: -x)",
    ):
        playground.run(program.format(f"torch.{patch}"))
        expect(playground.output).to_have_text("-5")
        playground.run(program.format(""))
        expect(playground.output).to_have_text("5")


@pytest.mark.slow
def test_a_file_that_changed_on_the_disk_is_named(page, static_url, tmp_path):
    playground = Playground(page, static_url + "playground/")
    path = tmp_path / "rows.csv"
    path.write_bytes(b"old")
    page.set_input_files("#upload", path)
    expect(page.locator("#files")).to_contain_text("3 B")
    path.unlink()
    playground.run("open('rows.csv').read()")
    expect(playground.output).to_contain_text("rows.csv cannot be read")
    path.write_bytes(b"newer")
    page.set_input_files("#upload", path)
    playground.run("open('rows.csv').read()")
    expect(playground.output).to_have_text("'newer'")


def see_plots_colours_and_pictures_of_text(playground):
    page, output = playground.page, playground.output
    page.evaluate(RECORD_LABELS)
    playground.run(
        "from webml import display\n"
        "print('line\\n' * 60 + '\\x1b[1;31mred\\x1b[0m plain')\n"
        "display.plot().add([0, 1], y=[0, 123_456_789])\n"
        "display.plot().add([0, 1], y=[0, 9e20])"
    )
    expect(output.locator("canvas")).to_have_count(2)
    expect(output.locator("canvas").last).to_be_in_viewport(ratio=0.9)
    page.wait_for_function("labels.has('1e8') && [...labels.keys()].some((x) => /e20$/.test(x))")
    assert page.evaluate("Math.min(...labels.values())") >= 0
    expect(output.locator(".inked.bold")).to_have_text("red")
    expect(output).to_contain_text("red plain")

    playground.run("print(('#    ' * 60 + '\\n') * 2, end='')")
    expect(output).to_contain_text("#")
    assert output.locator("pre").bounding_box()["height"] < 3 * 20


def answer_input_and_switch_programs_during_a_run(playground):
    page, output = playground.page, playground.output
    box = output.get_by_role("textbox", name="Input")
    playground.start("print(input('Name? ').upper())\ninput()")
    box.fill("é <b>")
    box.press("Enter")
    expect(output).to_have_text("Name? é <b>\nÉ <B>")
    expect(box).to_be_focused()
    playground.button.click()
    expect(output.locator(".note")).to_have_text("Stopped.")

    playground.start("input()\n1 / 0")
    expect(box).to_be_visible()
    page.select_option("#gallery", index=2)
    expect(page.locator("#message")).to_contain_text("Scratch pad is still running")
    box.press("Enter")
    expect(playground.button).to_have_text("Run")
    expect(output).to_contain_text("ZeroDivisionError")
    assert page.locator(".error-line").count() == 0
    page.select_option("#gallery", label="Scratch pad")
    expect(playground.editor).to_contain_text("1 / 0")


def keep_the_code_and_the_files_through_stop_and_a_fatal_error(playground):
    page, output = playground.page, playground.output
    assert not page.evaluate("crossOriginIsolated")
    playground.run("with open('kept', 'w') as file: file.write('still here')")

    waiting = "await asyncio.sleep(1000)"
    reading = "while True: webml.ones(1, device='webgpu').item()"
    for loop in (waiting, reading):
        playground.start(f"import asyncio, webml\nprint('started')\n{loop}")
        expect(output).to_contain_text("started")
        playground.button.click()
        expect(output.locator(".note")).to_have_text("Stopped.")
        expect(playground.button).to_have_text("Run")

    playground.run("for i in range(100_000): print(i)")
    expect(output).to_contain_text("99999")
    assert len(output.text_content()) < 110_000

    playground.start("for i in range(1000): print(i)\nprint('started')\nwhile True: pass")
    expect(output).to_contain_text("started")
    playground.button.click()
    expect(output).to_contain_text("Stopped by restarting Python")

    playground.run("import os\nos.abort()")
    expect(output).to_contain_text("Python died")
    expect(playground.editor).to_contain_text("os.abort()")

    playground.run("open('kept').read()")
    expect(output).to_have_text("'still here'")
