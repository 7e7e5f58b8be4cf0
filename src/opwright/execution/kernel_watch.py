"""Watching one run of a user's kernel: its memory, whether the answer came from it, and what PyTorch still did."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

import torch

from opwright._torch import TorchDispatchMode, backend_kernel, without_modes, written_arguments
from opwright.core.errors import describe
from opwright.execution.cuda_on_cpu import Pretence
from opwright.execution.guards import Allocations
from opwright.execution.kernel_faults import CannotSimulate, KernelFault
from opwright.graph.nodes import tensors_in

#: How much one run may simulate, which is a few seconds' worth.
_MOST_WORK = 4_000_000_000
_EMPTY = frozenset({"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"})
#: Their results owe nothing to their inputs' values.
_FACTORIES = _EMPTY | {
    f"{prefix}{name}{suffix}"
    for name in ("zeros", "ones", "full", "rand", "randn", "randint")
    for prefix, suffix in (("", ""), ("new_", ""), ("", "_like"))
}
_OVERWRITING = frozenset({"copy_", "fill_", "zero_"})
_COPYING = _OVERWRITING | {"clone", "_to_copy", "lift_fresh_copy"}
_BOOKKEEPING = frozenset({"_unsafe_view", "_local_scalar_dense", "arange", "scalar_tensor", "set_", "resize_"})

_watches: list["KernelWatch"] = []


@dataclass(frozen=True)
class KernelUse:
    """What is known of a candidate's kernels."""

    pretence: Pretence = field(default_factory=Pretence)
    #: It defines or imports a kernel, so the answer has to come from one.
    has_kernel: bool = False

    @property
    def is_for_gpu(self) -> bool:
        return self.pretence.is_on


def current_watch() -> "KernelWatch | None":
    return _watches[-1] if _watches else None


def _storages(value: Any) -> list[torch.UntypedStorage]:
    plain = (each for each in tensors_in(value) if type(each) in (torch.Tensor, torch.nn.Parameter))
    # What `vmap` or `grad` has wrapped has no storage of its own.
    return [torch.func.debug_unwrap(each).untyped_storage() for each in plain if each.layout == torch.strided]


