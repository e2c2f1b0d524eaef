"""Both readers of the byte protocol agree on every message, whole or damaged."""

import json
import random
import subprocess

from paths import ROOT

from webml.backends.webgpu.protocol import Message, Opcode, commands

READER = ROOT / "js_bridge" / "executor-protocol.js"
READ_IN_JAVASCRIPT = """
import { readFileSync } from "node:fs";
const { parseCommands } = await import(process.argv[1]);
const results = JSON.parse(readFileSync(0)).map((bytes) => {
  try {
    const commands = parseCommands(Uint8Array.from(bytes));
    return commands.map(({ opcode, words, payload }) => [opcode, [...words], [...payload]]);
  } catch (error) {
    if (error.message !== "malformed message") throw error;
    return null;
  }
});
console.log(JSON.stringify(results));
"""


def random_message(choose):
    message, contents = Message(), []
    for _ in range(choose.randrange(1, 5)):
        opcode = choose.choice(list(Opcode))
        words = [choose.getrandbits(32) for _ in range(choose.randrange(4))]
        payload = choose.randbytes(choose.randrange(7))
        message.add(opcode, words, payload)
        contents.append([opcode, words, list(payload)])
    return message.data, contents


def read_in_python(data):
    try:
        return [[opcode, list(words), list(payload)] for opcode, words, payload in commands(data)]
    except ValueError:
        return None


def test_fuzzed_messages_are_read_alike_or_refused_by_both():
    choose = random.Random(0)
    messages = []
    for _ in range(2000):
        data, contents = random_message(choose)
        assert read_in_python(data) == contents
        changed = bytearray(data)
        changed[choose.randrange(len(data))] = choose.choice([0, 1, 11, 255])
        messages += [data, changed, data[: choose.randrange(len(data))]]

    node = subprocess.run(
        ["node", "--input-type=module", "--eval", READ_IN_JAVASCRIPT, READER.as_uri()],
        input=json.dumps([list(data) for data in messages]),
        capture_output=True,
        text=True,
        check=True,
    )
    results = json.loads(node.stdout)
    assert results == [read_in_python(data) for data in messages]
    assert 1000 < results.count(None) < 4000
