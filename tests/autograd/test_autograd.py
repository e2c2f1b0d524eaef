"""The backward pass: its options, hooks, user-defined functions, memory and depth."""

import asyncio

import pytest
from checks import close, collector_off, each_check, emitted, live_bytes

import webml
import webml.nn.functional as F
from webml.autograd import Function, grad, gradcheck, gradgradcheck


def variable(values, device="cpu", **options):
    return webml.tensor(values, device=device, requires_grad=True, **options)


def check_gradients_accumulate_and_share_no_memory(device):
    a, b = variable([1.0, 2], device), variable([3.0, 4], device)
    seed = webml.ones(2, device=device)
    (a + b).backward(seed)
    assert len({a.grad.data_ptr(), b.grad.data_ptr(), seed.data_ptr()}) == 3
    first = a.grad
    ((a + b) * 2).sum().backward()
    assert a.grad is first and a.grad.tolist() == b.grad.tolist() == [3, 3]
    assert seed.tolist() == [1, 1]
    a.grad = b.grad = None
    ((a + b) * 2).sum().backward()
    assert a.grad.data_ptr() != b.grad.data_ptr()


def check_a_gradient_that_a_hook_kept_is_not_taken_over(device):
    x, kept = variable([1.0, 2], device), []
    x.register_hook(kept.append)
    for _ in range(2):
        (x * 2).sum().backward()
    assert kept[0].tolist() == [2, 2] and x.grad.tolist() == [4, 4]


def check_backward_of_linear_and_split_emits_nothing_needless(device):
    x, weight, bias = (
        webml.ones(shape, device=device, requires_grad=True) for shape in ((2, 3, 4), (8, 4), (8,))
    )
    pieces = F.linear(x, weight, bias).split(4, -1)
    outputs = [piece.view(2, 3, 2, 2).transpose(1, 2) for piece in pieces]
    seeds = [webml.ones(2, 3, 2, 2, device=device).transpose(1, 2)] * 2
    with emitted(device) as instructions:
        webml.autograd.backward(outputs, seeds)
    assert instructions == ["copy", "copy", "reduce", "matmul", "matmul"]
    assert weight.grad.is_contiguous() and weight.grad.tolist() == [[6] * 4] * 8
    outputs = F.linear(x, weight).view(2, 3, 2, 2, 2).permute(2, 0, 3, 1, 4).unbind()
    x.grad = weight.grad = None
    with emitted(device) as instructions:
        webml.autograd.backward(outputs, seeds)
    assert instructions == ["copy", "copy", "matmul", "matmul"]
    weight.grad = None
    output = x.detach() @ weight.t()
    seed = webml.ones_like(output)
    with emitted(device) as instructions:
        output.backward(seed)
    assert instructions == ["matmul"]


def memory_is_freed_without_the_collector(device):
    class Twice(Function):
        @staticmethod
        def forward(ctx, x):
            result = x * 2
            ctx.save_for_backward(x, result)
            return result

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 2

    def forward(x):
        y = Twice.apply(x.exp()) + 1
        y[1:].mul_(y[:-1].clone())
        y.add_(y.clone().sin())
        y.retain_grad()
        return y.relu_().split(500)[0].sum()

    x = webml.zeros(1000, device=device, requires_grad=True)
    x.grad = webml.zeros_like(x)
    with collector_off():
        before = live_bytes(device)
        loss = forward(x)
        assert live_bytes(device) > before + 8000
        del loss
        assert live_bytes(device) == before
        loss = forward(x)
        loss.backward()
        assert live_bytes(device) <= before + 4000 + 1024  # The retained gradient and the loss.
        del loss
        assert live_bytes(device) == before


def a_frozen_weight_keeps_no_activation(device):
    x = webml.ones(250, 4, device=device, requires_grad=True)
    frozen = webml.ones(1, 4, device=device)
    before = live_bytes(device)
    loss = F.linear(x + 1, frozen).sum() + ((x + 1) * frozen).sum()
    assert loss.requires_grad and live_bytes(device) < before + 4000


