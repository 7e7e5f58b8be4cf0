"""Simulating the kernels that Inductor generates, which it launches without Triton's launcher."""

from triton.compiler import ASTSource

from opwright._torch.inductor_launches import InductorLaunch, replace_launcher
from opwright.gpu.device.sessions import reporting_to
from opwright.gpu.session import current_session
from opwright.gpu.triton.frontend import compile_source
from opwright.gpu.triton.launch import launch_compiled


def _choose(count: int) -> int:
    session = current_session()
    return session.tuning.choose(count) if session else 0


def _launch(launch: InductorLaunch) -> None:
    kernel, options = launch.kernel, {**launch.options, "sanitize_overflow": False}
    constants = {name: value for name, value in launch.constants.items() if name in kernel.arg_names}
    signature = {name: "constexpr" if name in constants else launch.types[name] for name in kernel.arg_names}
    with reporting_to(kernel.__name__) as session:
        compiled = compile_source(ASTSource(kernel, signature, constants, launch.alignments), options, launch.given)
        launch_compiled(session, compiled, launch.grid, is_generated=not launch.is_users)


def install() -> None:
    replace_launcher(_choose, _launch)
