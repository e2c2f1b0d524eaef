"""Pretrained models from transformers

Hugging Face's transformers library, unchanged, judges some reviews with DistilBERT and continues
a text with DistilGPT2. The first run downloads the library and 620 MB of weights, which are kept.
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer, pipeline

JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
WRITER = "distilbert/distilgpt2"
REVIEWS = ["A warm and funny film.", "I want my two hours back.", "Not bad at all!"]


def judge(reviews, device):
    classifier = pipeline("sentiment-analysis", JUDGE, device=device)
    for review, answer in zip(reviews, classifier(reviews), strict=True):
        print(f"{answer['label']} ({answer['score']:.1%})  {review}")


def write(prompt, device, tokens=30):
    tokenizer = AutoTokenizer.from_pretrained(WRITER)
    # With a device_map, the weights go to the GPU one at a time.
    model = AutoModelForCausalLM.from_pretrained(WRITER, device_map=device)
    inputs = tokenizer(prompt, return_tensors="pt").to(device)
    model.generate(
        **inputs,
        max_new_tokens=tokens,
        no_repeat_ngram_size=2,
        pad_token_id=tokenizer.eos_token_id,
        streamer=TextStreamer(tokenizer),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompt", default="The best thing about the sea is")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    judge(REVIEWS, arguments.device)
    write(arguments.prompt, arguments.device)


if __name__ == "__main__":
    main()