def deep_graphs(device):
    x = variable(0.0, device)
    for finish in ("drop", "backward", "grad"):
        y = x
        for _ in range(10_000):
            y = y + 1
        if finish == "backward":
            y.backward()
            assert (x.grad.item(), y.item()) == (1, 10_000)
        elif finish == "grad":
            assert grad(y, x)[0].item() == 1
        del y


def gradients_cross_devices(device):
    x = variable([1.0, 2], dtype=webml.float64)
    scale = variable(3.0)
    (x.to(device, webml.float32) ** 2 * scale).cpu().sum().backward()
    assert x.grad.is_cpu and x.grad.tolist() == [6, 12] and scale.grad.item() == 5


def check_a_gradient_penalty(device):
    x = variable([1.0, 2], device)
    (slope,) = grad((x**3).sum(), x, create_graph=True)
    slope.square().sum().backward()
    close(x.grad, [36, 288])


@pytest.mark.backends("cpu")
@each_check(globals())
def test_autograd(run, check):
    run(check)


@pytest.mark.parametrize(
    "check",
    [
        memory_is_freed_without_the_collector,
        a_frozen_weight_keeps_no_activation,
        deep_graphs,
        gradients_cross_devices,
    ],
)
def test_memory_depth_and_devices(run, check):
    run(check)


def a_wgsl_op_in_a_graph(device):
    backward = {"x": "return gradient * y;", "y": "return gradient * x;"}
    times = webml.wgsl_op("times", ["x", "y"], "return x * y;", backward)
    x, y = variable([1.0, 2], device), variable(3.0, device)
    loss = times(x, y).sum()
    with pytest.raises(
        NotImplementedError, match="create_graph=True is not supported through times"
    ):
        grad(loss, x, create_graph=True)
    loss.backward()
    return loss.item(), x.grad.tolist(), y.grad.item()


def test_a_kernel_has_a_first_derivative_and_refuses_a_second_by_name(run_gpu):
    assert run_gpu(a_wgsl_op_in_a_graph) == (9, [3, 3], 3)


def deep_chains_of_every_kind(device):
    class Same(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.input = x
            return x.clone()

    def write(y):
        y[0] = y[1] * 2
        return y

    def hooked(y):
        result = y * 1
        result.register_hook(lambda gradient: gradient * y.detach())
        return result

    for link in (lambda y: y * y, lambda y: y.view(2), Same.apply, write, hooked):
        y = webml.ones(2, requires_grad=True) * 1
        for _ in range(5000):
            y = link(y)
        del y
    return "survived"


def test_dropping_a_deep_graph_does_not_overflow_a_browsers_stack(tab):
    assert tab.call(deep_chains_of_every_kind, "cpu") == "survived"


def endless_recursion():
    class Endless(webml.nn.Module):
        def forward(self, x):
            return self(x + 1)

    class EndlessFunction(Function):
        @staticmethod
        def forward(ctx, x):
            return EndlessFunction.apply(x)

    class EndlessBackward(Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        @webml.enable_grad()
        def backward(ctx, gradient):
            return EndlessBackward.apply(variable(1.0)).backward()

    class Callable:
        def __call__(self, x):
            return self(x)

    loop = []
    loop.append(loop)
    for start in (
        Endless(),
        EndlessFunction.apply,
        lambda x: EndlessBackward.apply(x).backward(),
        Callable(),
        lambda x: webml.tensor(loop),
    ):
        with pytest.raises(RecursionError):
            start(variable(1.0))
    return webml.is_grad_enabled()


def test_endless_recursion_raises_in_a_browser_as_on_the_desktop(tab):
    assert endless_recursion() and tab.call(endless_recursion)


def test_a_second_pass_needs_retain_graph():
    x = variable([1.0, 2])
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    assert x.grad.tolist() == [4, 8]
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        loss.backward()


def test_misuse_is_explained():
    x = variable([1.0, 2])
    with webml.no_grad():
        unrecorded = (x * 1, x[0])
        assert not any(each.requires_grad for each in unrecorded)
    y = x * 1
    with webml.no_grad():
        part = y[0]
    for action, complaint in (
        (y.backward, "scalar outputs"),
        (lambda: y.backward(webml.ones(3)), "shape"),
        (webml.ones(()).backward, "does not require grad"),
        (lambda: y.requires_grad_(False), "leaf"),
        (lambda: grad(y.sum(), variable(1.0)), "allow_unused"),
        (lambda: part.mul_(2), "no_grad"),
        (lambda: setattr(x, "grad", webml.ones(3)), "cannot assign"),
        (x.t_, "leaf"),
        (lambda: webml.ones(1).register_hook(print), "doesn't require"),
    ):
        with pytest.raises(RuntimeError, match=complaint):
            action()


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.add_(1),
        lambda x: x[:1].zero_(),
        lambda x: x.clamp_(0, 1),
        lambda x: x.index_fill_(0, webml.tensor([0]), 1),
        lambda x: x.normal_(),
    ],
)
def test_a_write_to_a_saved_tensor_is_noticed(write):
    x = variable([1.0, 2])
    loss = x.sin().sum()
    write(x.detach())
    with pytest.raises(RuntimeError, match="inplace operation: sin"):
        loss.backward()


