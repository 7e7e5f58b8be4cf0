"""The references of the special functions are right, and the elementwise draws reach where kernels break."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import each_result, failures, first_failure, results_of, statuses
from scipy import special

from opwright import catalog
from opwright.catalog.families import _bessel_functions, _error_functions, _exponentials, _gamma_functions
from opwright.catalog.families._mpmath import Refined, context
from opwright.judge.arrays import FLOAT64_UNIT

OPS = catalog.load()
OF_TWO = ("zeta", "igamma", "igammac", "_higher_polygamma", "logaddexp", "logaddexp2")
REFINED = {
    name: value
    for module in (_bessel_functions, _error_functions, _exponentials, _gamma_functions)
    for name, value in vars(module).items()
    if isinstance(value, Refined)
}


def points(seed):
    rng = np.random.default_rng(seed)
    wide = np.exp(rng.uniform(-25, 18, 30)) * rng.choice([-1, 1], 30)
    edges = [712.0, -712.0, 1 - 1e-12, 1e-9 - 3, 0.5, 26.0, -37.0, 5e-324]
    return rng.permutation(np.concatenate([rng.normal(size=20) * 2, rng.normal(size=20) * 40, wide, edges]))


def assert_close(reference, operands, exact):
    """To within what moving an operand by float64's unit does, which is an eighth of the bound."""
    with np.errstate(all="ignore"):
        estimates, allowed = reference.estimate(*operands), np.abs(exact) * FLOAT64_UNIT + sys.float_info.min
        for k in range(len(operands)):
            moved = [each * (1 + FLOAT64_UNIT) if j == k else each for j, each in enumerate(operands)]
            allowed = allowed + np.nan_to_num(np.abs(reference.estimate(*moved) - estimates))
        assert len(exact) > 5 and ((estimates == exact) | (np.abs(estimates - exact) <= allowed)).all()


@pytest.mark.parametrize("name", REFINED)
def test_the_estimate_is_right_where_mpmath_does_not_replace_it(name):
    reference, operands = REFINED[name], [points(0)]
    if name in OF_TWO:
        operands = [np.abs(points(1)), np.abs(points(0))]
    if name == "_higher_polygamma":
        operands[0] = np.resize([1.0, 2.0, 10.0, 40.0], operands[1].shape)
    inside = np.broadcast_to(reference.inside(*operands), operands[0].shape)
    operands = [each[inside] for each in operands]
    assert_close(reference, operands, np.array([reference.at(*point) for point in zip(*operands, strict=True)]))


@pytest.mark.parametrize("n", [1, 2, 3, 10])
def test_polygamma_is_right_below_zero(n):
    x = np.array([-0.25, -2.5, -3 + 1e-6, -7.3, -40.9, -1e-9])
    exact = [float(context().psi(n, each)) for each in x]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(_gamma_functions.polygamma(n, x), exact, rtol=1e-12)


def test_the_incomplete_gamma_functions_are_right_in_the_tails_of_a_large_shape():
    mp, a = context(), np.full(6, 3e4)
    x = a + np.sqrt(a) * np.array([-30, -8, -4.1, 4.1, 8, 30])
    lower = [float(mp.gammainc(3e4, 0, each, regularized=True)) for each in x[:3]]
    upper = [float(mp.gammainc(3e4, each, regularized=True)) for each in x[3:]]
    np.testing.assert_allclose(_gamma_functions.igamma(a, x)[:3], lower, rtol=1e-11)
    np.testing.assert_allclose(_gamma_functions.igammac(a, x)[3:], upper, rtol=1e-11)


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("chebyshev_polynomial_t", lambda mp, n, x: mp.chebyt(n, x)),
        ("chebyshev_polynomial_w", lambda mp, n, x: mp.chebyu(n, x) + mp.chebyu(n - 1, x)),
        ("shifted_chebyshev_polynomial_u", lambda mp, n, x: mp.chebyu(n, 2 * x - 1)),
        ("hermite_polynomial_h", lambda mp, n, x: mp.hermite(n, x)),
        ("laguerre_polynomial_l", lambda mp, n, x: mp.laguerre(n, 0, x)),
        ("legendre_polynomial_p", lambda mp, n, x: mp.legendre(n, x)),
    ],
)
def test_a_recurrence_gives_its_polynomial_and_overflows_to_infinity(name, exact):
    x, n = (each.ravel() for each in np.meshgrid([0.140625, 0.890625, -3.0, 1e100, -1e300], [1.0, 9.0, 130.0]))
    wanted = [float(exact(context(), int(degree), context().mpf(point))) for point, degree in zip(x, n, strict=True)]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(OPS[f"special.{name}"].numpy.estimate(x, n), wanted, rtol=1e-12)


def test_mpmath_gets_the_extremes_and_what_the_estimate_lacks_but_few_others():
    x = np.random.default_rng(0).permutation(np.arange(1.0, 70002))
    flawed = Refined(lambda x: np.select([x == 77, x > 60000], [np.nan, 0], -x), lambda mp, x: x)
    replaced = set(x[flawed(x) == x])
    assert {1, 77, 60000, 60001, 70001} <= replaced and len(replaced) < 12


