"""Complex tensors beyond single ops: printing, custom gradients, training and capture."""

import pytest
from side_by_side import agree, normal

import webml


def printed(torch, device):
    values = normal(3, 9) + 100j * normal(3, 9, seed=1)
    tensors = [torch.tensor(values), torch.tensor([1 + 2j, -3j]), torch.tensor(0.5j).cdouble()]
    return [repr(each).replace("torch.", "webml.") for each in (*tensors, tensors[1][:0])]


def test_printing():
    agree(None, printed)


def custom_gradient(torch, device):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return z * z

        @staticmethod
        def backward(ctx, gradient):
            return 2 * ctx.saved_tensors[0].conj() * gradient

    z = torch.tensor([1 + 2j, -3j], requires_grad=True)
    (Square.apply(z) * (2 + 1j)).real.sum().backward()
    return z.grad


def test_a_function_conjugates_for_itself():
    agree(None, custom_gradient)


def learned_filter(torch, device, name, options, captures=False):
    x = torch.tensor(normal(4, 6), device=device)
    gains = torch.tensor(normal(4) + 1j * normal(4, seed=1), device=device, requires_grad=True)
    optimizer = getattr(torch.optim, name)([gains], lr=0.05, **options)

    def step(x):
        optimizer.zero_grad()
        loss = (torch.fft.irfft(torch.fft.rfft(x) * gains) - x.roll(1, 1)).square().mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_([gains], 0.5)
        optimizer.step()
        return loss.detach()

    step = torch.capture(step) if captures and torch is webml else step
    return [step(x).item() for _ in range(6)], gains


@pytest.mark.parametrize(
    ("name", "options"), [("AdamW", {}), ("SGD", {"momentum": 0.9}), ("RMSprop", {})]
)
def test_optimizers_train_complex_parameters(name, options):
    agree(None, learned_filter, name, options, tolerance=1e-4)


@pytest.mark.slow
def test_a_complex_step_is_captured(run_gpu):
    agree(run_gpu, learned_filter, "AdamW", {}, True, tolerance=1e-4)


def test_normal_numbers_have_a_variance_of_one_in_all():
    z = webml.randn(20000, dtype=webml.complex64, generator=webml.Generator().manual_seed(0))
    assert [z.real.var().item(), z.imag.var().item()] == pytest.approx([0.5, 0.5], abs=0.02)
