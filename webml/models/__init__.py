"""Language models, their tokenizers, and what goes with them: generation, LoRA and the hub."""

from webml._files.downloads import HubError
from webml._files.hub import cached_models, remove_cached_model
from webml.models.bpe import GPT2Tokenizer
from webml.models.conversation import ContextFullError, Conversation, Reply
from webml.models.export import export_model
from webml.models.families import load_model, load_model_async
from webml.models.generation import TokenStream
from webml.models.gpt2 import GPT2, GPT2Config
from webml.models.insight import attention_maps, token_probabilities
from webml.models.language_model import LanguageModel
from webml.models.llama import Llama, LlamaConfig, Qwen2, Qwen2Config, Qwen3, Qwen3Config
from webml.models.lora import LoRALinear, add_lora
from webml.models.pipeline_tokenizer import PipelineTokenizer
from webml.models.text_stream import TextStream, stream_text
from webml.models.tokenizer import CharTokenizer, Tokenizer
from webml.models.tokenizer_files import load_tokenizer, load_tokenizer_async

__all__ = [
    "GPT2",
    "CharTokenizer",
    "ContextFullError",
    "Conversation",
    "GPT2Config",
    "GPT2Tokenizer",
    "HubError",
    "LanguageModel",
    "Llama",
    "LlamaConfig",
    "LoRALinear",
    "PipelineTokenizer",
    "Qwen2",
    "Qwen2Config",
    "Qwen3",
    "Qwen3Config",
    "Reply",
    "TextStream",
    "TokenStream",
    "Tokenizer",
    "add_lora",
    "attention_maps",
    "cached_models",
    "export_model",
    "load_model",
    "load_model_async",
    "load_tokenizer",
    "load_tokenizer_async",
    "remove_cached_model",
    "stream_text",
    "token_probabilities",
]
