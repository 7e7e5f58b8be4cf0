"""Whether a call may leave PyTorch for a kernel that reads raw memory."""

from contextlib import AbstractContextManager

import torch
from torch.autograd import forward_ad

_C = torch._C
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_PRE_DISPATCH = _C.DispatchKey.PreDispatch


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_profiling() -> bool:
    return _C._autograd._profiler_enabled()


def below_autograd() -> AbstractContextManager[None]:
    """Calls skip autograd's record of views and writes, as in inference mode, and still give ordinary tensors."""
    return _C._AutoDispatchBelowADInplaceOrView()


def is_plain_eager(*tensors: torch.Tensor) -> bool:
    """True if no compiler, tracer or transform is watching, and each tensor's elements are in CPU memory."""
    if (
        torch.compiler.is_compiling()
        or _C._len_torch_dispatch_stack()
        or _C._are_functorch_transforms_active()
        or in_forward_mode()
        or _C._is_tracing()
        or _C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH)  # type: ignore[attr-defined]
    ):
        return False
    for tensor in tensors:
        if not (type(tensor) in _PLAIN_TYPES and tensor.is_cpu and _C._has_storage(tensor)):
            return False
        if tensor.is_nested or tensor._is_zerotensor() or torch._is_functional_tensor(tensor):
            return False
    return True
