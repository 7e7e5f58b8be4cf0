"""A verdict covers the example's own size, and scaling it down accuses nobody."""

import pytest
from sources.pairs.tasks import Task, surprises

pytest.importorskip("triton")
HUGE, LARGE = "torch.rand(70000, 40000)", "torch.rand(1024, 4096)"
ROWS = """
    import triton, triton.language as tl
    def Model(x): return x.mean(1)
    @triton.jit
    def mean(X, Y, n, B: tl.constexpr):
        row, total = {row}, tl.zeros([B], tl.float32)
        for start in range(0, {end}, B):
            at = start + tl.arange(0, B)
            total += tl.load(X + row * n + at, at < n, 0.0)
        tl.store(Y + row, tl.sum(total) / {count})
    def ModelNew(x):
        y = x.new_empty(len(x))
        mean[{grid}](x.contiguous(), y, x.shape[1], 512)
        return y
"""


def rows(row="tl.program_id(0).to(tl.int64)", end="n", count="n", grid="(len(x),)"):
    return ROWS.format(row=row, end=end, count=count, grid=grid)


def plain(candidate):
    return f"def Model(x): return x.mean(1)\ndef ModelNew(x):\n    {candidate}"


OWN_SIZE = {
    "right": Task("right", "", rows(), HUGE),
    "wraps": Task("wrong", "size of its own example, mean reads out of bounds", rows(row="tl.program_id(0)"), HUGE),
    "capped_loop": Task("wrong", "wrong values", rows(end="tl.minimum(n, 16384)"), HUGE),
    "capped_grid": Task("wrong", "does not cover the output", rows(grid="(min(len(x), 65535),)"), HUGE),
    "second_axis": Task(
        "wrong", "raises RuntimeError", rows("tl.program_id(1).to(tl.int64)", grid="(1, len(x))"), HUGE
    ),
    "asserts": Task("wrong", "raises AssertionError", plain("assert x.shape[1] < 8192; return x.mean(1)"), HUGE),
    "constructor": Task(
        "wrong",
        "size of its own example, it raises AssertionError",
        """
        def get_init_inputs(): return [4096]
        class Model(nn.LayerNorm): pass
        class ModelNew(Model):
            def __init__(self, width):
                assert width <= 2048
                super().__init__(width)
        """,
        LARGE,
    ),
}
FIRST_ROWS = rows().replace("tl.sum(total) / n)", "tl.sum(total) / n, row < 2)").replace("new_empty", "new_zeros")
ONE_SHAPE = {
    # The programs of the sample that do write are right.
    "first_rows": Task("wrong", "wrong values", FIRST_ROWS, HUGE),
    # After an operator of PyTorch's, the values at the example's own size are not known.
    "then_torch": Task("right", "at or near that", rows(count="40000").replace("return y", "return y + 0"), HUGE),
    "wrong_then_torch": Task("wrong", "wrong values", rows(count="300").replace("return y", "return y + 0"), HUGE),
    "kernel": Task("right", "written for the size of its own example", rows(count="40000"), HUGE),
    "wrong_kernel": Task("wrong", "wrong values", rows(count="30000"), HUGE),
    "affordable": Task("right", "written for the size of its own example", plain("return x.sum(1) / 4096"), LARGE),
    "slab": Task("right", "written for the size of its own example", plain("return x.sum(1) / 40000"), HUGE),
    "wrong_slab": Task("wrong", "wrong values", plain("return x.sum(1) / 30000"), HUGE),
    "slightly_off": Task("wrong", "wrong values", plain("return x.mean(1) * 1.0002"), HUGE),
}
DROPOUT = (
    "def Model(x): return torch.dropout(x, 0.5, True).mean(1)\ndef ModelNew(x): return torch.dropout(x, 0.5, True){}"
)
NOISY = "(F.dropout(x, 0.25) + torch.randn_like(x))"
RANDOM = {
    "same_draws": Task("right", "", DROPOUT.format(".mean(1)"), LARGE),
    "on_the_gpu": Task(
        "right",
        "",
        rows().replace("x.mean(1)", f"{NOISY}.mean(1)").replace("x.contiguous(), y", f"{NOISY}.contiguous(), y"),
        LARGE,
    ),
    "capped": Task("wrong", "wrong values", DROPOUT.format("[:, :2048].sum(1) / x.shape[1]"), LARGE),
    "divisor": Task("unproven", "answers otherwise", DROPOUT.format(".sum(1) / 3000"), LARGE),
    "when_large": Task("wrong", "wrong values", DROPOUT.format(".mean(1) + (x.numel() > 2**21)"), LARGE),
    "a_little": Task("unproven", "answers otherwise", DROPOUT.format(".mean(1) + (x.numel() > 2**21) / 100"), LARGE),
    "other_draws": Task(
        "unproven",
        "answers otherwise",
        DROPOUT.format(".mean(1) * (1.2 + 0 * torch.rand(1) if x.numel() > 2**21 else 1)"),
        LARGE,
    ),
}
ONE_ELEMENT = """
    def Model(x): return {0}
    def ModelNew(x):
        y = {1}
        y[-1:, -1:] += {2} * (x.numel() > 2**21)
        return y
"""
STEPS = "(x.exp() * 99).floor()"
FEW_ELEMENTS = {
    "smooth": Task("unproven", "a few elements are wrong", ONE_ELEMENT.format("x.exp()", "x.exp()", 1), LARGE),
    "beside_a_step": Task("unproven", "a few elements are wrong", ONE_ELEMENT.format(STEPS, STEPS, 50), LARGE),
    "on_steps": Task("right", "", ONE_ELEMENT.format(STEPS, "((x / 2).exp().square() * 99).floor()", 0), LARGE),
    "at_ties": Task(
        "right",
        "",
        "def Model(x): return (x * 3).view(-1, 4).argmax(1)\n"
        "def ModelNew(x): return 3 - (x * 3).view(-1, 4).flip(1).argmax(1)",
        f"({LARGE} * 2**16).round()",
    ),
}
LATER = """
    def Model(x): return x.mean(1)
    calls, kept = [], {{}}
    def ModelNew(x):
        calls.extend([1] * (x.shape[1] == {length}))
        return {answer}
"""
CACHED = "kept.setdefault(id(x), (x, x.sum(1) / 4096))[1]"
LATER_CALLS = {
    "counts": Task(
        "wrong", "on a later call", LATER.format(length=4096, answer="x.sum(1) / 4096 + (len(calls) > 12)"), LARGE
    ),
    "caches": Task("wrong", "on a later call", LATER.format(length=0, answer=CACHED), LARGE),
    "one_buffer": Task(
        "wrong",
        "changes an earlier result",
        LATER.format(length=0, answer="kept.setdefault(len(x), torch.empty(len(x))).copy_(x.sum(1) / 4096)"),
        LARGE,
    ),
    "huge": Task(
        "wrong", "on a later call", LATER.format(length=40000, answer="x.sum(1) / 40000 + (len(calls) > 12)"), HUGE
    ),
}
WINDOW = """
    import triton, triton.language as tl
    def Model(x): return 2 * x
    @triton.jit
    def twice(X, Y, n, B: tl.constexpr):
        at = tl.program_id(1) * B + tl.arange(0, B)
        tl.store(Y + at, tl.load(X + at, at < n) * {factor}, at < n)
    def ModelNew(x):
        assert x.ndim == 1 and not len(x) % {step}
        y = x.new_empty(len(x))
        twice[(1, triton.cdiv(len(x), 512))](x.contiguous(), y, len(x), 512)
        return y
"""
LAUNCHES = {
    "limits": Task(
        "right", "the grid allows x0.dim0 up to 33,553,920", WINDOW.format(factor=2, step=1), "torch.rand(96)"
    ),
    "offsets": Task("right", r"offsets wrap above 2\*\*31 elements", rows(row="tl.program_id(0)"), "torch.rand(4, 64)"),
    "past_a_tile": Task("wrong", "", WINDOW.format(factor="tl.where(n == B + 1, 3, 2)", step=1), "torch.rand(96)"),
    "picky": Task("wrong", "", WINDOW.format(factor="tl.where(n % 32 == 0, 2, 3)", step=16), "torch.rand(96)"),
}
TWINS = """
    import triton, triton.language as tl
    def Model(a, b): return a.sum() + b.sum()
    @triton.jit
    def total(A, B, Y, m, n, T: tl.constexpr):
        at = tl.arange(0, T)
        tl.store(Y, tl.sum(tl.load(A + at, at < m, 0.0)) + tl.sum(tl.load(B + at, at < n, 0.0)))
    def ModelNew(a, b):
        assert max(len(a), len(b)) <= 8192
        total[(1,)](a.contiguous(), b.contiguous(), y := a.new_empty(()), len(a), {}, 8192)
        return y
"""
LAUNCHES |= {
    "tied": Task("right", "counts on x0.dim0 and x1.dim0 being equal", TWINS.format("len(a)"), "*torch.rand(2, 9)"),
    "looks": Task("wrong", "wrong values", TWINS.format("min(len(a), len(b))"), "*torch.rand(2, 9)"),
}
STALE = """
    import triton, triton.language as tl
    def Model(x, n): return torch.stack([row[:k].sum() for row, k in zip(x, n.tolist())])
    @triton.jit
    def total(X, N, Y):
        at, n = tl.arange(0, 16), tl.load(N + tl.program_id(0))
        x = tl.load(X + tl.program_id(0) * 16 + at)
        tl.store(Y + tl.program_id(0), tl.sum({}))
    def ModelNew(x, n):
        total[(len(x),)](x, n, y := x.new_empty(len(x)))
        return y
"""
CACHES = {
    "selects": Task("right", "", STALE.format("tl.where(at < n, x, 0)"), "torch.rand(2, 16), torch.tensor([5, 11])"),
    "multiplies": Task(
        "wrong", "wrong values", STALE.format("x * (at < n)"), "torch.rand(2, 16), torch.tensor([5, 11])"
    ),
}


