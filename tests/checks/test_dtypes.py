import torch
from checks.toys import SIN, sine
from helpers import results_of


def support_of(kernel, *dtypes):
    return {result.dtype: result for result in results_of(SIN, "dtypes", impl=kernel, dtypes=dtypes, depth="standard")}


def refusing(refused, error=NotImplementedError):
    def kernel(x):
        if refused(x):
            raise error("no kernel")
        return sine(x)

    return kernel


def test_supported_unsupported_and_partial_are_told_apart():
    kernel = refusing(lambda x: x.dtype == torch.float16 or (x.dtype == torch.float64 and x.ndim > 1))
    found = support_of(kernel, "float32", "float64", "float16")
    assert {dtype: (result.probes.support, result.status) for dtype, result in found.items()} == {
        "float32": ("native", "pass"),
        "float64": ("partial", "unsupported"),
        "float16": ("unsupported", "unsupported"),
    }
    assert "works on dtype=float64,x=3" in found["float64"].message
    assert f"on {found['float64'].case} it raises NotImplementedError: no kernel" in found["float64"].message


def test_a_declared_dtype_that_breaks_on_one_path_is_an_error():
    result = support_of(refusing(lambda x: x.ndim == 2, RuntimeError), "float32")["float32"]
    assert (result.probes.support, result.status, result.is_excused) == ("partial", "error", False)


def test_a_dtype_that_gets_through_only_on_empty_inputs_is_unsupported():
    seen = []
    kernel = refusing(lambda x: seen.append(x.numel()) or x.numel() > 0)
    assert support_of(kernel, "float32")["float32"].probes.support == "unsupported"
    assert 0 in seen


def test_refusing_a_dtype_that_was_never_declared_is_expected():
    found = support_of(refusing(lambda x: True), "float32", "int8")
    assert {dtype: result.is_excused for dtype, result in found.items()} == {"float32": False, "int8": True}
