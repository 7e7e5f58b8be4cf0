"""The backend that `torch.compile` calls."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import torch
from jax.experimental.compilation_cache import compilation_cache
from torch import Tensor, fx

from opwright._torch import compilers, tree_map_only, without_onednn
from opwright.xla import _lowerings, _metrics
from opwright.xla._device.memory import NAME
from opwright.xla._device.recording import GENERATOR, sync
from opwright.xla._executable import Executable
from opwright.xla._segment import tensors_in


def compile_graph(
    graph: fx.GraphModule, inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    others = dict(options or {})
    fallback = others.pop("fallback", "warn")
    if others or fallback not in ("warn", "error"):
        raise ValueError(f"opwright_xla's one option is 'fallback', which is 'warn' or 'error', and it got {options}")
    # With oneDNN, a recurrent layer would be one call of that library.
    with without_onednn():
        return compilers.through_autograd(
            graph, inputs, lambda each: Executable(each, fallback == "error"), _lowerings.decompositions()
        )


def hlo(f: Callable[..., Any], *args: Any, **kwargs: Any) -> str:
    """The text of the XLA programs that `f(*args, **kwargs)` runs. Each instruction's `op_name` names its ATen call.

    `f` is run once, on copies of the tensors, and nothing is counted.
    """
    texts: list[str] = []
    args, kwargs = tree_map_only(Tensor, lambda each: each.detach().clone(), (args, kwargs))
    is_on_device = any(each.device.type == NAME for each in tensors_in((args, kwargs)))
    sync()
    token, random_state = _metrics.listing.set(texts), GENERATOR.get_state()
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            # Only what is still referred to is computed.
            _results = (f if is_on_device else compilers.compiled_afresh(f, compile_graph))(*args, **kwargs)
            sync()
    finally:
        _metrics.listing.reset(token)
        GENERATOR.set_state(random_state)
    return "\n".join(texts)


def use_persistent_cache(folder: str | os.PathLike[str]) -> None:
    """Keep every compiled program in `folder`, so that a later process need not compile it. It is JAX's own cache.

    Call it before the first compile. Whoever can write to the folder can run code in the process that reads it.
    """
    path = Path(folder).expanduser()
    path.mkdir(parents=True, exist_ok=True)
    compilation_cache.reset_cache()
    jax.config.update("jax_compilation_cache_dir", str(path))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
