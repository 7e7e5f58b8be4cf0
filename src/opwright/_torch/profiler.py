"""What PyTorch's profiler shows of a call. It sees below the dispatcher, where a dispatch mode cannot.

`marked` and `HostWork` are quoted in repro scripts, so they may name nothing but torch.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def profiling() -> Iterator[Any]:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Otherwise it logs every start and stop.
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        yield profile


def marked(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, with its calls and their inputs marked in a profile. Only what is marked counts as evidence."""

    def run(*tensors: torch.Tensor) -> Any:
        handle = torch.autograd._record_function_with_args_enter("the call under test", *tensors)
        try:
            return f(*tensors)
        finally:
            torch.autograd._record_function_with_args_exit(handle)

    return run


class HostWork:
    """Reads from a profile whether the marked calls, and their backward, did any of their work on the host.

    An operator falls back if it copies one of its inputs to the host, or computes on host tensors. Reading one number
    back is only a sync. Any other copy to the host may be a fallback or a mere check, so it leaves the question open.
    """

    COPIES = ("to", "_to_copy", "_to_cpu", "copy_", "_copy_from", "_copy_from_and_resize", "clone", "contiguous")
    SYNCS = ("item", "_local_scalar_dense", "is_nonzero", "_linalg_check_errors")
    #: These make or describe tensors, and compute nothing.
    PLUMBING = (
        "alias", "as_strided", "detach", "detach_", "empty", "empty_like", "empty_strided", "expand", "fill_",
        "flatten", "lift_fresh", "movedim", "narrow", "new_empty", "new_empty_strided", "permute", "reshape", "resize_",
        "resolve_conj", "resolve_neg", "result_type", "select", "set_", "slice", "squeeze", "t", "transpose", "unbind",
        "unsqueeze", "view", "view_as", "view_as_complex", "view_as_real", "zero_", "zeros_like", "conj", "_conj",
        "_neg_view", "_reshape_alias", "_unsafe_view", "pin_memory", "is_pinned", "is_same_size", *COPIES,
    )  # fmt: skip

    def __init__(self, profile: Any) -> None:
        self.fell_back: set[str] = set()
        self._saw_device_work = self._saw_other_copy = False
        #: For each of autograd's sequence numbers, whether a marked call made that node.
        self._own_nodes: dict[int, bool] = {}
        for root in sorted(profile.kineto_results.experimental_event_tree(), key=lambda event: event.start_time_ns):
            self._visit(root, False, None, set())

    @property
    def native(self) -> bool | None:
        return False if self.fell_back else (self._saw_device_work and not self._saw_other_copy) or None

    def _is_inside(self, event: Any, inside: bool) -> bool:
        fields = event.extra_fields
        if fields.scope.name == "BACKWARD_FUNCTION":
            return self._own_nodes.get(fields.sequence_number, inside)
        # Every call that sees a number records it, and the last of them is the one that made the node.
        if fields.sequence_number >= 0 and not event.name.startswith("autograd::"):
            self._own_nodes[fields.sequence_number] = inside
        return inside or event.name == "the call under test"

    def _visit(self, event: Any, inside: bool, operator: str | None, inputs: set[int]) -> None:
        """`operator` is the nearest enclosing one, and `inputs` has the memory of all enclosing calls' inputs."""
        fields, name = event.extra_fields, event.name.removeprefix("aten::")
        if not hasattr(fields, "sequence_number") or name in self.SYNCS or "dynamo_timed" in name:
            return
        given = [each for value in fields.inputs for each in (value if isinstance(value, list) else [value])]
        tensors = [each for each in given if hasattr(each, "impl_ptr")]
        on_host = [each for each in tensors if each.device.type == "cpu"]
        on_device = [
            each.storage_data_ptr or each.impl_ptr for each in tensors if each.device.type not in ("cpu", "meta")
        ]
        is_operator = "::" in event.name and fields.scope.name == "FUNCTION" and not name.startswith("autograd::")
        inside = self._is_inside(event, inside)
        if inside and is_operator and not on_device:
            # A host tensor with no dimensions is how torch passes a number.
            if name not in self.PLUMBING and any(each.sizes for each in on_host):
                self.fell_back.add(operator or f"{event.name} on the host")
            if tensors:
                return
        elif inside and on_device and (name == "_to_cpu" or (name == "copy_" and tensors[0].device.type == "cpu")):
            if name == "_to_cpu" or on_device[0] in inputs:
                self.fell_back.add(operator or "a copy of an input to the host")
            self._saw_other_copy = True
            return
        elif inside and on_device:
            self._saw_device_work |= is_operator and "empty" not in name
            # A copy of an input, such as a contiguous one, stands for the input.
            if name == "copy_" and on_device[-1] in inputs:
                inputs.add(on_device[0])
            if name not in self.COPIES:
                operator, inputs = event.name if is_operator else operator, inputs | set(on_device)
        for child in event.children:
            self._visit(child, inside, operator, inputs)


_PRODUCTS = {
    **dict.fromkeys(("mm", "bmm", "addmm", "addmm_", "addbmm", "baddbmm", "baddbmm_", "_addmm_activation"), "matmul"),
    **dict.fromkeys(("scaled_dot_product_attention", "_scaled_dot_product_flash_attention_for_cpu"), "matmul"),
    "_scaled_dot_product_flash_attention_for_cpu_backward": "matmul",
    **dict.fromkeys(("convolution", "_convolution", "convolution_backward"), "conv"),
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu", "mkldnn_rnn_layer", "mkldnn_rnn_layer_backward"), "rnn"),
}


def products_in(call: Callable[[], object]) -> set[str]:
    """The kinds of product that a call makes on the CPU: matmul, conv and rnn. A custom operator may hide any."""
    with profiling() as profile:
        call()
    found, events = set(), list(profile.kineto_results.experimental_event_tree())
    while events:
        event = events.pop()
        namespace, _, name = event.name.partition("::")
        if name and namespace not in ("aten", "prims", "autograd", "torch"):
            return set(_PRODUCTS.values())
        if name in _PRODUCTS:
            # How the CPU computes it says nothing of a device, so the calls inside it are not looked at.
            found.add(_PRODUCTS[name])
        else:
            events += event.children
    return found
