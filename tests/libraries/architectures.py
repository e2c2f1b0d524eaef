"""The architectures that are compared with PyTorch, each with the options that make it small."""

_TRANSFORMERS = """gpt2 llama qwen2 qwen3 mistral gemma gemma2 gemma3_text gpt_neox gptj phi phi3
    opt bloom falcon mixtral qwen2_moe mamba bert roberta distilbert deberta deberta-v2 albert
    electra modernbert t5 bart marian vit dinov2 clip siglip whisper wav2vec2 hubert"""
_STAGES = {"depths": (1, 1, 2, 1)}

ARCHITECTURES = {
    "transformers": {name: {} for name in _TRANSFORMERS.split()},
    "timm": {
        "test_resnet": {},
        "test_efficientnet": {},
        "test_nfnet": {},
        "mobilenetv3_small_050": {},
        "regnety_002": {},
        "convnextv2_atto": {**_STAGES, "dims": (8, 16, 24, 32)},
        "vit_tiny_patch16_224": {"img_size": 64, "depth": 2, "embed_dim": 24},
        "eva02_tiny_patch14_224": {"img_size": 56, "pixels": 56, "depth": 2},
        "swin_tiny_patch4_window7_224": {
            **_STAGES,
            "img_size": 128,
            "pixels": 128,
            "embed_dim": 12,
            "window_size": 4,
        },
        "resmlp_12_224": {"img_size": 64},
    },
    "torchvision": {
        "resnet18": {},
        "mobilenet_v2": {"width_mult": 0.25},
        "mobilenet_v3_small": {},
        "efficientnet_b0": {},
        "shufflenet_v2_x0_5": {},
        "squeezenet1_1": {},
        "densenet121": {},
        "convnext_tiny": {},
        "swin_t": {},
    },
}
