import doctest
import inspect
import subprocess
import sys

import numpy as np
import pytest
import torch
from masked.calls import ALONG_DIMS, DIFFERENTIABLE, INF, NAN, flags, run, same
from torch import tensor
from torch.testing import assert_close

from opwright import masked

pytestmark = pytest.mark.usefixtures("path")
X = torch.linspace(-2, 3, 24).roll(5).sin().view(2, 3, 4)
MASK = flags("TFTT TTFF FTTT")


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.parametrize("poison", [NAN, INF, -INF, 3e38])
def test_a_masked_out_slot_reaches_no_value_and_no_derivative(name, poison):
    mask = flags("TTFT FFFF TFTF")

    def derivatives(x):
        x.requires_grad_()
        out = run(name, x, mask=mask)
        # The empty row's cotangent is NaN, as it is after any loss on its NaN mean.
        cotangent = torch.rand(out.shape, generator=torch.manual_seed(0)).index_fill(0, tensor(1), NAN)
        (plain,) = torch.autograd.grad(out, x, cotangent, retain_graph=True)
        (first,) = torch.autograd.grad(out, x, cotangent, create_graph=True)
        (second,) = torch.autograd.grad((first * x.where(mask, 0)).sum(), x)
        return out, plain, first, second

    clean, poisoned = derivatives(X[0].clone()), derivatives(X[0].where(mask, poison))
    same(poisoned, clean)
    for gradient in poisoned[1:]:
        assert gradient.isfinite().all() and not gradient[~mask].any()


EMPTY = {
    **dict.fromkeys(["sum", "norm", "cumsum", "softmax", "softmin", "normalize", "argmax", "argmin", "any"], 0),
    **dict.fromkeys(["prod", "cumprod", "all"], 1),
    **dict.fromkeys(["mean", "var", "std", "median"], NAN),
    **dict.fromkeys(["amax", "logsumexp", "log_softmax"], -INF),
    "amin": INF,
}


@pytest.mark.parametrize("name", EMPTY)
def test_a_fully_masked_slice_gives_its_default_or_the_chosen_value(name):
    mask, other = flags("TTFT FFFF TFTF"), int(EMPTY[name] != 1)
    default, chosen = run(name, X[0], mask=mask), run(name, X[0], mask=mask, empty=other)
    same(default[1], torch.full_like(default[1], EMPTY[name]))
    same(chosen[1], torch.full_like(chosen[1], other))
    same(chosen[::2], default[::2])


FAULTS_OF_TORCH_MASKED = [
    (lambda: masked.argmax(torch.zeros(3000).half().index_fill(0, tensor(2049), 1), 0), tensor(2049)),
    (lambda: masked.argmax(tensor([5, -INF]), 0, mask=flags("FT")), tensor(1)),
    (lambda: masked.mean(tensor([40000.0, 40000]).half()), tensor(40000.0).half()),
    (lambda: masked.std(tensor([-300.0, 300]).half()), tensor(424.264).half()),
    (lambda: masked.mean(torch.ones(70000).half(), mask=torch.ones(70000) > 0), tensor(1.0).half()),
    (lambda: masked.median(tensor([2**24 + 1, 0, 2**40]), mask=flags("TTT")), tensor(2**24 + 1)),
    (lambda: masked.median(tensor([1, NAN, 2]), mask=flags("TTT")), tensor(NAN)),
    (lambda: masked.cumsum(tensor([100, 100], dtype=torch.int8), 0), tensor([100, 200])),
    (lambda: masked.logsumexp(tensor([1, 2])), tensor(2.3132617)),
    (lambda: masked.norm(tensor([1.0, 2, 3]), -1, mask=flags("TTF")), tensor(2 / 3)),
]


@pytest.mark.parametrize(("compute", "expected"), FAULTS_OF_TORCH_MASKED)
def test_none_of_the_faults_of_torch_masked(compute, expected):
    assert_close(compute(), expected, equal_nan=True)


@pytest.mark.parametrize("name", ["median", "softmax", "cumsum", "normalize", "argmax"])
def test_several_dims_are_one_dim_in_row_major_order(name):
    flat = run(name, X.transpose(0, 1).flatten(1), mask=MASK.repeat(1, 2))
    out = run(name, X, (2, 0), mask=MASK)
    assert_close(out.transpose(0, 1).flatten(1) if out.ndim == 3 else out, flat)
    assert_close(
        run(name, X, None, mask=MASK).flatten(), run(name, X.flatten(), mask=MASK.repeat(2, 1).flatten()).flatten()
    )


def test_accuracy_is_that_of_the_unmasked_operators():
    assert_close(masked.std(tensor([-1e30, 1e30])), tensor([-1e30, 1e30]).std())
    assert masked.var(torch.full((3, 777), 0.1, dtype=torch.float64), 1).tolist() == [0, 0, 0]
    tenths = torch.full((200_000, 17), 0.1)
    for dim in (0, None):
        assert_close(masked.sum(tenths, dim), tenths.double().sum(dim).float(), rtol=1e-6, atol=0)


