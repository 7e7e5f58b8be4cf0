"""Simulating the kernels that Inductor generates, which it launches without Triton's launcher."""

from opwright._torch.inductor_launches import InductorLaunch, replace_launcher
from opwright.gpu.session import current_session
from opwright.gpu.triton.frontend import compile_typed
from opwright.gpu.triton.launch import launch_compiled, reporting_to


def _choose(count: int) -> int:
    session = current_session()
    return session.tuning.choose(count) if session else 0


def _launch(launch: InductorLaunch) -> None:
    kernel, options = launch.kernel, {"debug": launch.has_assertions}
    with reporting_to(kernel.__name__) as session:
        compiled = compile_typed(kernel, launch.types, launch.constants, launch.given, options)
        # The arguments of its own kernels stand for whole buffers, whatever their shapes.
        launch_compiled(session, kernel, compiled, launch.grid, whole_storages=not launch.is_users)


def install() -> None:
    replace_launcher(_choose, _launch)
