"""Published checkpoints, loaded by name. Each function must match PyTorch."""

import numpy as np
import torch
import transformers
from PIL import Image


def _picture():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8))


def distilgpt2(device):
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name).to(device)
    inputs = tokenizer("The lighthouse keeper opened the door and", return_tensors="pt").to(device)
    write = transformers.pipeline("text-generation", model, tokenizer=tokenizer, device=device)
    return [model(**inputs).logits, write("Once upon a time", max_new_tokens=10, do_sample=False)]


def sentiment(device):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    judge = transformers.pipeline("sentiment-analysis", name, device=device)
    return judge(["A fine film.", "It was neither short nor any good."], batch_size=2, top_k=2)


def resnet18(device):
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).to(device).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.inference_mode():
        return model(prepare(_picture())[None].to(device))


def image_classification(device):
    return transformers.pipeline("image-classification", "microsoft/resnet-50", device=device)(
        _picture()
    )


def speech_recognition(device):
    listen = transformers.pipeline(
        "automatic-speech-recognition", "openai/whisper-tiny", device=device
    )
    tone = np.sin(np.arange(16000, dtype=np.float32) / 9)
    features = listen.feature_extractor(tone, sampling_rate=16000).input_features
    return [features, listen(tone, generate_kwargs={"max_new_tokens": 3, "num_beams": 1})]
