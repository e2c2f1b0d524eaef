"""Rows for complex numbers and Fourier transforms."""

from op_table import Row, given, integers, normal

PLAIN = ("plain",)
STRIDED = ("plain", "strided", "broadcast", "empty", "second order")
Z = {"dtype": "complex64"}

ROWS = [
    Row(
        "complex parts",
        "torch.complex(x, y), torch.polar(x.abs(), y), x.cfloat(), x.cpu().cdouble()",
        "z.real, z.imag, torch.real(x), torch.real(z) * torch.imag(z), torch.view_as_real(z)",
        "torch.view_as_complex(torch.stack([x, y], -1)), z.bool()",
        "z.conj(), torch.conj(z), torch.conj_physical(z), z.mH, z.H, torch.adjoint(z), x.conj()",
        "z.repeat(8, 1)[:, ::2].conj()",
        "torch.resolve_conj(z), torch.resolve_neg(z), torch.is_conj(z), torch.is_neg(z)",
        "z.abs(), torch.angle(z), x.angle(), z.sgn(), torch.sgn(x), torch.isreal(z), x.isreal()",
        "v = z * 1; v.real.mul_(x); v.imag[:, 1] = y[:, 0]; v",
        "v = torch.stack([x, y], -1); torch.view_as_complex(v).mul_(z); v",
        "v = z * 1; part = v.imag; v.mul_(z); part",
        x=normal(3, 4),
        y=normal(3, 4),
        z=normal(3, 4, **Z),
        errors=[
            "x.imag",
            "torch.view_as_real(x)",
            "torch.view_as_complex(x)",
            "torch.view_as_complex(x[:, 1:3])",
            "torch.complex(x, y.long())",
            "z.sum().backward()",
        ],
        variants=STRIDED,
    ),
    Row(
        "complex arithmetic",
        "z + w, z - x, -z, z * w, x * z, z * (2 - 1j), 1j * x",
        "z / w, x / z, z / 2, z**2, z**w, 2**z",
        "z.exp(), z.log(), z.sqrt()",
        "v = z.clone(); v *= w; v += 1j; v /= 2; v",
        "z == w, z != z, x == 1j, z.isnan(), z.isinf(), z.logical_not(), torch.isclose(z, w)",
        "torch.where(x > 0, z, 1j), z.masked_fill(x > 0, 2j), torch.full((2,), 1 + 2j)",
        "z.sum(), z.sum(0), z.mean(1), z.cumsum(1), i.sum(dtype=torch.cfloat), z.norm(), z.var(1)",
        "z @ w.T, torch.addmm(z[:, :3], z, w.mH), torch.einsum('ij,kj->k', z, w)",
        "torch.cat([z, x]), torch.stack([z, w]), z[i], z.flip(1), z.t().reshape(-1)",
        "z.index_add(0, i, w), torch.tensor([1, 2j]), z[0, 0].item() == complex(z[0, 0])",
        x=normal(3, 4),
        z=normal(3, 4, **Z),
        w=normal(3, 4, **Z),
        i=integers(0, 3, 3),
        errors=[
            *("z < w", "z.floor()", "z.relu()", "z.amax()", "z.argmax()", "z.clamp(0)"),
            *(("z.sort()", "RuntimeError"), ("z.softmax(0)", "RuntimeError")),
            *("x.detach().mul_(z)", "x.detach().fill_(1j)"),
        ],
        variants=STRIDED,
        tolerance=1e-4,
    ),
    Row(
        "complex extremes",
        "z.abs(), z.sgn(), z**1.5, z.sqrt(), z[1:] / z[1:].conj()",
        z=given([0, 3e20 + 4e20j, 3e-20 - 4e-20j, -4], constant=True, **Z),
        variants=PLAIN,
        tolerance=1e-4,
    ),
    Row(
        "rotary embedding",
        "turns = torch.polar(torch.ones(5, 4), torch.outer(torch.arange(5.0), rates))\n"
        "pairs = torch.view_as_complex(x.float().reshape(2, 5, 3, -1, 2))\n"
        "torch.view_as_real(pairs * turns.view(1, 5, 1, 4)).flatten(3).type_as(x)",
        x=normal(2, 5, 3, 8),
        rates=given([1, 0.1, 0.01, 0.001], constant=True),
        variants=("plain", "half"),
    ),
    Row(
        "fft",
        "torch.fft.fft(z), torch.fft.ifft(x, 8, 0, 'ortho'), torch.fft.rfft(x, norm='forward')",
        "torch.fft.irfft(z), torch.fft.irfft(z, 7), torch.fft.hfft(z, 5), torch.fft.ihfft(x)",
        "torch.fft.fft2(z), torch.fft.rfftn(x, (4, -1)), torch.fft.irfft2(z), torch.fft.hfftn(z)",
        "torch.fft.fftshift(z), torch.fft.ifftshift(x, 1)",
        "torch.fft.fftfreq(5, 0.5, device=device), torch.fft.rfftfreq(6, device=device)",
        x=normal(3, 6),
        z=normal(3, 6, **Z),
        errors=[
            "torch.fft.rfft(z)",
            "torch.fft.fft(x, 0)",
            "torch.fft.fft(x, norm='none')",
            "torch.fft.fftn(x, dim=(0, 0))",
            "torch.fft.fft(x.half())",
        ],
        variants=("plain", "strided", "second order"),
    ),
    Row(
        "long fft",
        # Two factors, a prime, and a prime factor.
        "torch.fft.fft(z, 1000), torch.fft.ifft(z, 131), torch.fft.fft(z, 2 * 149)",
        z=normal(2, 400, **Z),
        variants=PLAIN,
    ),
    Row(
        "spectrograms",
        "torch.stft(x, 8, window=torch.hann_window(8), return_complex=True)",
        "x[0].stft(8, 3, 6, torch.kaiser_window(6), False, normalized=True, return_complex=False)",
        "torch.istft(z, 8, window=torch.hamming_window(8)), z.istft(8, 3, length=30)",
        "torch.blackman_window(5, False), torch.bartlett_window(4), torch.hann_window(1)",
        "torch.kaiser_window(1), torch.hamming_window(5, True, 0.6, 0.3), torch.hann_window(0)",
        x=normal(2, 30),
        z=normal(2, 5, 6, **Z),
        errors=[
            "torch.stft(x, 8)",
            "torch.istft(z, 8, 8, window=torch.hann_window(8)).cpu()",
            "torch.istft(z, 12)",
        ],
        variants=PLAIN,
    ),
]
