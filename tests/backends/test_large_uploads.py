"""A large array goes to the GPU in pieces, and many arrays a few at a time."""

from unittest import mock

import numpy as np
import pytest

import webml
from webml.backends.webgpu import backend


def upload_in_pieces(device, dtype):
    values = (np.arange(7 * 11).reshape(7, 11) % 5).astype(dtype).T
    with (
        mock.patch("webml.ops.conversion._PIECE_ELEMENTS", 8),
        mock.patch.object(backend, "upload", wraps=backend.upload) as upload,
    ):
        moved = webml.from_numpy(values).to(device)
    assert [call.args[2].size for call in upload.call_args_list] == [8] * 9 + [5]
    np.testing.assert_array_equal(moved.cpu().numpy(), values, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "bool"])
def test_the_pieces_make_the_whole(run_gpu, dtype):
    run_gpu(upload_in_pieces, dtype)


def upload_many(device):
    # Some messages are longer than the one before, and some shorter.
    arrays = [np.arange(size << 15, dtype=np.float32) + size for size in [*range(9, 30), 31] * 3]
    executor = backend.device.executor
    with mock.patch.object(executor, "send", wraps=executor.send) as send:
        moved = [webml.from_numpy(each).to(device) for each in arrays]
        webml.webgpu.synchronize()
    assert 4 << 20 < max(len(call.args[1]) for call in send.call_args_list) < 8 << 20
    for tensor, values in zip(moved, arrays, strict=True):
        np.testing.assert_array_equal(tensor.cpu().numpy(), values, strict=True)


def test_many_arrays_arrive_whole_without_all_waiting_in_memory(run_gpu):
    run_gpu(upload_many)
