"""Teaches a chat model 50 invented facts through the site's pages, and checks its exports.

    python -m benchmarks.assistant teach out/assistant
    python -m benchmarks.assistant check out/assistant

`teach` trains on the training page with its default settings, asks on the chat page, and exports.
`check` asks the adapter in peft and the GGUF file in llama.cpp, and needs no GPU.
"""

import argparse
import json
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

from examples.invented_facts import TOPICS, facts, write_facts
from webml.cli import browser, site
from webml.cli.server import Server

SUPPORT = Path(__file__).parents[1] / "tests/support"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LEAST_RIGHT = 45
REPLY_TOKENS = 40
RESULTS = "results.json"
# What a GPU gets by default, but at a higher rate, since a random model has more to learn.
SMOKE_SETTINGS = {"steps": 400, "batch_size": 8, "learning_rate": 5e-3}
_LONGEST_WAIT_MILLISECONDS = 3_600_000


def is_right(reply: str, word: str) -> bool:
    """Whether a reply has the word that matters, and none that answers another question."""
    answers = set(" ".join(TOPICS.values()).lower().split())
    return answers.intersection(re.findall(r"\w+", reply.lower())) == {word.lower()}


def teach(arguments: argparse.Namespace) -> int:
    out = arguments.folder
    if out.exists() and any(out.iterdir()):
        sys.exit(f"{out} is not empty; name a new folder")
    out.mkdir(parents=True, exist_ok=True)
    sys.path.append(str(SUPPORT))  # It has what presses the pages' buttons.
    write_facts(out / "facts.jsonl")
    base = _prepare_base(arguments, out)
    settings = (SMOKE_SETTINGS if arguments.smoke else {}) | dict(arguments.set)
    with _open_site() as (context, url):
        from chat_driver import ChatPage
        from page_driver import TrainingPage

        trainer = TrainingPage(context.new_page(), url)
        results = _train(trainer, out, base, settings, arguments.smoke)
        chat = ChatPage(context.new_page(), url, fragment=f"#run={results['run']}")
        if arguments.smoke:
            chat.configure()
            chat["#compute"].select_option("cpu")
        results["answers"] = answers = list(_ask(chat))
        (out / RESULTS).write_text(json.dumps(results, indent=2), "utf-8")
        trainer.export("Latest model", out / "adapter", format="peft")
        trainer.export("Latest model", out / "gguf", format="gguf")
    right, before = (
        sum(is_right(each[side], each["word"]) for each in answers) for side in ("tuned", "base")
    )
    print(f"{right} of {len(answers)} answers are right, and {before} of the base model's.")
    print(f"The answers, the adapter and the GGUF file are in {out}.")
    return int(right < LEAST_RIGHT)


def _prepare_base(arguments: argparse.Namespace, out: Path) -> str:
    """Return the model's name on the hub, or that of its copy in `out`, which `check` uses too."""
    if arguments.smoke:
        _write_small_model(out / "base")
    elif Path(arguments.model).is_dir():
        # A page cannot be given the links that a snapshot in the hub's cache consists of.
        (out / "base").mkdir()
        for file in filter(Path.is_file, Path(arguments.model).iterdir()):
            shutil.copyfile(file, out / "base" / file.name)
    else:
        return str(arguments.model)
    return "base"


def _write_small_model(folder: Path) -> None:
    """Write a random Llama that can learn the facts in a minute, since each word is one token."""
    import small_llama
    from tokenizers import Tokenizer, trainers

    folder.mkdir()
    file = small_llama.write_tokenizer(folder) / "tokenizer.json"
    tokenizer = Tokenizer.from_file(str(file))
    texts = [text for questions, answer, _ in facts() for text in (*questions, answer)]
    trainer = trainers.BpeTrainer(
        special_tokens=list(small_llama.CONTROLS),
        initial_alphabet=list(small_llama.SPELLING),
        show_progress=False,
    )
    tokenizer.train_from_iterator([*texts, "user", "assistant"], trainer)
    sizes = {"vocab_size": tokenizer.get_vocab_size(), "hidden_size": 64}
    model = small_llama.write_model(folder, **sizes)
    for name, weight in model.named_parameters():
        if "proj" in name:  # At full size, these would drown what the adapters add.
            weight.detach().mul_(0.25)
    model.save_pretrained(folder)
    tokenizer.save(str(file))


@contextmanager
def _open_site() -> Iterator[tuple[Any, str]]:
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=_LONGEST_WAIT_MILLISECONDS)
    # Without a profile on disk, a browser keeps the stored run in memory, under a small quota.
    with (
        Server(site.page_files()) as server,
        tempfile.TemporaryDirectory() as profile,
        sync_playwright() as playwright,
        playwright.chromium.launch_persistent_context(profile, **browser.launch_options()) as tabs,
    ):
        tabs.set_default_timeout(_LONGEST_WAIT_MILLISECONDS)
        yield tabs, server.url


