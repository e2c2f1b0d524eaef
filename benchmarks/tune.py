"""Times candidate tiles for webml/backends/webgpu/tuning.py on this GPU.

    webml run --browser benchmarks/tune.py matmul current 64,64,16,8,8 128,64,16,8,8
    webml run --browser benchmarks/tune.py attention 64,32,8,8 32,64,8,8

A tile is the fields of MatmulTile or AttentionTile. Figures are TFLOP/s.
"""

import argparse
import dataclasses
import time
from collections.abc import Callable

import webml
import webml.nn.functional as F
from webml.backends.webgpu import backend, tuning

Case = tuple[Callable[[], object], float]
"""Some work, and its number of operations."""

# Tokens, inputs and outputs of linear layers.
LAYERS = [
    (4096, 768, 2304),
    (4096, 768, 768),
    (4096, 768, 3072),
    (4096, 3072, 768),
    (4096, 768, 50257),
    (16384, 384, 1536),
    (16384, 384, 384),
]
# Batch, heads, context and head size.
HEADS = [(4, 12, 1024, 64), (64, 6, 256, 64), (12, 4, 64, 32)]


def matmul_cases(shrink: int, dtype: webml.dtype) -> dict[str, Case]:
    def product(left: webml.Tensor, right: webml.Tensor) -> Case:
        return lambda: left @ right, 2 * left.numel() * right.shape[1]

    def random(rows: int, columns: int) -> webml.Tensor:
        return webml.randn(rows // shrink, columns // shrink, device="webgpu").to(dtype)

    cases = {"4096³": product(random(4096, 4096), random(4096, 4096))}
    for tokens, inputs, outputs in LAYERS:
        x, weight, dy = random(tokens, inputs), random(outputs, inputs), random(tokens, outputs)
        cases[f"{inputs}>{outputs} y"] = product(x, weight.T)
        cases[f"{inputs}>{outputs} dx"] = product(dy, weight)
        cases[f"{inputs}>{outputs} dw"] = product(dy.T, x)
    return cases


def attention_cases(shrink: int, dtype: webml.dtype) -> dict[str, Case]:
    def both(batch: int, heads: int, context: int, size: int) -> tuple[Case, Case]:
        shape = (max(batch // shrink, 1), max(context // shrink, 8), heads, size)
        q, k, v, dy = (
            webml.randn(shape, device="webgpu").to(dtype).transpose(1, 2) for _ in "qkvy"
        )
        inputs = [each.requires_grad_() for each in (q, k, v)]
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        one_product = q.numel() * shape[1]
        return (
            (lambda: F.scaled_dot_product_attention(q, k, v, is_causal=True), 2 * one_product),
            (lambda: webml.autograd.grad(y, inputs, dy, retain_graph=True), 7 * one_product),
        )

    cases = {}
    for sizes in HEADS:
        cases[f"T{sizes[2]} forward"], cases[f"T{sizes[2]} backward"] = both(*sizes)
    return cases


def teraflops(case: Case) -> float:
    work, operations = case
    repeats = 1 if backend.device.adapter.is_software else min(20, int(6e11 / operations) + 1)
    times = []
    for _ in range(2):
        with webml.profile() as profile:
            for _ in range(repeats):
                _kept = work()
                backend.flush()
        times.append(sum(kernel.milliseconds or 0 for kernel in profile.kernels))
    return operations * repeats / min(times) / 1e9


def candidate(base: tuning.Tuning, kernel: str, half: bool, sizes: list[int]) -> tuning.Tuning:
    if not sizes:
        return base
    if kernel == "attention":
        tile = tuning.AttentionTile(*sizes)
        return base._replace(
            attention=(tile, base.attention[-1]),
            attention_backward=(tile, base.attention[-1]),
            tensor_core_attention=(tile, *base.tensor_core_attention),
        )
    if half:
        best = max(base.tensor_core_matmul, key=lambda timed: timed.speed)
        return base._replace(
            tensor_core_matmul=(best._replace(tile=tuning.TensorCoreTile(*sizes)),)
        )
    best = max(base.matmul, key=lambda timed: timed.speed)
    return base._replace(matmul=(best._replace(tile=tuning.MatmulTile(*sizes)),))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernel", choices=["matmul", "attention"])
    parser.add_argument("tiles", nargs="+")
    parser.add_argument("--half", action="store_true", help="use float16")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes, for a rehearsal")
    arguments = parser.parse_args()
    target = backend.device.target
    make_cases = matmul_cases if arguments.kernel == "matmul" else attention_cases
    cases = make_cases(arguments.shrink, webml.float16 if arguments.half else webml.float32)
    print(webml.webgpu.info(), *cases, sep=" | ")

    for text in arguments.tiles:
        sizes = [] if text == "current" else [int(size) for size in text.split(",")]
        tried = candidate(target.tuning, arguments.kernel, arguments.half, sizes)
        backend.retarget(dataclasses.replace(target, tuning=tried))
        start = time.perf_counter()
        results = [work() for work, _ in cases.values()]
        webml.webgpu.synchronize()
        del results
        compiled = time.perf_counter() - start
        figures = " ".join(f"{teraflops(case):5.1f}" for case in cases.values())
        print(f"{text:>18} {figures}  ({compiled:.1f} s to compile)")


if __name__ == "__main__":
    main()