def test_a_result_of_no_grad_can_be_written_to_with_gradients():
    x = variable([1.0, 2])
    with webml.no_grad():
        made = webml.ones(1, 1, 2) @ webml.eye(2)
    made *= x
    made.sum().backward()
    assert x.grad.tolist() == [1, 1]


def test_grad_and_inputs_touch_only_what_is_asked_for():
    a, b, unused = variable(2.0), variable(3.0), variable([1.0])
    middle = a * b
    loss = middle**2
    found = grad(loss, [middle, a, unused], retain_graph=True, allow_unused=True)
    assert (found[0].item(), found[1].item(), found[2], a.grad) == (12, 36, None, None)
    assert grad(loss, unused, retain_graph=True, materialize_grads=True)[0].tolist() == [0]
    loss.backward(inputs=[b])
    assert (a.grad, b.grad.item()) == (None, 24)


def test_a_leaf_that_is_frozen_after_the_forward_pass_gets_nothing():
    a, b = variable(2.0), variable(3.0)
    loss = a * b
    a.requires_grad_(False)
    loss.backward()
    assert (a.grad, b.grad.item()) == (None, 2)


def test_hooks():
    x, seen = variable([1.0, 2]), []
    y = x * 2
    y.retain_grad()
    y.register_hook(lambda gradient: gradient * 10)
    y.register_hook(lambda gradient: 1 / 0).remove()
    x.register_hook(lambda gradient: seen.append(gradient.tolist()))
    x.register_post_accumulate_grad_hook(lambda tensor: seen.append(tensor.grad.sum().item()))
    (y + x).sum().backward()
    assert y.grad.tolist() == [10, 10] and seen == [[21, 21], 42]
    z = x * 1
    z.register_hook(lambda gradient: gradient[:1])
    with pytest.raises(RuntimeError, match="hook"):
        z.sum().backward()
    assert webml.is_grad_enabled()


def test_retain_grad_follows_a_write():
    y = variable(1.0) * 1
    y.retain_grad()
    y.mul_(3).backward()
    assert y.grad.item() == 1


def test_saved_tensors_hooks():
    x, packed = variable([1.0, 2]), []

    def pack(tensor):
        packed.append(tensor.tolist())
        return len(packed) - 1

    with webml.autograd.graph.saved_tensors_hooks(pack, lambda n: webml.tensor(packed[n])):
        loss = (x**3).sum()
    (slope,) = grad(loss, x, create_graph=True)
    assert packed == [[1, 2]] and grad(slope.sum(), x)[0].tolist() == [6, 12]