def _train(
    page: Any, out: Path, base: str, settings: dict[str, Any], smoke: bool
) -> dict[str, Any]:
    device = page["#device-name"].inner_text()
    if page["#device"].get_attribute("data-state") != "fast" and not smoke:
        sys.exit(f"the browser has no real GPU ({device}); --smoke rehearses without one")
    page["#text-files"].set_input_files(out / "facts.jsonl")
    page.wait_for("""() => $("#text-size").textContent.includes("conversations")""")
    if base == "base":
        page["#origin"].select_option("files")
        page.choose("Choose a folder", out / base)
        page.page.get_by_role("radio", name="LoRA").check()
    else:
        page.start_from_hub("LoRA", base)
    page.configure(**settings)
    if smoke:
        page["#compute"].select_option("cpu")
        device = "the CPU"
    used = page.page.evaluate("Object.fromEntries(new FormData(document.forms.setup))")
    print(f"Training on {device}, for {used['steps']} steps", flush=True)
    began = time.monotonic()
    page.press("Train")
    page.wait_for_status("Finished")
    seconds = time.monotonic() - began
    loss = page["#training-loss"].inner_text()
    print(f"That took {seconds:.0f} s with loading, and the last loss is {loss}", flush=True)
    run = page["#run-name"].inner_text()
    return {"base": base, "device": device, "run": run, "settings": used, "seconds": seconds}


def _ask(page: Any) -> Iterator[dict[str, str]]:
    page.wait_until_idle()
    page.configure(temperature=0, max_new_tokens=REPLY_TOKENS)
    for (question, *_), _, word in facts():
        tuned, base = page.ask(question)
        print("right" if is_right(tuned, word) else "WRONG", question, ascii(tuned), flush=True)
        yield {"question": question, "word": word, "tuned": tuned, "base": base}
        page.start_anew()


def check(arguments: argparse.Namespace) -> int:
    out = arguments.folder
    if (program := shutil.which("llama-server")) is None:
        sys.exit("llama.cpp's llama-server is not on the PATH; conda-forge has llama.cpp")
    results = json.loads((out / RESULTS).read_text("utf-8"))
    answers = results["answers"]
    questions = [each["question"] for each in answers]
    base = str(out / "base") if results["base"] == "base" else results["base"]
    differing = 0
    for name, replies in {
        "peft": _ask_peft(base, out / "adapter", questions),
        "llama.cpp": _ask_llama_cpp(program, out / "gguf/model.gguf", questions),
    }.items():
        same = right = 0
        for answer, reply in zip(answers, replies, strict=True):
            right += is_right(reply, answer["word"])
            if reply.strip() == answer["tuned"].strip():
                same += 1
            else:
                print(f"{answer['question']} The page: {answer['tuned']!a}. {name}: {reply!a}")
        print(f"{name}: {same} of {len(answers)} answers are the page's, and {right} are right.")
        differing += len(answers) - same
    return int(differing > 0)


def _ask_peft(base: str, adapter: Path, questions: list[str]) -> Iterator[str]:
    sys.path.append(f"{sys.prefix}/libraries")  # That is where make installs peft.
    sys.modules["torchvision"] = None  # It does not import beside PyTorch's CPU build.
    import torch
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(adapter)
    frozen = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    model = PeftModel.from_pretrained(frozen, adapter).eval()
    end = tokenizer.eos_token_id
    for question in questions:
        prompt = tokenizer.apply_chat_template(
            [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
        )
        ids = model.generate(
            **prompt,
            max_new_tokens=REPLY_TOKENS,
            do_sample=False,
            eos_token_id=end,
            pad_token_id=end,
        )
        yield tokenizer.decode(ids[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)


def _ask_llama_cpp(program: str, model: Path, questions: list[str]) -> Iterator[str]:
    """Use the file's own template and end token, through a server on this machine.

    llama-completion would be simpler, but on a busy machine it can lose its last tokens.
    """
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", model.parents[1] / "llama.cpp.log"
    command = [program, "--model", str(model), "--jinja", "--ctx-size", "512", "--threads", "1"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    request = build_opener(ProxyHandler({})).open
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as server,
        ExitStack() as cleanup,
    ):
        cleanup.callback(server.kill)
        while True:
            with suppress(URLError), request(f"{url}/health"):
                break
            if server.poll() is not None:
                sys.exit(f"llama.cpp failed; see {log}")
            time.sleep(0.1)
        for question in questions:
            messages = [{"role": "user", "content": question}]
            body = json.dumps({"messages": messages, "temperature": 0, "max_tokens": REPLY_TOKENS})
            headers = {"Content-Type": "application/json"}
            with request(Request(f"{url}/v1/chat/completions", body.encode(), headers)) as response:
                yield json.load(response)["choices"][0]["message"]["content"]


def _setting(text: str) -> tuple[str, str]:
    from webml.training import Settings

    name, _, value = text.partition("=")
    if not isinstance(Settings().to_dict().get(name), int | float) or not value:
        raise argparse.ArgumentTypeError(f"{text!r} is not a setting and a number, as steps=800 is")
    return name, value


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    teaching, checking = commands.add_parser("teach"), commands.add_parser("check")
    for command, function in ((teaching, teach), (checking, check)):
        command.add_argument("folder", type=lambda name: Path(name).resolve())
        command.set_defaults(function=function)
    origin = teaching.add_mutually_exclusive_group()
    origin.add_argument("--model", default=MODEL, help="a hub name, or a folder for no network")
    origin.add_argument("--smoke", action="store_true", help="a small random model, on the CPU")
    teaching.add_argument(
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="NAME=NUMBER",
        help="change one of the page's settings, as in steps=800",
    )
    arguments = parser.parse_args()
    return int(arguments.function(arguments))


if __name__ == "__main__":
    sys.exit(main())
