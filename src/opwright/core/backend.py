"""Where an operator runs, and the evidence that it really ran there."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from opwright.core.result import Stage

if TYPE_CHECKING:
    from torch import Tensor

#: Takes tensors, and returns a tuple of tensors.
TensorFunction = Callable[..., Any]

Capability = Literal["grad", "mutation", "views", "dispatch", "eager", "dynamic", "recompile", "autocast"]
#: What a backend lacks without each capability, in the words of a skipped result.
LACKING: dict[Capability, str] = {
    "grad": "has no gradients",
    "mutation": "does not write to its inputs",
    "views": "does not show which tensors share memory",
    "dispatch": "does not run through PyTorch's dispatcher",
    "eager": "does not run under eager PyTorch's transforms",
    "dynamic": "does not capture graphs with dynamic shapes",
    "recompile": "does not compile again by itself for other sizes",
    "autocast": "does not follow torch.autocast",
}
#: Among the operators that fell back, this says that the backend compiled nothing.
WHOLE_CALL = "the whole call, which torch.compile left to eager"
#: Matrix products, convolutions and recurrent layers.
Product = Literal["matmul", "conv", "rnn"]

_REFUSAL = re.compile(
    r"not (yet |currently )?(been )?(implemented|supported)|unsupported|unimplemented|(does not|doesn't|do not|don't)"
    r" (yet |currently )?support|only support|supports only|is only (implemented|supported)|no support for"
    r"|isn't supported|cannot support|only [^.]{1,60} (is|are) supported",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Arithmetic:
    """How a backend's floating point departs from IEEE 754, declared once for all operators."""

    #: float32 products round their operands to 10 bits: all of them, or only those of these kinds.
    tf32: bool | Collection[Product] = False
    #: Subnormal inputs and results may become zero.
    flush_to_zero: bool = False
    #: The sign of a zero is kept.
    signed_zeros: bool = True


@dataclass
class Evidence:
    """What a backend saw. `native` stays None unless there is proof either way."""

    native: bool | None = None
    #: The operators that ran somewhere else.
    fell_back: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Compiled:
    """A function ready to run on a backend, with what compiling it showed."""

    run: TensorFunction
    evidence: Evidence = field(default_factory=Evidence)


@dataclass(frozen=True)
class Blame:
    """The stage of a compiler that makes a program wrong, and if one pass or pattern of it does, that one's name."""

    stage: str
    rewrite: str = ""


class StageError(Exception):
    """Wraps an error with the stage that raised it."""

    def __init__(self, stage: Stage, error: BaseException) -> None:
        super().__init__(stage, error)
        self.stage = stage
        self.error = error


@contextmanager
def stage(name: Stage) -> Iterator[None]:
    """Mark errors raised inside as belonging to the stage `name`: capture, lowering, compile or run."""
    try:
        yield
    except StageError:
        raise
    except Exception as error:
        raise StageError(name, error) from error


