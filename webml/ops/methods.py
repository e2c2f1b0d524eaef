"""The methods and operators of Tensor. Each is a function from the file of its family."""

from __future__ import annotations

from collections.abc import Callable

from webml.core import dtype as dtypes
from webml.ops import (
    activations,
    arithmetic,
    choices,
    conversion,
    counting,
    creation,
    einsum,
    indexing,
    joining,
    logic,
    parts,
    printing,
    protocols,
    random,
    rare,
    rearranging,
    reductions,
    scans,
    sorting,
    statistics,
    unary,
    views,
    writes,
)
from webml.ops import gather as gather_ops
from webml.ops import matmul as matmul_ops
from webml.ops import softmax as softmax_ops
from webml.ops.protocols import as_operator, converter, reflected
from webml.ops.writes import in_place
from webml.tensor import Tensor


class Methods:
    """Type checkers see this as the base of Tensor. At run time its members are copied there."""

    relu = activations.relu
    relu_ = activations.relu_
    sigmoid = activations.sigmoid
    tanh = activations.tanh
    softmax = softmax_ops.softmax
    log_softmax = softmax_ops.log_softmax

    add = arithmetic.add
    sub = subtract = arithmetic.sub
    mul = multiply = arithmetic.mul
    div = divide = true_divide = arithmetic.div
    floor_divide = arithmetic.floor_divide
    remainder = arithmetic.remainder
    fmod = arithmetic.fmod
    pow = arithmetic.pow
    atan2 = arctan2 = arithmetic.atan2
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    masked_fill = arithmetic.masked_fill
    clamp = clip = arithmetic.clamp
    clamp_min = arithmetic.clamp_min
    clamp_max = arithmetic.clamp_max
    addcmul = arithmetic.addcmul
    addcdiv = arithmetic.addcdiv
    lerp = arithmetic.lerp
    hypot = arithmetic.hypot
    logaddexp = arithmetic.logaddexp
    xlogy = arithmetic.xlogy
    add_ = arithmetic.add_
    sub_ = arithmetic.sub_
    mul_ = arithmetic.mul_
    div_ = arithmetic.div_

    neg = negative = unary.neg
    positive = unary.positive
    abs = absolute = unary.abs
    sign = unary.sign
    floor = unary.floor
    ceil = unary.ceil
    trunc = unary.trunc
    round = unary.round
    frac = unary.frac
    exp = unary.exp
    exp2 = unary.exp2
    expm1 = unary.expm1
    log = unary.log
    log1p = unary.log1p
    log2 = unary.log2
    log10 = unary.log10
    sqrt = unary.sqrt
    rsqrt = unary.rsqrt
    square = unary.square
    reciprocal = unary.reciprocal
    sin = unary.sin
    cos = unary.cos
    tan = unary.tan
    asin = arcsin = unary.asin
    acos = arccos = unary.acos
    atan = arctan = unary.atan
    sinh = unary.sinh
    cosh = unary.cosh
    asinh = unary.asinh
    acosh = unary.acosh
    atanh = unary.atanh
    erf = unary.erf
    erfinv = unary.erfinv
    logit = unary.logit
    deg2rad = unary.deg2rad
    rad2deg = unary.rad2deg
    nan_to_num = unary.nan_to_num

    eq = logic.eq
    ne = not_equal = logic.ne
    lt = less = logic.lt
    le = less_equal = logic.le
    gt = greater = logic.gt
    ge = greater_equal = logic.ge
    isnan = logic.isnan
    isinf = logic.isinf
    isposinf = logic.isposinf
    isneginf = logic.isneginf
    isfinite = logic.isfinite
    isclose = logic.isclose
    allclose = logic.allclose
    equal = logic.equal
    logical_not = logic.logical_not
    logical_and = logic.logical_and
    logical_or = logic.logical_or
    logical_xor = logic.logical_xor
    bitwise_not = logic.bitwise_not
    bitwise_and = logic.bitwise_and
    bitwise_or = logic.bitwise_or
    bitwise_xor = logic.bitwise_xor
    bitwise_left_shift = logic.bitwise_left_shift
    bitwise_right_shift = logic.bitwise_right_shift

    sum = reductions.sum
    mean = reductions.mean
    prod = reductions.prod
    amax = reductions.amax
    amin = reductions.amin
    argmax = reductions.argmax
    argmin = reductions.argmin
    max = reductions.max
    min = reductions.min
    all = reductions.all
    any = reductions.any
    cumsum = scans.cumsum
    cumprod = scans.cumprod
    cummax = scans.cummax
    cummin = scans.cummin
    sum_to_size = reductions.sum_to_size

    var = statistics.var
    std = statistics.std
    logsumexp = statistics.logsumexp
    nansum = statistics.nansum
    nanmean = statistics.nanmean
    count_nonzero = statistics.count_nonzero
    aminmax = statistics.aminmax
    norm = statistics.norm
    dist = statistics.dist
    cov = statistics.cov
    corrcoef = statistics.corrcoef

    sort = sorting.sort
    argsort = sorting.argsort
    topk = sorting.topk
    kthvalue = sorting.kthvalue
    median = sorting.median
    quantile = sorting.quantile
    unique = counting.unique
    bincount = counting.bincount
    histc = counting.histc
    mode = counting.mode

    matmul = matmul_ops.matmul
    mm = matmul_ops.mm
    bmm = matmul_ops.bmm
    mv = matmul_ops.mv
    dot = matmul_ops.dot
    inner = matmul_ops.inner
    outer = matmul_ops.outer
    addmm = matmul_ops.addmm
    baddbmm = matmul_ops.baddbmm

    kron = einsum.kron
    cross = einsum.cross

    as_strided = parts.as_strided
    reshape = views.reshape
    flatten = views.flatten
    ravel = views.ravel
    unflatten = views.unflatten
    squeeze = views.squeeze
    unsqueeze = views.unsqueeze
    permute = views.permute
    transpose = swapdims = swapaxes = views.transpose
    t = views.t
    movedim = moveaxis = views.movedim
    narrow = parts.narrow
    select = parts.select
    diagonal = parts.diagonal
    view = views.view
    view_as = views.view_as
    reshape_as = views.reshape_as
    expand = broadcast_to = views.expand
    expand_as = views.expand_as
    unfold = parts.unfold

    split = joining.split
    chunk = joining.chunk
    tensor_split = joining.tensor_split
    unbind = joining.unbind

    flip = rearranging.flip
    fliplr = rearranging.fliplr
    flipud = rearranging.flipud
    rot90 = rearranging.rot90
    roll = rearranging.roll
    tile = rearranging.tile
    repeat_interleave = rearranging.repeat_interleave
    tril = rearranging.tril
    triu = rearranging.triu
    diag = rearranging.diag
    diag_embed = rearranging.diag_embed
    trace = rearranging.trace
    diff = rearranging.diff
    repeat = rearranging.repeat
    fill_diagonal_ = rearranging.fill_diagonal_

    gather = gather_ops.gather
    take = gather_ops.take
    take_along_dim = gather_ops.take_along_dim
    scatter = gather_ops.scatter
    scatter_add = gather_ops.scatter_add
    index_select = gather_ops.index_select
    index_copy = gather_ops.index_copy
    index_add = gather_ops.index_add
    index_fill = gather_ops.index_fill
    scatter_ = gather_ops.scatter_
    scatter_add_ = gather_ops.scatter_add_
    index_copy_ = gather_ops.index_copy_
    index_add_ = gather_ops.index_add_
    index_fill_ = gather_ops.index_fill_

    index_put = indexing.index_put
    nonzero = indexing.nonzero
    argwhere = indexing.argwhere
    masked_select = indexing.masked_select
    masked_scatter = indexing.masked_scatter
    index_put_ = indexing.index_put_

    clone = conversion.clone
    to = conversion.to
    type_as = conversion.type_as
    contiguous = conversion.contiguous
    is_contiguous = conversion.is_contiguous
    read = conversion.read
    numpy = conversion.numpy
    tolist = conversion.tolist
    item = conversion.item

    bernoulli = choices.bernoulli
    multinomial = choices.multinomial
    uniform_ = random.uniform_
    normal_ = random.normal_
    exponential_ = random.exponential_
    random_ = random.random_
    bernoulli_ = choices.bernoulli_

    copy_ = writes.copy_
    fill_ = writes.fill_
    zero_ = writes.zero_

    new_empty = creation.new_empty
    new_zeros = creation.new_zeros
    new_ones = creation.new_ones
    new_full = creation.new_full
    new_tensor = creation.new_tensor

    where = protocols.where
    new = protocols.new
    pin_memory = protocols.pin_memory

    sigmoid_ = in_place(activations.sigmoid)
    tanh_ = in_place(activations.tanh)
    floor_divide_ = in_place(arithmetic.floor_divide)
    remainder_ = in_place(arithmetic.remainder)
    fmod_ = in_place(arithmetic.fmod)
    pow_ = in_place(arithmetic.pow)
    atan2_ = in_place(arithmetic.atan2)
    masked_fill_ = in_place(arithmetic.masked_fill)
    clamp_ = clip_ = in_place(arithmetic.clamp)
    clamp_min_ = in_place(arithmetic.clamp_min)
    clamp_max_ = in_place(arithmetic.clamp_max)
    addcmul_ = in_place(arithmetic.addcmul)
    addcdiv_ = in_place(arithmetic.addcdiv)
    lerp_ = in_place(arithmetic.lerp)
    neg_ = in_place(unary.neg)
    abs_ = in_place(unary.abs)
    sign_ = in_place(unary.sign)
    floor_ = in_place(unary.floor)
    ceil_ = in_place(unary.ceil)
    trunc_ = in_place(unary.trunc)
    round_ = in_place(unary.round)
    frac_ = in_place(unary.frac)
    exp_ = in_place(unary.exp)
    expm1_ = in_place(unary.expm1)
    log_ = in_place(unary.log)
    log1p_ = in_place(unary.log1p)
    log2_ = in_place(unary.log2)
    log10_ = in_place(unary.log10)
    sqrt_ = in_place(unary.sqrt)
    rsqrt_ = in_place(unary.rsqrt)
    square_ = in_place(unary.square)
    reciprocal_ = in_place(unary.reciprocal)
    sin_ = in_place(unary.sin)
    cos_ = in_place(unary.cos)
    tan_ = in_place(unary.tan)
    erf_ = in_place(unary.erf)
    erfinv_ = in_place(unary.erfinv)
    nan_to_num_ = in_place(unary.nan_to_num)
    eq_ = in_place(logic.eq)
    ne_ = in_place(logic.ne)
    lt_ = in_place(logic.lt)
    le_ = in_place(logic.le)
    gt_ = in_place(logic.gt)
    ge_ = in_place(logic.ge)
    logical_not_ = in_place(logic.logical_not)
    logical_and_ = in_place(logic.logical_and)
    logical_or_ = in_place(logic.logical_or)
    logical_xor_ = in_place(logic.logical_xor)
    bitwise_not_ = in_place(logic.bitwise_not)
    bitwise_and_ = in_place(logic.bitwise_and)
    bitwise_or_ = in_place(logic.bitwise_or)
    bitwise_xor_ = in_place(logic.bitwise_xor)
    bitwise_left_shift_ = in_place(logic.bitwise_left_shift)
    bitwise_right_shift_ = in_place(logic.bitwise_right_shift)
    cumsum_ = in_place(scans.cumsum)
    cumprod_ = in_place(scans.cumprod)
    addmm_ = in_place(matmul_ops.addmm)
    tril_ = in_place(rearranging.tril)
    triu_ = in_place(rearranging.triu)
    masked_scatter_ = in_place(indexing.masked_scatter)
    squeeze_ = views.in_place_view(views.squeeze)
    unsqueeze_ = views.in_place_view(views.unsqueeze)
    transpose_ = views.in_place_view(views.transpose)
    t_ = views.in_place_view(views.t)

    bool = converter(dtypes.bool_)
    byte = converter(dtypes.uint8)
    char = converter(dtypes.int8)
    short = converter(dtypes.int16)
    int = converter(dtypes.int32)
    long = converter(dtypes.int64)
    half = converter(dtypes.float16)
    float = converter(dtypes.float32)
    double = converter(dtypes.float64)
    cfloat = converter(dtypes.complex64)
    cdouble = converter(dtypes.complex128)
    bfloat16 = converter(dtypes.bfloat16)
    cpu = converter("cpu")
    cuda = converter("cuda")
    type = protocols.type_

    __add__ = arithmetic.add
    __radd__ = as_operator(arithmetic.add)
    __iadd__ = add_
    __sub__ = arithmetic.sub
    __rsub__ = as_operator(arithmetic.rsub)
    __isub__ = sub_
    __mul__ = arithmetic.mul
    __rmul__ = as_operator(arithmetic.mul)
    __imul__ = mul_
    __truediv__ = arithmetic.div
    __rtruediv__ = __rdiv__ = as_operator(arithmetic.divided_into)
    __itruediv__ = div_
    __floordiv__ = arithmetic.floor_divide
    __rfloordiv__ = reflected(arithmetic.floor_divide)
    __ifloordiv__ = floor_divide_
    __mod__ = arithmetic.remainder
    __rmod__ = reflected(arithmetic.remainder)
    __imod__ = remainder_
    __pow__ = arithmetic.pow
    __rpow__ = reflected(arithmetic.pow)
    __ipow__ = pow_
    __matmul__ = matmul_ops.matmul
    __rmatmul__ = reflected(matmul_ops.matmul)
    __and__ = logic.bitwise_and
    __rand__ = reflected(logic.bitwise_and)
    __iand__ = bitwise_and_
    __or__ = logic.bitwise_or
    __ror__ = reflected(logic.bitwise_or)
    __ior__ = bitwise_or_
    __xor__ = logic.bitwise_xor
    __rxor__ = reflected(logic.bitwise_xor)
    __ixor__ = bitwise_xor_
    __lshift__ = logic.bitwise_left_shift
    __rlshift__ = reflected(logic.bitwise_left_shift)
    __ilshift__ = bitwise_left_shift_
    __rshift__ = logic.bitwise_right_shift
    __rrshift__ = reflected(logic.bitwise_right_shift)
    __irshift__ = bitwise_right_shift_
    __neg__ = unary.neg
    __pos__ = unary.positive
    __abs__ = unary.abs
    __invert__ = logic.bitwise_not
    __eq__ = protocols.equals  # type: ignore[assignment]
    __ne__ = protocols.differs  # type: ignore[assignment]
    __lt__ = logic.lt
    __le__ = logic.le
    __gt__ = logic.gt
    __ge__ = logic.ge
    __getitem__ = indexing.get
    __setitem__ = indexing.assign
    __iter__ = parts.iterate
    __reversed__ = protocols.backwards
    __contains__ = protocols.contains
    __bool__ = protocols.truth
    __float__ = protocols.as_float
    __complex__ = protocols.as_complex
    __int__ = protocols.as_int
    __index__ = protocols.as_index
    __repr__ = printing.describe
    __format__ = protocols.formatted
    __array__ = conversion.as_array
    __array_wrap__ = protocols.array_result
    __copy__ = protocols.shallow_copy
    __deepcopy__ = protocols.deep_copy
    __reduce__ = protocols.reduce

    # What the layers below the ops need of them.
    _contiguous_copy = writes.contiguous_copy
    _as_view = views.alias
    _spread = parts.spread
    _stretches_from = reductions.stretches_from
    _sum_to = reductions.sum_to
    _from_array = staticmethod(creation.as_tensor)
    _from_legacy = staticmethod(creation.from_legacy)

    # The rare methods that other ops call. They load on first use.
    adjoint: Callable[[], Tensor]
    conj: Callable[[], Tensor]
    resize_: Callable[..., Tensor]
    _as_pairs: Callable[[], Tensor]
    _from_pairs: Callable[[], Tensor]
    _real: Callable[[], Tensor]
    _imag: Callable[[], Tensor]
    _magnitude: Callable[[], Tensor]
    _nuclear_norm: Callable[..., Tensor]
    _view_dtype: Callable[..., Tensor]


for _name, _member in vars(Methods).items():
    if callable(_member):
        setattr(Tensor, _name, _member)
for _name in rare.METHODS:
    setattr(Tensor, _name, rare.LazyMethod(Tensor, _name))
