"""What takes the place of Triton's autotuner: the session chooses the configuration, and nothing is timed."""

import copy
import math
from collections.abc import Callable
from typing import Any

import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import PTXASError

from opwright.gpu.device.native import simulated_device
from opwright.gpu.session import Session, current_session
from opwright.gpu.tuning import Tuning

_REAL_TUNING = Autotuner.run


def _run_once(call: Callable[[], None], **_: Any) -> list[float]:
    call()
    return [0.0]


def _is_new_key(tuner: Any, arguments: dict[str, Any]) -> bool:
    """Whether a GPU would tune for these arguments, which it does only once."""
    dtypes = [value.dtype for value in arguments.values() if hasattr(value, "dtype")]
    key, seen = repr(([arguments.get(name) for name in tuner.keys], dtypes)), vars(tuner).setdefault("tuned_for", set())
    is_new = key not in seen
    seen.add(key)
    return is_new


def _described(config: Any) -> str:
    return f"{config.kwargs}, {config.num_warps} warps, {config.num_stages} stages"


def tune(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    session = current_session()
    if len(tuner.configs) < 2 or not (session or simulated_device()):
        return _REAL_TUNING(tuner, *args, **kwargs)
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    try:
        return _run_chosen(tuner, session, args, kwargs)
    finally:
        tuner.nargs = None


def _run_chosen(tuner: Any, session: Session | None, args: Any, kwargs: dict[str, Any]) -> Any:
    tuning, name = session.tuning if session else Tuning(), tuner.base_fn.__name__
    configs = list(tuner.prune_configs(kwargs))
    if session and session.numbers is not None:
        session.numbers |= {each for config in configs for each in config.kwargs.values() if type(each) is int}
    first = tuning.choose(len(configs))
    is_rehearsed = not first if tuning.is_always_rehearsed else _is_new_key(tuner, {**tuner.nargs, **kwargs})
    for config in [*configs[first:], *configs[:first]]:
        single = copy.copy(tuner)
        single.configs, single.do_bench, tuner.best_config = [config], _run_once, config
        tuning.chosen[name] = str(config.kwargs)
        try:
            if len(configs) > 1 and is_rehearsed:
                # Tuning runs a kernel on the caller's tensors, so one that accumulates needs `reset_to_zero`.
                if math.isinf(single._bench(*args, config=config, **kwargs)[0]):
                    continue
                single.pre_hook({**tuner.nargs, **kwargs, **config.all_kwargs()}, reset_only=True)
            result = _REAL_TUNING(single, *args, **kwargs)
        except (CompileTimeAssertionFailure, triton.OutOfResources, PTXASError):
            continue  # Tuning passes over these too.
        if session and session.coverage:
            session.coverage.configurations(name, list(map(_described, tuner.configs)), _described(config))
        return result
    return _REAL_TUNING(single, *args, **kwargs)
