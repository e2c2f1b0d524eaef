"""The names that the trainer imports until it uses families.py."""

from webml.models.gpt2 import GPT2Config

to_transformers = GPT2Config.to_json
from_transformers = GPT2Config.from_json
