"""Right kernels of the usual kinds, written for CUDA. `references.py` has their references and examples."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

DEVICE = triton.runtime.driver.active.get_active_torch_device()
PROCESSORS = torch.cuda.get_device_properties(DEVICE).multi_processor_count


@triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["columns"])})
@triton.jit
def _softmax(X, Y, rows, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(X + row * columns + column, column < columns, float("-inf")).to(tl.float32)
        e = tl.exp(x - tl.max(x, 0))
        tl.store(Y + row * columns + column, e / tl.sum(e, 0), column < columns)


def softmax(x):
    assert x.is_cuda and x.device == DEVICE and torch.cuda.is_available()
    y = torch.empty(x.shape, dtype=x.dtype, device="cuda")
    with torch.cuda.device(x.device):
        _softmax[(PROCESSORS,)](x.contiguous().cuda(), y, *x.shape)
    torch.cuda.synchronize()
    return y


@triton.jit
def _normalised(X, row, N, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    x = tl.load(X + row * N + column, column < N, 0.0).to(tl.float32)
    centred = tl.where(column < N, x - tl.sum(x) / N, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred) / N + 1e-5)
    return centred * scale, scale


@triton.jit
def _norm_forward(X, W, Y, N, BLOCK: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    unit, _ = _normalised(X, row, N, BLOCK)
    tl.store(Y + row * N + column, unit * tl.load(W + column, column < N), column < N)


@triton.jit
def _norm_backward(X, W, DY, DX, DW, Locks, N, GROUPS: tl.constexpr, BLOCK: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    inside = column < N
    unit, scale = _normalised(X, row, N, BLOCK)
    dy = tl.load(DY + row * N + column, inside, 0.0).to(tl.float32)
    g = dy * tl.load(W + column, inside, 0.0)
    tl.store(DX + row * N + column, (g - (tl.sum(g) + unit * tl.sum(g * unit)) / N) * scale, inside)
    lock, total = Locks + row % GROUPS, DW + row % GROUPS * N + column
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total, tl.load(total, inside) + dy * unit, inside)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        assert x.is_contiguous() and weight.is_contiguous()
        y = torch.empty_like(x)
        _norm_forward[(len(x),)](x, weight, y, x.shape[1], triton.next_power_of_2(x.shape[1]))
        ctx.save_for_backward(x, weight)
        return y

    @staticmethod
    def backward(ctx, dy):
        (x, weight), n = ctx.saved_tensors, dy.shape[1]
        assert dy.is_cuda
        dx, dw = torch.empty_like(x), torch.zeros(2, n, device="cuda")
        locks = torch.zeros(2, dtype=torch.int32, device=x.device)
        _norm_backward[(len(x),)](x, weight, dy.contiguous(), dx, dw, locks, n, 2, triton.next_power_of_2(n))
        return dx, dw.sum(0).to(weight.dtype)


def layer_norm(x, weight):
    return _LayerNorm.apply(x, weight)


@triton.autotune([triton.Config({"TILE": tile, "STEP": 16}) for tile in (16, 32, 64)], key=["M", "N"])
@triton.jit
def _matmul(A, B, C, M, N, K, TILE: tl.constexpr, STEP: tl.constexpr):
    m, n = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, STEP):
        k = start + tl.arange(0, STEP)
        a = tl.load(A + (m % M)[:, None] * K + k[None, :], k[None, :] < K, 0.0)
        b = tl.load(B + k[:, None] * N + (n % N)[None, :], k[:, None] < K, 0.0)
        total = tl.dot(a, b, total)
    tl.store(C + m[:, None] * N + n[None, :], total, (m[:, None] < M) & (n[None, :] < N))


def matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    _matmul[lambda meta: (triton.cdiv(m, meta["TILE"]), triton.cdiv(n, meta["TILE"]))](
        a.contiguous(), b.contiguous(), c, m, n, k
    )
    return c


@triton.jit
def _attention(Q, K, V, Y, length, width, scale, TILE: tl.constexpr, WIDTH: tl.constexpr):
    head, first = tl.program_id(1) * length * width, tl.program_id(0) * TILE
    rows, columns = first + tl.arange(0, TILE), tl.arange(0, WIDTH)
    places, inside = head + rows[:, None] * width + columns, (rows[:, None] < length) & (columns < width)
    q = tl.load(Q + places, inside, 0.0)
    top, mass = tl.full((TILE,), float("-inf"), tl.float32), tl.zeros((TILE,), tl.float32)
    total = tl.zeros((TILE, WIDTH), tl.float32)
    for start in range(0, first + 1, TILE):
        others = start + tl.arange(0, TILE)[:, None]
        at, is_valid = head + others * width + columns, (others < length) & (columns < width)
        scores = tl.dot(q, tl.load(K + at, is_valid, 0.0).T, input_precision="ieee") * scale
        scores = tl.where(start + tl.arange(0, TILE)[None, :] <= rows[:, None], scores, float("-inf"))
        higher = tl.maximum(top, tl.max(scores, 1))
        p, decay = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
        v = tl.load(V + at, is_valid, 0.0)
        total = total * decay[:, None] + tl.dot(p.to(v.dtype), v, input_precision="ieee")
        top, mass = higher, mass * decay + tl.sum(p, 1)
    tl.store(Y + places, (total / mass[:, None]).to(Y.dtype.element_ty), inside)


def attention(q, k, v):
    assert q.shape == k.shape == v.shape and q.shape[2] <= 128
    (heads, length, width), (q, k, v) = q.shape, (each.contiguous() for each in (q, k, v))
    y, padded = torch.empty_like(q), max(16, triton.next_power_of_2(width))
    _attention[(triton.cdiv(length, 16), heads)](q, k, v, y, length, width, width**-0.5, 16, padded)
    return y


@triton.autotune([triton.Config({"BLOCK": block}) for block in (32, 128)], key=["n"], reset_to_zero=["Total"])
@triton.jit
def _add_up(X, Total, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(Total, tl.sum(tl.load(X + i, i < n, 0.0).to(tl.float32)))


def atomic_sum(x):
    total = torch.zeros((), device=x.device)
    _add_up[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x.contiguous(), total, x.numel())
    return total.to(x.dtype)


@triton.jit
def _last_adds_up(X, Parts, Count, Total, n, BLOCK: tl.constexpr, PARTS: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Parts + tl.program_id(0), tl.sum(tl.load(X + i, i < n, 0.0).to(tl.float32)))
    if tl.atomic_add(Count, 1) != tl.num_programs(0) - 1:
        return
    part = tl.arange(0, PARTS)
    tl.store(Total, tl.sum(tl.load(Parts + part, part < tl.num_programs(0), 0.0)))


def split_sum(x):
    programs = triton.cdiv(x.numel(), 256)
    parts, count = torch.empty(programs).to("cuda"), torch.zeros(1, dtype=torch.int32).cuda()
    total = x.new_empty(())
    _last_adds_up[(programs,)](x.contiguous(), parts, count, total, x.numel(), 256, triton.next_power_of_2(programs))
    return total


@triton.jit
def _scan(X, Y, n, BLOCK: tl.constexpr):
    carried = 0.0
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        x = tl.load(X + tl.program_id(0) * n + i, i < n, 0.0).to(tl.float32)
        tl.store(Y + tl.program_id(0) * n + i, carried + tl.cumsum(x), i < n)
        carried += tl.sum(x)


def cumsum(x):
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    _scan[(len(x),)](x.contiguous(), y, x.shape[1], 64)
    return y


@triton.jit
def _gelu(X, Y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + i, i < n).to(tl.float32)
    tl.store(Y + i, 0.5 * x * (1 + libdevice.tanh(0.7978845608028654 * (x + 0.044715 * libdevice.pow(x, 3)))), i < n)


@torch.library.custom_op("right_kernels::gelu", mutates_args=(), device_types="cuda")
def _gelu_op(x: torch.Tensor) -> torch.Tensor:
    assert x.is_cuda
    y = torch.empty(x.shape, dtype=x.dtype, device="cuda")
    _gelu[(triton.cdiv(x.numel(), 128),)](x.contiguous(), y, x.numel(), 128)
    return y


def gelu(x):
    return _gelu_op(x)
