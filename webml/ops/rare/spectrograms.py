"""The short-time Fourier transform, which follows a signal's frequencies over time."""

from __future__ import annotations

from webml.ops.creation import arange
from webml.ops.maps import required
from webml.ops.padding import pad
from webml.ops.rare.complex import view_as_real
from webml.ops.rare.fourier import from_half, resized, to_half, transform
from webml.tensor import Tensor


def _framing(
    op: str, input: Tensor, n_fft: int, hop: int | None, length: int | None, window: Tensor | None
) -> tuple[int, Tensor]:
    """Return the step between frames, and the window in the middle of a frame."""
    hop = n_fft // 4 if hop is None else hop
    length = n_fft if length is None else length
    if hop <= 0 or not 0 < length <= n_fft:
        found = f"hop_length={hop}, win_length={length} and n_fft={n_fft}"
        raise RuntimeError(f"{op}: needs 0 < hop_length and 0 < win_length <= n_fft, not {found}")
    if window is None:
        window = input.real.new_ones(length)
    if window.shape != (length,):
        raise RuntimeError(f"{op}: the window must have shape ({length},): {tuple(window.shape)}")
    before = (n_fft - length) // 2
    return hop, pad(window, (before, n_fft - length - before))


def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    """Return the transforms of overlapping frames of (T,) or (B, T), as (..., frequency, frame).

    With `center`, the signal is padded so that frame `i` is centred on `i * hop_length`.
    """
    if input.ndim not in (1, 2) or not input.dtype.is_continuous or input.dtype.is_widened:
        found = f"{input.dtype} of shape {tuple(input.shape)}"
        raise RuntimeError(f"stft: needs float32, float64 or complex (T,) or (B, T), not {found}")
    hop, window = _framing("stft", input, n_fft, hop_length, win_length, window)
    if center:
        input = pad(input, (n_fft // 2, n_fft // 2), pad_mode)
    if n_fft > input.size(-1):
        raise RuntimeError(f"stft: n_fft={n_fft} exceeds the signal's length {input.size(-1)}")
    frames = input.unfold(-1, n_fft, hop) * window
    is_complex = frames.is_complex()
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: a real signal needs the argument return_complex=True")
    if onesided and is_complex:
        raise RuntimeError("stft: the transform of a complex signal cannot be onesided")
    frames = frames.to(frames.dtype.to_complex())
    result = (transform if is_complex or onesided is False else to_half)(frames, -1, -1).mT
    result = result * n_fft**-0.5 if normalized else result
    return view_as_real(result) if return_complex is False else result


def _overlapped(frames: Tensor, hop: int) -> Tensor:
    """Add up (..., frame, sample), where each frame starts `hop` after the one before."""
    *batch, count, size = frames.shape
    positions = arange(size + hop * (count - 1), device=frames.device)
    total = frames.new_zeros(*batch, len(positions))
    return total.index_add_(-1, positions.unfold(0, size, hop).flatten(), frames.flatten(-2))


def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """Return the signal whose `stft` is nearest to `input`, cut or extended to `length`."""
    if input.ndim not in (2, 3) or not input.is_complex() or not input.numel():
        found = f"{input.dtype} of shape {tuple(input.shape)}"
        raise RuntimeError(f"istft: needs complex (frequency, frame) or a batch of it, not {found}")
    hop, window = _framing("istft", input, n_fft, hop_length, win_length, window)
    onesided = input.size(-2) != n_fft if onesided is None else onesided
    if input.size(-2) != (n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"istft: {input.size(-2)} frequencies do not fit n_fft={n_fft}")
    if return_complex and onesided:
        raise RuntimeError("istft: a onesided transform cannot give a complex signal")
    if window.is_complex() and not return_complex:
        raise RuntimeError("istft: a complex window needs return_complex=True")
    frames = transform(input.mT, -1, 1) if return_complex else from_half(input.mT, -1, n_fft, 1)
    signal = _overlapped(frames * window * n_fft ** (-0.5 if normalized else -1), hop)
    envelope = _overlapped((window * window).expand(input.size(-1), n_fft), hop)
    start = n_fft // 2 if center else 0
    kept = slice(start, len(envelope) - start if length is None else start + length)
    signal, envelope = signal[..., kept], envelope[kept]
    error = RuntimeError("istft: the windows leave gaps in the signal; use a smaller hop_length")
    is_covered = (envelope.detach().abs() >= 1e-11).all()
    signal = signal / envelope * required(input.real.new_ones(()), is_covered, error)
    return signal if length is None else resized(signal, -1, length)
