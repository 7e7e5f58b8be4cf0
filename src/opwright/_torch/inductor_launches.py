"""How Inductor launches the Triton kernels that it generates."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch._inductor.runtime.triton_heuristics import CachingAutotuner


class InductorLaunch(NamedTuple):
    kernel: Any
    grid: tuple[int, int, int]
    #: By name: the type of each argument, and the values of the constants and of the rest.
    types: dict[str, Any]
    constants: dict[str, Any]
    given: dict[str, Any]
    alignments: Any
    #: Those of Triton's compiler.
    options: dict[str, Any]
    #: The user wrote the kernel, and Inductor only launches it.
    is_users: bool


def replace_launcher(choose: Callable[[int], int], launch: Callable[[InductorLaunch], None]) -> None:
    """No kernel is compiled or timed any more. `choose` picks one of so many configurations."""

    def run(tuner: Any, *args: Any, stream: int, benchmark_run: bool = False, **kwargs: Any) -> None:
        kernel, meta, config = tuner.fn, tuner.triton_meta, tuner.configs[choose(len(tuner.configs))]
        args, grid = tuner._interpret_args_grid(args, config)
        # It passes the arguments that it has specialised on, but not those that are declared constant.
        names = [each.name for each in kernel.params if not each.is_constexpr and each.name in meta["signature"]]
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        constants, alignments = {**meta["constants"], **config.kwargs}, meta["configs"][0]
        # When debugging, an index out of range is an error, as it is in eager PyTorch.
        asserts = bool(tuner.inductor_meta.get("assert_indirect_indexing"))
        options = {"debug": asserts, "num_warps": config.num_warps, "num_stages": config.num_stages}
        launch(
            InductorLaunch(kernel, grid, meta["signature"], constants, given, alignments, options, tuner.custom_kernel)
        )

    tuners: Any = CachingAutotuner
    tuners.precompile, tuners.run = lambda *_, **__: None, run
