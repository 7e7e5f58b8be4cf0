"""Kernels for `neg` on the `sim` device. Most misbehave only on a row of 16 elements."""

import simulated
import torch
from simulated import hardware, raw, runtime

import opwright


def right(x, *, out=None):
    return torch.mul(x, -1, out=out)


def _on_16(fault):
    def kernel(x, *, out=None):
        result = right(x, out=out)
        if x.shape != (16,):
            return result
        replaced = fault(result)
        return replaced if isinstance(replaced, torch.Tensor) else result

    return kernel


sticky = _on_16(lambda _: runtime.fail_later("an illegal memory access was encountered", sticky=True))
asynchronous = _on_16(lambda _: runtime.fail_later("misaligned address", sticky=False))
stays_on_host = _on_16(lambda result: torch.zeros(16))
needs_too_much = _on_16(lambda _: runtime.reserve(100 * simulated.CONTEXT_BYTES))


def needs_the_device_alone(x):
    """It waits for another worker to have a context, unless it has waited before."""
    if x.shape == (16,):
        waited = simulated.FOLDER / "waited"
        while simulated.live_contexts() < 2 and not waited.exists():
            pass
        waited.touch()
        runtime.reserve(simulated.CONTEXT_BYTES)
    return right(x)


def writes_past_out(x, *, out=None):
    result = right(x, out=out)
    if out is not None and out.storage_offset():
        with hardware():
            raw(out).as_strided([1], [1], 0).zero_()
    return result


def writes_beside_input(x):
    if x.storage_offset():
        with hardware():
            raw(x).as_strided([1], [1], 0).zero_()
    return right(x)


def through_numpy(x):
    return torch.from_numpy(-x.contiguous().cpu().numpy(force=True).reshape(-1)).view(x.shape).to(x.device)


def computes_on_host(x):
    return right(x) * torch.ones(2).mul(0.5).sum().to(x.device)


def reads_back_a_result(x):
    return right(x).cpu().to(x.device)


def checks_a_number(x):
    return right(x) if x.isnan().sum().item() >= 0 else x


@torch.library.custom_op("faults::device_only", mutates_args=(), device_types="sim")
def device_only(x: torch.Tensor) -> torch.Tensor:
    return right(x)


without_reference = opwright.OpInfo(device_only, examples=[torch.randn(5)], name="without_reference")
with_reference = opwright.OpInfo(device_only, examples=[torch.randn(5)], reference=torch.neg, name="with_reference")