class Backend:
    """Runs functions of tensors. Every method has a default, so a subclass overrides only what differs.

    Raise `UsageError` from `__init__` if a package or device is missing, and `NotImplementedError` from anywhere
    else to refuse a case cleanly.
    """

    #: Where `place` puts inputs.
    device: str = "cpu"
    #: Tensors on the device have strides, so inputs keep their layout there.
    strided: bool = True
    #: `grad`: autograd works through what `compile` returns. `mutation`: writes to inputs reach the caller.
    #: `views`: outputs share memory as eager's do. `dispatch`: each ATen call goes through PyTorch's dispatcher.
    #: `eager`: out=, forward mode, double backward, vmap and fake tensors work. `dynamic`: `compile_dynamic` works.
    #: `recompile`: `compile_reusable` works. `autocast`: a `torch.autocast` block in a function takes effect.
    capabilities: frozenset[Capability] = frozenset()
    #: Compiling is costly, so cases are batched into one function, and each is run on many sets of values.
    compiles: bool = True
    #: The most programs to put in one function.
    batch_size: int = 32
    #: It has `compile_apart`.
    takes_batches_apart: bool = False
    arithmetic: Arithmetic = Arithmetic()
    #: Distributions whose versions belong in the record of a run.
    packages: tuple[str, ...] = ()
    #: How many accelerators its workers are spread over. With any, a run starts a few workers for each by default.
    accelerators: int = 0

    def compile(self, fn: TensorFunction, inputs: Sequence[Tensor]) -> Compiled:
        """Prepare `fn` for tensors with the shapes, strides and dtypes of `inputs`, but any values."""
        return Compiled(fn)

    def compile_apart(
        self, fn: TensorFunction, inputs: Sequence[Tensor], parts: Sequence[tuple[slice, slice]]
    ) -> Sequence[Compiled]:
        """For a batch, whose `parts` each compute some outputs from some inputs: a function for each, from one capture.

        The function of a part that does not compile raises that error.
        """
        raise NotImplementedError("this backend compiles and runs a batch whole")

    def compile_dynamic(self, fn: TensorFunction, inputs: Sequence[Tensor]) -> Compiled:
        """Capture `fn` once for other shapes too. Running it on a shape it excludes raises `NotImplementedError`."""
        raise NotImplementedError("this backend does not capture graphs with dynamic shapes")

    def compile_model(self, fn: TensorFunction, inputs: Sequence[Tensor]) -> Compiled:
        """As `compile`, for a whole model. What cannot be captured may run elsewhere, if the evidence says so."""
        return self.compile(fn, inputs)

    def compile_reusable(self, fn: TensorFunction) -> Compiled:
        """One object for calls with any sizes and Python numbers, which compiles and caches as it would for a user."""
        raise NotImplementedError("this backend does not compile again by itself for other sizes")

    @contextmanager
    def watch(self) -> Iterator[Evidence]:
        """Surround one run, and fill in the evidence by the time it ends."""
        yield Evidence()

    def place(self, tensor: Tensor) -> Tensor:
        """Move an input to the device, keeping its layout."""
        from opwright._torch import move_with_layout

        if not self.strided:
            return tensor.resolve_conj().resolve_neg().contiguous().to(self.device)
        return tensor if self.device == "cpu" else move_with_layout(tensor, self.device)

    def fetch(self, tensor: Tensor) -> Tensor:
        """Bring a result back to the CPU."""
        return tensor.cpu()

    def synchronize(self) -> None:
        """Wait for the device's work, and raise any error in it. A device that raises every time counts as spoilt."""
        if self.device != "cpu":
            import torch

            # On any device, a copy to the host waits for what was queued before it.
            self.fetch(self.place(torch.ones(1)))

    def refuses(self, error: BaseException) -> bool:
        """Whether an error is a clean refusal (`unsupported`) and not a fault (`error`)."""
        return isinstance(error, NotImplementedError) or bool(_REFUSAL.search(str(error)[:600]))

    def script(self, inputs: str, dynamic: bool) -> str | None:
        """Source that rebinds the function `f` to run here, for repro scripts. `inputs` is source for a tuple.

        With None, the script loads this class and calls its `compile`.
        """
        return None

    def script_model(self, inputs: str, reusable: bool) -> str | None:
        """As `script`, for what `compile_model` does, or `compile_reusable`."""
        return None if reusable else self.script(inputs, False)

    def script_setup(self) -> str:
        """Source that a repro script runs before it makes any tensor."""
        return ""

    def script_evidence(self) -> tuple[str, str] | None:
        """For the repro of a fallback: statements to run first, and an expression that lists what fell back."""
        return None

    def blame(self, is_cured: Callable[[], bool], likely: Sequence[Blame]) -> Blame | None:
        """Find the stage that makes a reduced program wrong, by turning stages off. None if it cannot tell.

        `is_cured` compiles the program anew and says whether it is now right. `likely` has what was to blame for
        programs of the same operators.
        """
        return None

    def describe(self) -> dict[str, str]:
        """Facts for the record of a run. Expectations can depend on `device` and `compute_capability`."""
        return {"device": self.device}

    def reset(self) -> None:
        """Drop caches. Called between batches, to keep a worker's memory bounded."""
