"""A large array goes to the GPU in pieces."""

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
