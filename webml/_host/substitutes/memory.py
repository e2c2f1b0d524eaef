"""Answers the libraries' questions about free memory, which a tab can ask of neither device."""

from typing import Any

Budgets = dict[int | str, Any]

_UNLIMITED = 1 << 50


def adapt_accelerate(module: Any) -> None:
    """Make `device_map="auto"` choose the GPU, if there is one. The real function needs psutil."""

    def get_max_memory(max_memory: Budgets | None = None) -> Budgets:
        gpus = range(module.torch.cuda.device_count())
        devices: list[int | str] = [*gpus, "cpu", "disk"]  # They are filled in this order.
        if max_memory is None:
            return {devices[0]: _UNLIMITED}
        if unknown := [each for each in max_memory if each not in devices]:
            raise ValueError(f"max_memory names {unknown}, but this tab has only {devices}")
        for each, size in max_memory.items():
            if isinstance(size, str):  # transformers counts on the change to its own dict.
                max_memory[each] = module.convert_file_size_to_int(size)
        return {each: max_memory[each] for each in devices if each in max_memory}

    module.get_max_memory = get_max_memory


def adapt_transformers(module: Any) -> None:
    """Leave out a warm-up of CUDA's allocator, which would only warn that it cannot be done."""
    module.caching_allocator_warmup = lambda *arguments: None
