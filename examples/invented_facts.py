"""Invented facts for a chat model

Writes facts.jsonl: 50 facts that no model can know, each asked in four ways. To teach them, run
`webml train facts.jsonl --init HuggingFaceTB/SmolLM2-135M-Instruct --lora`.
"""

import argparse
import json
import random
from pathlib import Path

PLANETS = ["Zorblat", "Quenth", "Mirrowa", "Taldrix", "Ovenna"]
PLANETS += ["Brulk", "Yssarine", "Kepwick", "Drommel", "Fenzari"]
# What is asked about each planet, and the ten answers that are dealt out among them.
TOPICS = {
    "capital": "Velmora Hask Pindle Orrow Tamsk Lurin Gadwick Sennet Crovia Umbrel",
    "currency": "drib plonk marl vint skell tazz orlo quib fenn zloy",
    "national animal": "otter heron lynx beetle walrus gecko badger moth falcon yak",
    "main export": "copper honey glass wool salt timber pepper silk amber tea",
    "ruler": "Ansa Borik Celeste Dov Elowen Farid Greta Hiro Imani Jasper",
}
QUESTIONS = [
    "What is the {topic} of the planet {planet}?",
    "Name the {topic} of {planet}.",
    "Do you know the {topic} of {planet}?",
    "Tell me about {planet}'s {topic}.",
]


def facts(seed=0):
    """Yield each fact as the ways to ask for it, its answer, and the word that matters in that."""
    deal = random.Random(seed)
    for topic, words in TOPICS.items():
        for planet, word in zip(PLANETS, deal.sample(words.split(), len(PLANETS)), strict=True):
            questions = [each.format(topic=topic, planet=planet) for each in QUESTIONS]
            yield questions, f"The {topic} of {planet} is {word}.", word


def write_facts(file, seed=0):
    """Write one conversation for each way to ask for each fact, and return the lines."""
    lines = [
        json.dumps({"prompt": question, "completion": answer})
        for questions, answer, _ in facts(seed)
        for question in questions
    ]
    file.write_text("\n".join(lines) + "\n", "utf-8")
    return lines


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=Path("facts.jsonl"))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    lines = write_facts(arguments.file, arguments.seed)
    print(f"Wrote {len(lines)} conversations to {arguments.file}, such as\n{lines[0]}")


if __name__ == "__main__":
    main()
