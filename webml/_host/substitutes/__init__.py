"""What a tab imports in the place of compiled packages that have no build for it.

`tokenizers` and `safetensors` are loaded under those names, so their parts use relative imports.
`hub` sends the downloads of `huggingface_hub` through webml's cache.
"""
