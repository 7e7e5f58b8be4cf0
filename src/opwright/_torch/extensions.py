"""How `torch.utils.cpp_extension` builds."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch.utils import cpp_extension


def nvcc_flags() -> list[str]:
    """Those that PyTorch adds to every build."""
    return list(cpp_extension.COMMON_NVCC_FLAGS)


def replace_builder(builder: Callable[[Mapping[str, Any], Callable[[], Any]], Any]) -> None:
    """It is given the arguments of each build by their names, once its sources are files, and the usual build."""
    usual = cpp_extension._jit_compile

    def build(*args: Any, **kwargs: Any) -> Any:
        return builder(inspect.signature(usual).bind(*args, **kwargs).arguments, partial(usual, *args, **kwargs))

    cpp_extension._jit_compile = build
