import pytest
from hypothesis import given
from hypothesis import strategies as st

from opwright import UsageError
from opwright.core.settings import Description
from opwright.expectations.reading import parse
from opwright.expectations.spelling import doubtful_conditions

MACHINE = {"platform": "linux", "machine": "x86_64", "cpu_capability": "AVX2", "device": "cpu"}
FOUND = Description((), (), frozenset(), "compile:aot_eager", True, {"torch": "2.13.0", "python": "3.11.7"}, MACHINE)
ENTRY = '[[expect]]\nop = "gcd"\nstatus = "fail"\nreason = "known"\n'


def warnings_for(condition):
    return list(doubtful_conditions(parse(f"{ENTRY}when.{condition}\n", "known.toml"), FOUND))


@pytest.mark.parametrize(
    ("condition", "advice"),
    [
        ('versions.troch = ">=2"', "Did you mean 'torch'"),
        ('versions.pytorch = ">=2"', "Did you mean 'torch'"),
        ('versions.hypotesis = ">=2"', "Did you mean 'hypothesis'"),
        ('backend = "inductr"', "Did you mean 'inductor'"),
        ('backend = "onxruntime:CUDA"', "Did you mean 'onnxruntime'"),
        ('backend = "compile:aot_eagr"', "Did you mean 'compile:aot_eager'"),
        ('device = ["cpu", "cdua"]', "Did you mean 'cuda'"),
        ('machine = "x86-64"', "Did you mean 'x86_64'"),
        ('machine = "intel"', "Choose from: x86_64"),
        ('platform = "linx*"', "Did you mean 'linux'"),
        ('compute_capability = "sm_90"', "Write it like '8.6'"),
    ],
)
def test_a_misspelt_condition_is_named_with_its_line(condition, advice):
    (warning,) = warnings_for(condition)
    assert warning.startswith("known.toml:5: ") and advice in warning


@pytest.mark.parametrize(
    "condition",
    [
        'versions.torch_xla = ">=2"',
        'versions.our-vendors-runtime = ">=2"',
        'backend = ["inductor:cuda", "cuda:1", "npu", "compile:*", "compile:eager", "ours.py:Graph", "opwright_xla"]',
        'device = ["CUDA", "npu", "CUDAExecutionProvider"]',
        'machine = ["arm64", "aarch*"]',
        'compute_capability = ["8.6", "9.*", "<9.0"]',
    ],
)
def test_a_condition_for_another_machine_is_not_doubted(condition):
    assert warnings_for(condition) == []


KEYS = ["versions.torch", "versions.x", "backend", "device", "machine", "platform", "compute_capability"]


@given(st.sampled_from(KEYS), st.text("<>=!~*?[]:.,-+ 019abcdu", max_size=12))
def test_any_condition_is_refused_by_name_or_can_be_evaluated(key, value):
    try:
        file = parse(f'{ENTRY}when.{key} = "{value}"\n', "known.toml")
    except UsageError as error:
        assert str(error).startswith("known.toml:5")
        return
    assert file.entries[0].when.hold(FOUND) in (True, False)
    assert all(each.startswith("known.toml:5") for each in doubtful_conditions(file, FOUND))
