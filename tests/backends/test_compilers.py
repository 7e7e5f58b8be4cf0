"""Each adapter against the real package: a case that runs natively, and one that falls back where any can."""

import pytest
import torch
from helpers import cli, one_case, results_of, run_script, verdict_of

from opwright import OpInfo
from opwright.backends.inductor import Inductor
from opwright.core.backend import StageError

MATRIX = "dtype=float32,x=2x3"
ALONG = f"{MATRIX},dim=1"


@pytest.mark.parametrize(
    "backend",
    [
        "inductor",
        "compile:aot_eager",
        "export",
        "torchscript",
        "torchscript:trace",
        "onnxruntime",
        "executorch",
        "torchax",
    ],
)
def test_a_lowered_operator_is_native(backend):
    assert verdict_of("sigmoid", MATRIX, backend=backend) == ("pass", True)


@pytest.mark.parametrize(
    ("backend", "op", "case", "culprit"),
    [
        ("inductor", "cumsum", ALONG, "aten.cumsum"),
        ("export", "cummax", ALONG, "aten.cummax"),
        ("executorch", "cumsum", ALONG, "aten::cumsum"),
    ],
)
def test_a_right_answer_from_elsewhere_is_a_fallback(backend, op, case, culprit):
    result = one_case(op, case, backend=backend)
    assert (result.status, result.native) == ("fallback", False) and culprit in result.message


@torch.jit.ignore
def in_python(x: torch.Tensor) -> torch.Tensor:
    return x + 1


def test_torchscript_calling_back_into_python_is_a_fallback():
    op = OpInfo(in_python, examples=[torch.ones(3)])
    assert verdict_of(op, "example=0,dtype=float32", backend="torchscript") == ("fallback", False)


@pytest.mark.parametrize("backend", ["inductor", "compile:aot_eager", "export", "torchscript", "torchax"])
def test_gradients_run_through_the_backend(backend):
    assert verdict_of("sigmoid", MATRIX, "grad", backend=backend) == ("pass", True)


@pytest.mark.parametrize("backend", ["onnxruntime", "executorch"])
def test_a_check_that_the_backend_cannot_do_is_skipped_with_the_reason(backend):
    (result,) = results_of("sigmoid", "grad", backend=backend)
    assert (result.status, result.message) == ("skipped", "this backend has no gradients")


def test_torchscript_checks_the_aliasing_of_a_composite():
    assert verdict_of("normalize", MATRIX, "aliasing", backend="torchscript") == ("pass", True)


@pytest.mark.parametrize(
    ("backend", "op", "case", "stage"),
    [
        ("onnxruntime", "special.bessel_j0", MATRIX, "lowering"),
        ("torchax", "special.spherical_bessel_j0", MATRIX, "lowering"),
        ("compile:eager", "equal", f"{MATRIX},y_is=copy", "capture"),
    ],
)
def test_a_clean_refusal_is_unsupported_and_names_its_stage(backend, op, case, stage):
    result = one_case(op, case, backend=backend)
    assert (result.status, result.stage, result.native) == ("unsupported", stage, None)


@pytest.mark.slow
def test_a_wrong_answer_is_caught_and_its_script_runs_without_opwright(tmp_path):
    run = cli(
        "run", "amax", "--backend", "onnxruntime", "--case", "dtype=float32,x=67,x.values=nan,dim=0", cwd=tmp_path
    )
    (result,) = run.results
    assert (run.code, result["status"], result["stage"]) == (1, "fail", "compare")
    script = run.folder / result["repro"]
    assert "opwright" not in script.read_text() and run_script(script).returncode == 1


def test_a_provider_that_is_not_there_is_refused(tmp_path):
    run = cli("run", "exp", "--backend", "onnxruntime:Tensorrt", cwd=tmp_path)
    assert run.code == 2 and "execution provider" in run.stderr


@pytest.mark.skipif(torch.__version__ >= "2.14", reason="it relies on a fault of torch 2.13")
@pytest.mark.slow
def test_an_error_in_inductors_lowering_has_one_cause_whatever_computed_its_operands():
    def cause(before):
        def call(x, index, source):
            return (before(x).index_add(0, index, source),)

        inputs = [torch.ones(3, 2), torch.tensor(1), torch.ones(1, 2)]
        with pytest.raises(StageError) as raised:
            Inductor().compile(call, inputs).run(*inputs)
        return str(raised.value.error)

    after_sin, after_exp = cause(torch.sin), cause(torch.exp)
    assert after_sin == after_exp and "aten.index_put" in after_sin
