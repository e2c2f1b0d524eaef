"""Recurrent layers, and their single steps."""

from __future__ import annotations

from typing import Any

import webml
from webml import Tensor
from webml.core.instructions import RECURRENT_CELLS
from webml.nn import functional as F
from webml.nn._packed import PackedSequence
from webml.nn.modules.linear import reset_uniformly
from webml.nn.modules.module import Module
from webml.nn.parameter import empty_parameter
from webml.ops.recurrence import STEPS, State, Weights, recur


def _plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(Module):
    mode: str

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.bias = bias

    def _add_weights(
        self, suffix: str, inputs: int, projected: int, device: Any, dtype: Any
    ) -> None:
        gates = RECURRENT_CELLS[self.mode].gates * self.hidden_size
        shapes: dict[str, tuple[int, ...]] = {
            "weight_ih": (gates, inputs),
            "weight_hh": (gates, projected or self.hidden_size),
        }
        if self.bias:
            shapes |= {"bias_ih": (gates,), "bias_hh": (gates,)}
        if projected:
            shapes["weight_hr"] = (projected, self.hidden_size)
        for name, shape in shapes.items():
            setattr(self, name + suffix, empty_parameter(shape, device, dtype))

    def reset_parameters(self) -> None:
        """Draw new initial values."""
        reset_uniformly(self.hidden_size, *self.parameters())

    def _first_state(self, given: Any, like: Tensor, batch: tuple[int, ...], width: int) -> State:
        """Check the caller's state, or make one of zeros."""
        if like.shape[-1] != self.input_size:
            raise RuntimeError(f"expected {self.input_size} features, got {tuple(like.shape)}")
        widths = (width, self.hidden_size) if self.mode == "LSTM" else (width,)
        shapes = [(*batch, width) for width in widths]
        if given is None:
            return tuple(like.new_zeros(shape) for shape in shapes)
        state = (given,) if isinstance(given, Tensor) else tuple(given)
        found = [tuple(part.shape) for part in state]
        if found != shapes:
            raise RuntimeError(f"expected a hidden state of shapes {shapes}, got {found}")
        return state


class RNNBase(_Recurrent):
    """What `RNN`, `LSTM` and `GRU` share."""

    _shown = (
        *("*input_size", "*hidden_size", "proj_size=0", "num_layers=1", "bias=True"),
        *("batch_first=False", "dropout=0", "bidirectional=False"),
    )

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must be between 0 and 1, got {dropout}")
        if hidden_size <= 0 or num_layers <= 0:
            raise ValueError("hidden_size and num_layers must be positive")
        if proj_size and (self.mode != "LSTM" or not 0 < proj_size < hidden_size):
            raise ValueError("proj_size is for LSTM alone, and must be less than hidden_size")
        self.num_layers = num_layers
        self.batch_first = batch_first
        self.dropout = dropout
        self.bidirectional = bidirectional
        self.proj_size = proj_size
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            inputs = len(suffixes) * (proj_size or hidden_size) if layer else input_size
            for suffix in suffixes:
                self._add_weights(suffix, inputs, proj_size, device, dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def flatten_parameters(self) -> None:
        """Do nothing: a hint that cannot change a result."""

    def _weights(self, suffix: str) -> Weights:
        found: list[Any] = [getattr(self, name + suffix, None) for name in Weights._fields]
        return Weights(*found)

    def _run(self, rows: Tensor, sizes: list[int], first: State) -> tuple[Tensor, State]:
        starts = zip(*(part.split(1 + self.bidirectional) for part in first), strict=True)
        ends = []
        for layer, start in enumerate(starts):
            if layer:
                rows = F.dropout(rows, self.dropout, self.training)
            directions = [self._weights(suffix) for suffix in self._suffixes(layer)]
            rows, end = recur(self.mode, rows, tuple(sizes), start, directions)
            ends.append(end)
        return rows, tuple(webml.cat(parts) for parts in zip(*ends, strict=True))

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        sweeps = self.num_layers * (1 + self.bidirectional)
        width = self.proj_size or self.hidden_size
        result: Tensor | PackedSequence
        if isinstance(input, PackedSequence):
            sizes = input.batch_sizes.tolist()
            state = self._first_state(hx, input.data, (sweeps, sizes[0]), width)
            if input.sorted_indices is not None:
                state = tuple(part.index_select(1, input.sorted_indices) for part in state)
            rows, state = self._run(input.data, sizes, state)
            if input.unsorted_indices is not None:
                state = tuple(part.index_select(1, input.unsorted_indices) for part in state)
            result = input._replace(data=rows)
        elif input.ndim == 2:
            state = self._first_state(hx, input, (sweeps,), width)
            result, state = self._run(input, [1] * len(input), tuple(s.unsqueeze(1) for s in state))
            state = tuple(part.squeeze(1) for part in state)
        elif input.ndim == 3:
            steps = input.transpose(0, 1) if self.batch_first else input
            length, batch, _ = steps.shape
            state = self._first_state(hx, input, (sweeps, batch), width)
            rows, state = self._run(steps.flatten(0, 1), [batch] * length, state)
            result = rows.unflatten(0, (length, batch))
            result = result.transpose(0, 1) if self.batch_first else result
        else:
            name = type(self).__name__
            raise ValueError(f"{name}: expected 2D or 3D input, got shape {tuple(input.shape)}")
        return result, state if self.mode == "LSTM" else state[0]


class RNN(RNNBase):
    """`h = tanh(W_ih x + b_ih + W_hh h + b_hh)` along (T, N, features), or ReLU in place of tanh.

    It returns every step's `h` of the last layer, and the last `h` of every layer.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        self.mode = _plain_mode(nonlinearity)
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)


class LSTM(RNNBase):
    """Long short-term memory along (T, N, features). Its state is a pair (h, c).

    The weights hold the input, forget, cell and output gates, in that order.
    """

    mode = "LSTM"


class GRU(RNNBase):
    """Gated recurrent units along (T, N, features): reset, update and new gates, in that order."""

    mode = "GRU"


class RNNCellBase(_Recurrent):
    """What `RNNCell`, `LSTMCell` and `GRUCell` share."""

    _shown: tuple[str, ...] = ("*input_size", "*hidden_size", "bias=True")

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, 0, device, dtype)
        if not bias:
            self.register_parameter("bias_ih", None)
            self.register_parameter("bias_hh", None)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        if input.ndim not in (1, 2):
            name = type(self).__name__
            raise ValueError(f"{name}: expected 1D or 2D input, got shape {tuple(input.shape)}")
        state = self._first_state(hx, input, input.shape[:-1], self.hidden_size)
        new = F.linear(input, self.weight_ih, self.bias_ih)
        state = STEPS[self.mode](new, F.linear(state[0], self.weight_hh, self.bias_hh), state)
        return state if self.mode == "LSTM" else state[0]


class RNNCell(RNNCellBase):
    """One step of `RNN`."""

    _shown = (*RNNCellBase._shown, "nonlinearity=tanh")

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.mode = _plain_mode(nonlinearity)
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # PyTorch's files have no mode.
        super().__setstate__({"mode": _plain_mode(state.get("nonlinearity", "tanh")), **state})


class LSTMCell(RNNCellBase):
    """One step of `LSTM`."""

    mode = "LSTM"


class GRUCell(RNNCellBase):
    """One step of `GRU`."""

    mode = "GRU"
