"""PyTorch's programming model on WebGPU, for Python in a browser tab."""
