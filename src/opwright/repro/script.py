"""Writing a failure as a standalone script. It quotes the very programs that failed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from opwright._torch import NEGATIVE_VIEW_SOURCE
from opwright.checks._trial import Trial
from opwright.core.backend import Backend
from opwright.core.cause import ANOTHER_FUNCTION, AT_FULL_SIZE, MEMORY_FAULTS, MEMORY_LIMIT
from opwright.core.loading import load_module
from opwright.core.result import Result
from opwright.core.verdict import Mismatch, Verdict
from opwright.execution.executor import Executor, Tensors
from opwright.execution.gpus import simulated_gpu_of
from opwright.execution.program import Program, literal, tuple_of
from opwright.gpu.models import DEFAULT_GPU
from opwright.repro.definitions import Inexpressible, definition
from opwright.repro.literals import StoredTensors, tensor_source, values_source

#: Larger answers are compared at their worst element alone.
_WHOLE = 20
#: A script is one file if it can be. A model's, or one with very many elements, keeps its long tensors beside it.
_MOST_ELEMENTS, _LONG = 1_000_000, 1024
_WIDE = {"f": torch.float64, "c": torch.complex128, "i": torch.int64, "b": torch.bool}


@dataclass(frozen=True)
class ProgramRun:
    """A program that the failing case ran, with copies of its inputs from before it ran."""

    program: Program
    tensors: Tensors


def _on_device(source: str, tensor: torch.Tensor, backend: Backend) -> str:
    device = backend.device
    if not backend.strided:
        return f"{source}.resolve_conj().resolve_neg().contiguous().to({device!r})"
    if device == "cpu":
        return source
    plain = tensor.is_contiguous() and not (tensor.storage_offset() or tensor.is_conj() or tensor.is_neg())
    return f"{source}.to({device!r})" if plain else f"moved({source})"


def _mover(device: str) -> list[str]:
    negated = NEGATIVE_VIEW_SOURCE
    return [
        "def moved(t):  # Tensor.to would drop the layout",
        "    if t.is_conj() or t.is_neg():",
        f"        return moved(t.conj()).conj() if t.is_conj() else {negated}(moved({negated}(t)))",
        "    memory = t.as_strided([t.untyped_storage().nbytes() // t.element_size()], [1], 0)",
        f"    return memory.to({device!r}).as_strided(t.shape, t.stride(), t.storage_offset())",
    ]


def _on_backend(backend: Backend, program: Program, defined: set[str]) -> list[str]:
    inputs = tuple_of(program.parameters)
    is_model = program.is_model or program.is_reused
    source = backend.script_model(inputs, program.is_reused) if is_model else backend.script(inputs, program.dynamic)
    if source is not None:
        return source.splitlines()
    method = "compile_dynamic" if program.dynamic else "compile_model" if is_model else "compile"
    call = "compile_reusable(f)" if program.is_reused else f"{method}(f, {inputs})"
    return [*definition("Backend", type(backend), defined), f"f = Backend().{call}.run"]


def _preparation(
    backend: Backend, run: ProgramRun, defined: set[str], stored: StoredTensors, probe: str = ""
) -> tuple[list[str], list[str]]:
    """Statements that set a run up, and those that carry it out and leave its outputs in `out`."""
    program = run.program
    text = program.source + "".join(program.wrappers) + probe
    lines = [
        line
        for name, value in (program.setup_names if program.setup else program.names).items()
        if name == "op" or name in text + program.setup
        for line in (
            [f"{name} = {tensor_source(value, stored.source)}"]
            if isinstance(value, torch.Tensor)
            else definition(name, value, defined)
        )
    ]
    lines += program.setup.splitlines()
    inputs: list[str] = []
    for name, tensor in zip(program.inputs, run.tensors, strict=True):
        assignment = f"{name} = {_on_device(tensor_source(tensor, stored.source), tensor, backend)}"
        if name in program.requires_grad:
            assignment += ".requires_grad_()"
        inputs.append(assignment)
    if any("moved(" in line for line in inputs) and "moved" not in defined:
        defined.add("moved")
        lines += _mover(backend.device)
    if program.threads > 1:
        lines.append(f"torch.set_num_threads({program.threads})")
    lines += [*inputs, *(program.source + "".join(program.wrappers)).splitlines()]
    return lines, [*_on_backend(backend, program, defined), f"out = {program.entry}({', '.join(program.inputs)})"]


def _comparison(mismatch: Mismatch) -> list[str]:
    lines = mismatch.helpers.splitlines()
    report = 'print("expected", expected, "\\nactual  ", actual)'
    if not isinstance(mismatch.actual, np.ndarray):
        expected = mismatch.expected_probe or literal(mismatch.expected)
        return [
            *lines,
            f"actual = {mismatch.probe}",
            f"expected = {expected}",
            report,
            "sys.exit(int(actual != expected))",
        ]
    whole = mismatch.actual.size <= _WHOLE
    at, pick = ((), "") if whole else (mismatch.index, str(list(mismatch.index)))
    wide = _WIDE[np.result_type(mismatch.actual, mismatch.expected).kind]
    allowed = np.asarray(mismatch.allowed[at])

    def observed(probe: str) -> str:
        return f"{f'({probe})' if ' ' in probe else probe}{pick}.detach().to('cpu', {wide})"

    expected = (
        observed(mismatch.expected_probe)
        if mismatch.expected_probe
        else values_source(np.asarray(mismatch.expected[at]), wide)
    )
    lines += [f"actual = {observed(mismatch.probe)}", f"expected = {expected}", report]
    right = "(actual == expected)"
    if wide.is_floating_point or wide.is_complex:
        right += " | (actual.isnan() & expected.isnan())"
    if wide != torch.bool and allowed.any():
        short = np.array([float(f"{value:.3g}") for value in allowed.ravel() * 1.005]).reshape(allowed.shape)
        lines.append(f"allowed = {values_source(short, torch.float64)}")
        right += (
            " | ((actual - expected).abs() <= allowed) | allowed.isinf()"
            if np.isinf(allowed).any()
            else " | ((actual - expected).abs() <= allowed)"
        )
    return [*lines, f"right = {right}", "sys.exit(0 if right.all() else 1)"]


def _guarded(action: Sequence[str], should_raise: bool) -> list[str]:
    expected = "an error" if should_raise else "no error"
    return [
        "try:",
        *(f"    {line}" for line in action),
        "except Exception as error:",
        f'    print("expected {expected}\\nactual  ", repr(error))',
        f"    sys.exit({int(not should_raise)})",
        f'print("expected {expected}\\nactual   no error")',
        f"sys.exit({int(should_raise)})",
    ]


def _in_child_process(failure: Result, seconds: float) -> list[str]:
    return [
        "import subprocess",
        'if sys.argv[1:] != ["child"]:  # The fault ends or hangs the process, so a child takes it.',
        "    try:",
        f'        code = subprocess.run([sys.executable, __file__, "child"], timeout={seconds + 20:g}).returncode',
        "    except subprocess.TimeoutExpired:",
        '        code = "a hang"',
        '    print("expected exit code 0\\nactual  ", code)',
        "    sys.exit(int(code != 0))",
        *(
            ["import resource", "resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))"]
            if failure.code == MEMORY_LIMIT.code
            else []
        ),
    ]


def _watching(executor: Executor, gpu: str) -> list[str]:
    options = [f"configuration={executor.configuration}"]
    if not executor.backend.device.startswith("cuda"):
        options.append("for_gpu=False")
    elif gpu != DEFAULT_GPU:
        options.append(f"gpu={gpu!r}")
    return [
        "import opwright  # It checks the kernels' memory, and simulates a GPU where there is none.",
        f"watch = opwright.watch_kernels({', '.join(options)})",
        "watched = watch.__enter__()",
    ]


def render_script(
    trial: Trial,
    failure: Result,
    runs: Sequence[ProgramRun],
    verdict: Verdict | None,
    seconds: float,
    imports: Sequence[str],
    gpu: str,
) -> tuple[str, bytes | None]:
    """The script, and any file of tensors for it. Raises `Inexpressible`.

    With no verdict, the last run is the one that is about to crash or hang.
    """
    if not runs:
        raise Inexpressible("it fails before any call is made")
    if failure.code == AT_FULL_SIZE.code:
        raise Inexpressible("it fails only at the size of its own example, which is too large to store")
    if failure.code == ANOTHER_FUNCTION.code:
        raise Inexpressible("the answer is within this dtype's rounding. With --dtype float32, a script can show it")
    backend, defined = trial.backend, {"torch", "sys"}
    where = "" if failure.backend == "cpu" else f" on {failure.backend}"
    title = " ".join(f"{failure.op}{where}, torch {torch.__version__}: {failure.cause}".split())
    lines = [repr(title), "import sys", "import torch"]
    if verdict is None:
        lines[2:2] = _in_child_process(failure, seconds)
    is_watched = failure.code in MEMORY_FAULTS
    if is_watched or simulated_gpu_of(backend.device):
        lines += _watching(trial.executor, gpu)
        # A compiler would trace the watch, and its kernels' faults are raised without one.
        is_watched = trial.executor.kernel_use is not None
    for number, module in enumerate(imports):
        lines += definition(f"plugin{number}", load_module(module, "--import"), defined)
    lines += backend.script_setup().splitlines()
    mismatch, start = verdict.mismatch if verdict else None, len(lines)
    is_large = runs[-1].program.is_model or sum(tensor.numel() for tensor in runs[-1].tensors) > _MOST_ELEMENTS
    stored = StoredTensors(_LONG if is_large else _MOST_ELEMENTS)
    if mismatch and mismatch.uses_plain_run:
        setup, action = _preparation(backend, runs[-2], defined, stored)
        lines += [*setup, *action[:-1], action[-1].replace("out = ", "plain = ", 1)]
    setup, action = _preparation(backend, runs[-1], defined, stored, mismatch.probe if mismatch else "")
    lines += [*setup, *(mismatch.setup.splitlines() if mismatch else ())]
    if is_watched:
        action[-1] = f"out = watched({runs[-1].program.entry}, {', '.join(runs[-1].program.inputs)})"
    if backend.device != "cpu" and mismatch is None:
        action.append(
            f"[t.cpu() for t in (*out, torch.ones(1).to({backend.device!r}))]  # Errors may surface only now."
        )
    if trial.judge.random:
        lines.append("torch.manual_seed(0)")
    if verdict is None:
        lines += action
    elif mismatch is not None:
        lines += [*action, *_comparison(mismatch)]
    elif verdict.status != "fallback" or verdict.error is not None:
        lines += _guarded(action, should_raise=verdict.should_have_raised)
    elif (evidence := backend.script_evidence()) and trial.executor.impl is None:
        lines += [*evidence[0].splitlines(), *action, *_comparison(Mismatch(evidence[1], None, []))]
    else:
        raise Inexpressible("a script cannot observe this kind of fallback")
    lines[start:start] = stored.loading
    return "\n".join(lines) + "\n", stored.file