def test_loading_the_catalog_imports_no_special_functions():
    script = "import sys; from opwright import catalog; catalog.load(); sys.exit('scipy.special' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def kernel(function):
    """It computes in float64, and calls no operator of PyTorch's that could share a fault."""

    def run(x):
        with np.errstate(all="ignore"):
            return torch.from_numpy(np.array(function(x.double().numpy(force=True)))).to(x.dtype)

    return run


def flushed(function):
    return lambda x: np.where(np.abs(function(x)) < 1e-30, 0, function(x))


def i0(x):
    half = np.exp(np.abs(x) / 2)
    return np.where(np.isinf(x), np.inf, half * special.i0e(x) * half)


#: An operator, a right function, and one that is wrong only in a tail.
TAILS = [
    ("erfc", special.erfc, flushed(special.erfc)),
    ("log1p", np.log1p, lambda x: np.where(np.abs(x) < 1e-10, 0, np.log1p(x))),
    ("logsigmoid", special.log_expit, flushed(special.log_expit)),
    ("sigmoid", special.expit, lambda x: (1 + np.tanh(x / 2)) / 2),
    ("i0", i0, lambda x: i0(x) * np.where(np.abs(x) > 60, 1.25, 1)),
]


@pytest.mark.parametrize(
    ("name", "right", "wrong", "dtype"),
    [
        *((*each, dtype) for each in TAILS for dtype in ("float32", "bfloat16")),
        ("special.log_ndtr", special.log_ndtr, lambda x: special.log_ndtr(x) * (x < 9), "float64"),
    ],
)
def test_a_lost_tail_is_caught_and_a_kept_one_passes(name, right, wrong, dtype):
    results = results_of(name, impl=kernel(right), dtypes=[dtype])
    assert not failures(results) and statuses(results)["pass"] > 0.9 * len(results)
    assert "wrong values" in first_failure(name, impl=kernel(wrong), dtypes=[dtype], depth="standard").message


def test_a_right_ndtr_passes_and_one_that_is_flushed_as_eager_is_does_not():
    tail = {"dtypes": ["float32"], "where": "around=bell_tails", "depth": "standard"}
    assert set(statuses(results_of("special.ndtr", impl=kernel(special.ndtr), **tail))) == {"pass"}
    assert set(statuses(results_of("special.ndtr", impl=kernel(flushed(special.ndtr)), **tail))) != {"pass"}


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize(("name", "where"), [("special.ndtr", "around=bell_tails"), ("gelu", "around=lower_tail")])
def test_eager_is_held_to_the_lower_tail_of_the_normal_distribution(name, where, dtype):
    if torch.special.ndtr(torch.tensor(-11.0, dtype=torch.float64)) or F.gelu(torch.tensor(-11.0)):
        pytest.skip("this PyTorch keeps the tail")
    assert "wrong values" in first_failure(name, dtypes=[dtype], where=where, depth="standard").message


def test_a_gelu_that_loses_its_tail_as_eager_does_is_not_blamed_and_one_that_leaks_is():
    def usual(x, approximate="none"):
        return x * (1 + torch.erf(x / math.sqrt(2))) / 2

    tail = {"dtypes": ["float32"], "where": "around=lower_tail,approximate!=tanh", "depth": "standard"}
    results = results_of("gelu", impl=usual, **tail)
    assert results and not failures(results)
    assert first_failure("gelu", impl=lambda x, approximate="none": usual(x) + 1e-9 * x, **tail)


def with_number_in_dtype(function):
    return lambda x, y: function(x, y if isinstance(y, torch.Tensor) else torch.tensor(y).to(x.dtype))


def by_product(x, y):
    return (x * y).abs() // torch.gcd(x, y).clamp(min=1)


def by_power(x, exponent):
    return (x * 2.0 ** exponent.to(x.dtype)).to(torch.ldexp(x, exponent).dtype)


@pytest.mark.parametrize(
    ("name", "dtype", "wrong"),
    [
        ("lt", "int32", with_number_in_dtype(torch.lt)),
        ("mul", "float16", with_number_in_dtype(torch.mul)),
        ("lcm", "int32", by_product),
        ("ldexp", "float32", by_power),
        ("bitwise_left_shift", "int64", lambda x, y: x << (y & 31)),
        ("long", "float64", lambda x, **options: x.int().long(**options)),
        ("full", "int32", lambda size, value, dtype: torch.full(size, round(value), dtype=dtype)),
    ],
)
def test_a_fault_that_only_a_large_or_fractional_argument_shows_is_caught(name, dtype, wrong):
    # Calling the operator itself is a fallback wherever the answer is right.
    results = each_result(name, impl=wrong, dtypes=[dtype], depth="standard")
    assert any(result.status == "fail" and "elements are wrong" in result.message for result in results)
