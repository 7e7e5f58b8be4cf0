import re
from contextlib import suppress

import pytest
import torch
from helpers import cli, results_of, statuses

from opwright import Backend, Compiled, Evidence
from opwright.backends.onnxruntime import OnnxRuntime
from opwright.core.backend import StageError
from opwright.core.heartbeat import Heartbeat
from opwright.execution.batching import Compiler, Member
from opwright.execution.program import Program


class Counting(Backend):
    """Counts its compiles. It refuses int8, and gets `neg` wrong in float16."""

    compiled = 0

    def compile(self, fn, inputs):
        Counting.compiled += 1
        if any(tensor.dtype == torch.int8 for tensor in inputs):
            raise NotImplementedError("int8")

        def run(*tensors):
            return [out.abs() if out.dtype == torch.float16 else out for out in fn(*tensors)]

        return Compiled(run, Evidence(native=True))


class Fusing(Backend):
    """Wrong only when programs share a graph."""

    def compile(self, fn, inputs):
        return Compiled(
            lambda *tensors: [out + 1 if len(tensors) > 1 else out for out in fn(*tensors)], Evidence(native=True)
        )


def verdicts(results):
    return [(result.case, result.status, result.native, result.cause) for result in results]


def test_one_compile_serves_many_cases():
    Counting.compiled = 0
    results = results_of("neg", backend=f"{__file__}:Counting", dtypes=["float32", "float64"], depth="standard")
    assert statuses(results) == {"pass": len(results)} and len(results) > 50 * Counting.compiled > 0


def test_a_batch_that_fails_is_bisected_and_only_the_culprits_are_blamed():
    batched, alone = (results_of("neg", backend=f"{__file__}:Counting", batch=batch) for batch in (True, False))
    assert verdicts(batched) == verdicts(alone)
    assert {(result.dtype, result.status) for result in batched if result.status != "pass"} == {
        ("int8", "unsupported"),
        ("float16", "fail"),
    }


def test_a_failure_is_confirmed_alone():
    assert set(statuses(results_of("neg", backend=f"{__file__}:Fusing"))) == {"pass"}


@pytest.mark.parametrize(
    ("backend", "op", "dtypes"),
    [
        ("onnxruntime", "amax", ["float32", "int64"]),
        ("torchax", "fmod", ["float32", "float64"]),
        pytest.param(
            "inductor",
            "aten.remainder.Tensor",
            ["float16"],
            marks=pytest.mark.skipif(torch.__version__ >= "2.14", reason="torch 2.14 fixed the bug"),
        ),
    ],
)
@pytest.mark.slow
def test_batching_changes_no_verdict_on_a_real_bug(backend, op, dtypes):
    batched, alone = (results_of(op, backend=backend, dtypes=dtypes, batch=batch) for batch in (True, False))
    assert verdicts(batched) == verdicts(alone) and {"pass", "fail"} <= set(statuses(batched))


@pytest.mark.parametrize(("refuses_one_in", "most_compiles"), [(3, 120), (1000, 6)])
def test_generated_programs_share_smaller_batches_where_many_are_refused(refuses_one_in, most_compiles):
    Counting.compiled = 0
    compiler = Compiler(Counting(), Heartbeat(), unrelated=True)
    for start in range(1, 97, 16):
        compiler.clear()
        members = [
            Member.of(
                Program(("x",), (f"return (x + {k},)",), {}),
                [torch.ones(2, dtype=torch.float32 if k % refuses_one_in else torch.int8)],
                1,
            )
            for k in range(start, start + 16)
        ]
        compiler.build(members)
        for member in members:
            with suppress(NotImplementedError):
                compiler.from_batch(member.program, member.inputs) or compiler.alone(member.program, member.inputs)
    assert Counting.compiled <= most_compiles


@pytest.mark.slow
def test_on_onnxruntime_a_call_with_no_translation_spoils_only_its_own_part():
    def batch(a, b, c):
        return a.exp(), torch.special.airy_ai(b.sin()) + 1, c.neg()

    x, parts = torch.randn(3), [(slice(k, k + 1), slice(k, k + 1)) for k in range(3)]
    first, second, third = OnnxRuntime().compile_apart(batch, [x.clone() for _ in parts], parts)
    torch.testing.assert_close([*first.run(x), *third.run(x)], [x.exp(), -x])
    with pytest.raises(StageError, match=r"No ONNX function found.*airy_ai") as raised:
        second.run(x)
    assert raised.value.stage == "lowering"


def test_shrinking_makes_independent_changes_in_one_step(tmp_path):
    (tmp_path / "off_by_one.py").write_text(
        "from opwright import Backend, Compiled, Evidence\n"
        "class OffByOne(Backend):\n"
        "    def compile(self, fn, inputs):\n"
        "        return Compiled(lambda *tensors: [out + 1 for out in fn(*tensors)], Evidence(native=True))\n"
    )
    case = "dtype=float16,x=3x67,x.layout=transposed,dim=-1,keepdim=True"
    done = cli("run", "amin", "--backend", "off_by_one.py:OffByOne", "--case", case, "-v", cwd=tmp_path)
    steps = re.findall(r"it still fails as (.*)", done.stderr)
    assert steps and "transposed" not in steps[0] and "keepdim" not in steps[0] and "67" not in steps[0]
