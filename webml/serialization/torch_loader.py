"""Makes tensors of what `torch.save` wrote."""

from __future__ import annotations

from typing import Any

import webml
from webml._files.folders import Source
from webml.serialization.placement import Place, finish_tensor
from webml.serialization.tensor_file import dtype_of
from webml.serialization.torch_file import Builder, Machine, reach, read_torch_file
from webml.tensor import Tensor


class Loader(Machine):
    """Makes webml tensors. Their storages stay empty until the whole pickle has been read."""

    def __init__(self, source: Source, place: Place, is_exact: bool = False) -> None:
        super().__init__(source)
        self._source = source
        self._place = place
        self._is_exact = is_exact

    async def load(self, record: str) -> Any:
        """Return the object in one of the file's pickles."""
        result, storages = await read_torch_file(self._source, self, record)
        for key, entry in storages.items():
            await entry.read_into(self.storages[key][2])
        return result

    def known(self, name: str) -> object:
        if name == "torch._utils._rebuild_meta_tensor_no_storage":
            return Builder(self._new_meta_tensor)
        return super().known(name)

    def new_storage(self, key: str, code: str, count: int, device: str) -> Tensor:
        dtype = dtype_of(code, self._is_exact)
        return webml.empty(count, dtype=dtype, device=self._place(device))

    def new_tensor(self, storage: Any, offset: Any, shape: Any, strides: Any, *rest: Any) -> Tensor:
        if not isinstance(storage, Tensor) or reach(offset, shape, strides) > storage.numel():
            raise ValueError("a tensor that reaches outside its storage")
        view = storage.as_strided(tuple(shape), tuple(strides), offset)
        if len(rest) > 2 and rest[2]:
            view = self.apply_flags(view, rest[2])
        return finish_tensor(view, bool(rest and rest[0]), is_parameter=False)

    def apply_flags(self, tensor: Tensor, flags: Any) -> Tensor:
        """Conjugate or negate a tensor, which PyTorch had put off."""
        raise ValueError("a conjugate or negative view; call resolve_conj() before saving it")

    def new_parameter(self, data: Any, *rest: Any) -> Tensor:
        return finish_tensor(data, bool(rest[0]), is_parameter=True)

    def _new_meta_tensor(self, dtype: Any, shape: Any, strides: Any, requires_grad: Any) -> Tensor:
        storage = webml.empty(reach(0, shape, strides), dtype=dtype, device="meta")
        return self.new_tensor(storage, 0, shape, strides, requires_grad)