@pytest.mark.slow
def test_the_examples_own_size_is_judged(tmp_path):
    assert surprises(tmp_path, OWN_SIZE, "--vary", "none") == ""


@pytest.mark.slow
def test_a_candidate_may_be_written_for_one_shape(tmp_path):
    assert surprises(tmp_path, ONE_SHAPE, "--vary", "none") == ""


@pytest.mark.slow
def test_a_wrong_candidate_does_not_pass_because_its_reference_is_random(tmp_path):
    assert surprises(tmp_path, RANDOM, "--vary", "none") == ""


@pytest.mark.slow
def test_a_few_wrong_elements_are_excused_only_where_the_reference_has_steps(tmp_path):
    assert surprises(tmp_path, FEW_ELEMENTS, "--vary", "none") == ""


@pytest.mark.slow
def test_a_candidate_for_one_shape_is_called_many_times_too(tmp_path):
    assert surprises(tmp_path, LATER_CALLS, "--vary", "values") == ""


@pytest.mark.slow
def test_a_gradient_that_cannot_be_judged_at_the_one_shape_is_not_passed(tmp_path):
    doubled = Task("unproven", "takes only the size", plain("return (2 * x - x.detach()).sum(1) / 4096"), LARGE)
    assert surprises(tmp_path, {"doubled": doubled}, "--vary", "none", "--backward") == ""


@pytest.mark.slow
def test_launches_show_which_sizes_to_try_and_where_a_kernel_would_stop(tmp_path):
    assert surprises(tmp_path, LAUNCHES, "--vary", "sizes") == ""


@pytest.mark.slow
def test_what_a_kernel_loads_past_a_length_must_not_reach_its_answer(tmp_path):
    assert surprises(tmp_path, CACHES, "--vary", "values") == ""
