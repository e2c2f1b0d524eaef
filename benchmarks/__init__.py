"""Measures webml beside PyTorch, jax-js and TensorFlow.js: `python -m benchmarks --help`."""