def test_grad_modes_as_contexts_and_decorators():
    @webml.no_grad()
    def stream():
        while True:
            yield webml.is_grad_enabled()

    assert not next(running := stream()) and webml.is_grad_enabled() and not next(running)
    assert not webml.no_grad(lambda: webml.is_grad_enabled())()
    assert not webml.set_grad_enabled(False)(lambda: webml.is_grad_enabled())()
    with webml.inference_mode():
        assert not (variable(1.0) * 2).requires_grad
        with webml.enable_grad():
            assert (variable(1.0) * 2).requires_grad
    with webml.set_grad_enabled(False):
        assert not webml.is_grad_enabled()
    assert webml.is_grad_enabled()


async def modes_of_two_tasks(device):
    @webml.no_grad()
    async def evaluate():
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        return webml.is_grad_enabled()

    async def train():
        await asyncio.sleep(0)
        return webml.is_grad_enabled()

    return await asyncio.gather(evaluate(), train())


def test_grad_mode_belongs_to_a_task(run):
    assert run(modes_of_two_tasks) == [False, True]


class Polar(Function):
    """Several outputs, of which one is no tensor and one has no gradient."""

    @staticmethod
    def forward(ctx, angle, radius):
        x, y = radius * angle.cos(), radius * angle.sin()
        upper = (y > 0).double()
        ctx.mark_non_differentiable(upper)
        ctx.save_for_backward(x, y)
        assert ctx.needs_input_grad[1] is False and not x.requires_grad
        return x, "label", y, upper

    @staticmethod
    def backward(ctx, dx, label, dy, upper):
        x, y = ctx.saved_tensors
        return dy * x - dx * y, None


def test_a_function_to_first_and_second_order():
    angle = variable([0.3, -2.0], dtype=webml.float64)
    x, label, _, upper = Polar.apply(angle, 2.0)
    assert (label, upper.requires_grad, x.grad_fn.name()) == ("label", False, "PolarBackward")
    assert gradcheck(Polar.apply, (angle, 2.0)) and gradgradcheck(Polar.apply, (angle, 2.0))


def test_gradcheck_finds_a_wrong_gradient():
    class Wrong(Function):
        @staticmethod
        def forward(x):
            return x * x

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        @staticmethod
        @webml.autograd.function.once_differentiable
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0]

    x = variable([1.0, 2], dtype=webml.float64)
    assert not gradcheck(Wrong.apply, x, raise_exception=False)
    with pytest.raises(webml.autograd.GradcheckError, match="input 0"):
        gradcheck(Wrong.apply, x)
    with pytest.raises(NotImplementedError, match="Wrong"):
        gradgradcheck(Wrong.apply, x)
    assert x.tolist() == [1, 2]


def test_functions_that_write_to_or_return_their_input():
    class Triple(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(3)

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 3

    class Reverse(Function):
        @staticmethod
        def forward(ctx, x):
            return x

        @staticmethod
        def backward(ctx, gradient):
            return -gradient

    x = variable([1.0, 2])
    y = x * 1
    Triple.apply(y[:1])
    reversed_ = Reverse.apply(y)
    reversed_[:].sum().backward()
    assert x.grad.tolist() == [-3, -1] and Reverse.apply(x) is not x and x.is_leaf
    with pytest.raises(RuntimeError, match="custom Function"):
        reversed_.add_(1)
    with pytest.raises(RuntimeError, match="leaf"):
        Triple.apply(x)


@pytest.mark.parametrize(
    ("returned", "complaint"),
    [((), "number of gradients"), (webml.ones(3), "shape"), (1, "tensor")],
)
def test_a_function_with_a_bad_backward(returned, complaint):
    class Bad(Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, gradient: returned)

    with pytest.raises((RuntimeError, TypeError), match=complaint):
        Bad.apply(variable([1.0, 2])).sum().backward()


def test_jacobian_and_hessian():
    x, y = webml.tensor([1.0, 2]), webml.tensor(3.0)
    by_x, by_y = webml.autograd.functional.jacobian(lambda a, b: a * a * b, (x, y))
    assert (by_x.tolist(), by_y.tolist()) == ([[6, 0], [0, 12]], [1, 4])
    hessian = webml.autograd.functional.hessian(lambda a: a[0] ** 2 * a[1], x)
    assert hessian.tolist() == [[4, 2], [2, 0]]