def test_too_few_elements_for_the_correction_have_no_gradient():
    x = X[0].clone().requires_grad_()
    out = masked.std(x, 1, mask=flags("TFFF TTTT TTFF"))
    out[1:].sum().backward()
    assert out[0].isnan() and x.grad.isfinite().all() and x.grad[1].all()


@pytest.mark.parametrize("name", [name for name in ALONG_DIMS if hasattr(torch.masked, name)])
def test_it_is_a_drop_in(name):
    theirs = run(name, X, library=torch.masked, mask=MASK)
    assert_close(run(name, X, mask=MASK), theirs.long() if name.startswith("arg") else theirs)
    ours = inspect.signature(getattr(masked, name)).parameters
    for position, each in enumerate(inspect.signature(getattr(torch.masked, name)).parameters.values()):
        assert (ours[each.name].kind, ours[each.name].default) == (each.kind, each.default)
        assert each.kind == each.KEYWORD_ONLY or list(ours).index(each.name) == position


def test_spellings_of_a_mask():
    expected = masked.mean(X, 2, mask=MASK)
    for options in ({"where": MASK}, {"mask": MASK.long()}, {"mask": MASK.to(torch.uint8).expand(2, 3, 4)}):
        same(masked.mean(X, 2, **options), expected)


def test_sparse_inputs_go_to_torch_masked():
    sparse = X[0].relu().to_sparse()
    assert_close(masked.sum(sparse, 1, mask=MASK), torch.masked.sum(sparse, 1, mask=MASK))


def test_a_masked_array_converts_both_ways():
    array = np.ma.masked_less(X.numpy().astype(">f8"), 0)[:, ::-1]
    x, mask = masked.from_masked_array(array)
    assert masked.mean(x, mask=mask).item() == pytest.approx(array.mean())
    back = masked.to_masked_array(x, mask)
    assert (back.mask == array.mask).all() and (back.data == array.data).all()
    assert masked.from_masked_array(np.ma.array(3.0))[1].item() is True
    assert masked.to_masked_array(X.bfloat16().requires_grad_(), MASK).count() == 2 * MASK.sum()


REFUSED = [
    (lambda: masked.sum(X, mask=X[0]), TypeError, "may be additive"),
    (lambda: masked.sum(X, mask=X[..., 0] > 0), ValueError, r"\[2, 3\].*\[2, 3, 4\].*mask\[\.\.\., None\]"),
    (lambda: masked.sum(X[0, 0], mask=MASK), ValueError, r"\[3, 4\] does not broadcast.*\[4\]"),
    (lambda: masked.sum(X, mask=MASK.to("meta")), ValueError, r"\[2, 3, 4\] is on cpu.*\[3, 4\] is on meta"),
    (lambda: masked.sum(X, 3), IndexError, r"dim 3 .*\[2, 3, 4\]"),
    (lambda: masked.sum(X, (0, -3)), ValueError, r"twice.*\[2, 3, 4\]"),
    (lambda: masked.sum(X, 1.0), TypeError, "`dim` must be"),
    (lambda: masked.sum(X, mask=MASK, where=MASK), TypeError, "only one"),
    (lambda: masked.sum(np.ma.array([1])), TypeError, "from_masked_array"),
    (lambda: masked.var(X, 0, True, correction=1), TypeError, "not both"),
    (lambda: masked.amax(X.long(), empty=NAN), ValueError, "cannot hold"),
    (lambda: masked.amax(X * 1j), TypeError, "no order"),
    (lambda: masked.mean(X, dtype=torch.int32), TypeError, "fraction"),
    (lambda: masked.argmax(torch.zeros(3000), dtype=torch.float16), ValueError, "2999"),
    (lambda: masked.count(X.to_sparse()), TypeError, "sparse"),
    (lambda: masked.logaddexp(X, X[..., 0]), ValueError, r"\[2, 3, 4\].*\[2, 3\]"),
]


@pytest.mark.parametrize(("compute", "kind", "words"), REFUSED)
def test_bad_input_names_its_cause(compute, kind, words):
    with pytest.raises(kind, match=rf"opwright\.masked\.\w+: .*{words}"):
        compute()


@pytest.mark.parametrize("name", masked.__all__)
def test_the_docstring_example_runs(name):
    (example,) = doctest.DocTestFinder().find(getattr(masked, name), globs={})
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("path", ["fused"], indirect=True)
def test_importing_it_loads_nothing_of_the_kit():
    script = "import sys, opwright.masked; print(*{m.split('.')[1] for m in sys.modules if m.startswith('opwright.')})"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert set(loaded.split()) == {"masked", "kernels", "_torch"}