class KernelWatch(TorchDispatchMode):
    """It guards what is allocated under it, and follows the values that kernels write through PyTorch's operators."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise a candidate's `torch.compile` would silently run eagerly."""
        return True

    def __init__(self, use: KernelUse | None = None, device: str = "cpu", configuration: int = 0) -> None:
        super().__init__()
        self.use, self.is_simulated = use or KernelUse(), device == "cpu"
        self.allocations, self.work_left = Allocations(), _MOST_WORK
        self.notes: dict[str, None] = {}
        #: Each autotuned kernel takes the configuration with this number. The most that any of them has is counted.
        self._configuration, self.configuration_count = configuration, 1
        self.configurations: dict[str, str] = {}
        self.kernels: dict[str, None] = {}
        #: The operators that computed something.
        self.operators: dict[str, None] = {}
        #: Why the answer of the first call did not come from a kernel, and whether a launch in it had raised.
        self.shortfall, self.handed_over = "", False
        self._launch_error = ""
        self._stopped: BaseException | None = None
        self._from_kernels: WeakSet[torch.UntypedStorage] = WeakSet()
        #: A kernel's result has been read as a Python number, which cannot be followed further.
        self._escaped = False
        #: Where only such numbers could have carried a kernel's work: the first call's outputs and inputs.
        self.answer_from_numbers: list[torch.Tensor] | None = None
        #: What becomes of each such number. A second run changes them, to see whether the answer follows.
        self.change_number: Callable[[Any], Any] = lambda number: number
        self._calls = 0

    @property
    def has_simulated(self) -> bool:
        return self.work_left < _MOST_WORK

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Raises `KernelFault` or `CannotSimulate`, even if the code inside has caught it."""
        with ExitStack() as stack:
            _watches.append(self)
            stack.callback(_watches.pop)
            stack.enter_context(self._modes())
            try:
                yield
            except Exception as error:
                if self.is_simulated and _needs_cuda(error) and (self.use.is_for_gpu or self.use.pretence.may_begin):
                    self._stopped = self._stopped or CannotSimulate(describe(error, 120))
                if not self._stopped:
                    raise
        if self._stopped:
            raise self._stopped

    @contextmanager
    def _modes(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.is_simulated:
                stack.enter_context(self.use.pretence.around())
            stack.enter_context(self)
            yield

    def guarded_inputs(self, tensors: Sequence[torch.Tensor], names: Sequence[str]) -> list[torch.Tensor]:
        """Those that share memory are left as they are, since copies would not."""
        owners = Counter(map(id, _storages(tensors)))
        return [
            self.allocations.guarded(tensor.detach(), f"the input {name}").requires_grad_(tensor.requires_grad)
            if [owners[id(each)] for each in _storages(tensor)] == [1] and not tensor.is_quantized
            else tensor
            for tensor, name in zip(tensors, names, strict=True)
        ]

    def check_memory(self, outputs: Iterable[Any]) -> None:
        self.allocations.check_zones()
        for position, output in enumerate(outputs):
            self.allocations.check_written(output, position)

    # What launchers report

    def choose_configuration(self, count: int) -> int:
        self.configuration_count = max(self.configuration_count, count)
        return self._configuration % count

    @contextmanager
    def launching(self, kernel: str) -> Iterator[None]:
        try:
            yield
        except (KernelFault, CannotSimulate) as stopped:
            self._stopped = self._stopped or stopped
            raise
        except Exception as error:
            self._launch_error = f"{kernel} raised {type(error).__name__}"
            raise

    def launched(self, kernel: str, written: Mapping[torch.UntypedStorage, str]) -> None:
        """`written` has the storages that it wrote to, each with where it did so if that is known."""
        self.kernels[kernel] = None
        self._from_kernels.update(written)
        for storage, writer in written.items():
            self.allocations.written(storage, writer)

    def call_extension(self, name: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A function in C++ may have written to any tensor that it is given or returns."""
        with self.launching(name):
            result = function(*args, **kwargs)
        with without_modes():
            self.launched(name, dict.fromkeys(_storages((args, kwargs, result)), ""))
        return self._escaping(result)

    def _escaping(self, result: Any) -> Any:
        if not isinstance(result, (int, float, complex)):
            return result
        self._escaped = True
        return self.change_number(result)

    # Proof of work

    def proving(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, with its first call examined for whether a kernel made the answer."""

        def call(*inputs: torch.Tensor) -> Any:
            result = function(*inputs)
            self._calls += 1
            if self._calls == 1:
                with without_modes():
                    self._examine(tensors_in(result), inputs)
            return result

        return call

    def _examine(self, outputs: list[torch.Tensor], inputs: Any) -> None:
        is_due = self.use.has_kernel or self.kernels or self._launch_error
        is_proven = any(each in self._from_kernels for each in _storages((outputs, inputs)))
        if is_due and not is_proven and any(each.numel() for each in outputs or inputs):
            if self._escaped:
                self.answer_from_numbers = [each.detach().clone() for each in (*outputs, *inputs)]
            self.handed_over = bool(self._launch_error)
            self.shortfall = (
                f"{self._launch_error}, and PyTorch took over"
                if self._launch_error
                else f"the result of {', '.join(self.kernels)} is discarded"
                if self.kernels
                else "no kernel is launched"
            )

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "overloadpacket", func).__name__
        if not types and (kernel := backend_kernel(func, args, as_cuda=self.is_simulated and self.use.is_for_gpu)):
            result = self.call_custom_kernel(kernel, args, kwargs)
            written = written_arguments(func, args, kwargs)
            self._follow(name, args, kwargs, result, written)
            return result
        written = tensors_in(written_arguments(func, args, kwargs))
        result = self._call(func, args, kwargs, written)
        with without_modes():
            if (name in _FACTORIES or name in _COPYING) and not written and _storages(result) and not result.is_meta:
                is_ordinary = not (result.is_quantized or result.is_nested)
                name_of_it = f"a tensor from `{name.strip('_')}`"
                result = (
                    self.allocations.guarded(result, name_of_it, is_empty=name in _EMPTY) if is_ordinary else result
                )
            if not getattr(func, "is_view", False):
                if self._follow(name, args, kwargs, result, written):
                    result = self._escaping(result)
                if name not in _FACTORIES | _COPYING | _BOOKKEEPING and tensors_in(result):
                    self.operators[name] = None
        return result

    def call_custom_kernel(self, kernel: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """A custom operator's own allocations and launches are to be watched too."""
        with self._modes():
            return kernel(*args, **kwargs)

    def _call(self, func: Any, args: Any, kwargs: Any, written: list[torch.Tensor]) -> Any:
        try:
            return func(*args, **kwargs)
        except RuntimeError as error:
            if "not resizable" not in str(error):
                raise
        # A storage between guard zones cannot grow, so the tensor gets an ordinary one.
        for tensor in filter(self.allocations.is_guarded, written):
            tensor.set_(tensor.untyped_storage().clone(), int(tensor.storage_offset()), tensor.shape, tensor.stride())
        return func(*args, **kwargs)

    def _follow(self, name: str, args: Any, kwargs: Any, result: Any, written: list[Any]) -> bool:
        """Returns whether the call's results depend on a kernel's."""
        replaced = tensors_in((args[:1] * (name in _OVERWRITING), kwargs.get("out")))
        read = [each for each in tensors_in((args, kwargs)) if not any(each is other for other in replaced)]
        is_ignored = name in _FACTORIES or (name in ("mul", "mul_") and type(args[1]) in (int, float) and not args[1])
        depends = not is_ignored and any(each in self._from_kernels for each in _storages(read))
        self.allocations.seen.update(_storages((result, read)))
        for storage in _storages(written):
            self.allocations.written(storage)
        if depends:
            self._from_kernels.update(_storages((result, written)))
        for tensor in () if depends else replaced:
            if _storages(tensor) and tensor.numel() * tensor.itemsize == tensor.untyped_storage().nbytes():
                self._from_kernels.discard(tensor.untyped_storage())
        return depends


def _needs_cuda(error: BaseException) -> bool:
    return any(words in str(error) for words in ("not compiled with CUDA", "NVIDIA driver", "CUDA_HOME", "ATen_cuda"))
