"""What a run stores: one `Result` a line in results.jsonl, and a `RunInfo` in run.json."""

from typing import Any, Literal, get_args

import msgspec

from opwright.core.cause import BAD_ACCESSES, KILLED, LONGEST_CAUSE, Cause, kind_of_fault
from opwright.core.errors import shortened

FORMAT_VERSION = 1

Status = Literal[
    "pass", "fail", "fallback", "unsupported", "error", "crash", "timeout", "flaky", "inconclusive", "skipped"
]
STATUSES: tuple[Status, ...] = get_args(Status)
#: Statuses that turn a run red unless they are expected.
FAILURES: frozenset[Status] = frozenset({"fail", "fallback", "error", "crash", "timeout", "flaky"})
#: Statuses that `--strict` adds to those.
DOUBTS: frozenset[Status] = frozenset({"unsupported", "inconclusive"})

Stage = Literal["capture", "lowering", "compile", "run", "compare"]
Support = Literal["native", "supported", "fallback", "partial", "wrong", "unsupported"]

#: Statuses of a case whose worker was lost.
FATAL: frozenset[Status] = frozenset({"crash", "timeout"})
#: Statuses that say that the answer was not right.
WRONG: frozenset[Status] = FAILURES - {"fallback"}
#: An error of this many times the bound convinces a reader, so it is preferred to a smaller input with a smaller error.
PLAINLY_WRONG = 10.0
#: An error with so many characters is taken to have one cause. A bare AssertionError could have any.
_TELLING_ERROR = 40
#: They join the two halves of each item of `Result.reached`.
FEEDS, WITH = ">", "@"


class ErrorMap(msgspec.Struct, frozen=True):
    """A result folded to a matrix, with its last dimension across, and cut into cells."""

    shape: tuple[int, ...]
    #: A digit for each cell: the ninths of its elements that are wrong, rounded up.
    rows: tuple[str, ...]
    #: The row and column of the cell with the worst element.
    worst: tuple[int, int]


class Timing(msgspec.Struct, frozen=True):
    """The seconds that a call takes, each as the lower quartile, the median and the upper quartile."""

    candidate: tuple[float, float, float]
    reference: tuple[float, float, float]
    calls: int


class LayerError(msgspec.Struct, frozen=True):
    """A layer's own relative error, when it is fed the reference's values."""

    module: str
    error: float
    bound: float


class Culprit(msgspec.Struct, frozen=True):
    """The part of a program that a failure was narrowed to."""

    #: Its ATen operators in order, the paths of the modules that call them, and the user's lines as FILE:LINE: CODE.
    ops: tuple[str, ...]
    modules: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()
    #: Its operators in a form that many programs with one fault share, such as "view, mul, argmax".
    form: str = ""
    #: For each operator: the type of its result, such as "float32[2, 3]", and the operators that feed it, by position.
    results: tuple[str, ...] = ()
    feeds: tuple[tuple[int, ...], ...] = ()
    #: For a difference between two models: each layer that could be compared, in order.
    layers: tuple[LayerError, ...] = ()
    #: For a generated program: the operators that are left when all that can be are swapped for plainer ones.
    family: str = ""
    #: The stage of the compiler that is to blame, and the one pass or pattern without which it is right.
    stage: str = ""
    rewrite: str = ""

    @property
    def operators(self) -> tuple[str, ...]:
        """Its form, and which views that has. Two faults may differ only in those."""
        return self.form, *sorted(set(self.short_names))

    @property
    def blamed(self) -> str:
        return f"{self.rewrite}, one of {self.stage}" if self.rewrite else self.stage

    @property
    def origin(self) -> str:
        """Words to follow a cause."""
        return f", first in {', '.join(self.modules)}" if self.layers else f", from {self.names}"

    @property
    def names(self) -> str:
        """Such as "linear, gelu"."""
        return ", ".join(self.short_names)

    @property
    def short_names(self) -> list[str]:
        return [op.split(".")[1] if op.startswith("aten.") else op for op in self.ops]


class InputSizes(msgspec.Struct, frozen=True):
    #: Elements in the largest input, and its longest dimension.
    size: int = 0
    extent: int = 0
    #: An input or the answer has no elements, so a pass shows only that shapes are handled.
    empty: bool = False


class Judging(msgspec.Struct, frozen=True):
    """How an answer was judged."""

    #: The share of its bound that the answer used, where that was measured.
    nearness: float | None = None
    #: There was no float64 kernel, so the truth was computed in the case's own dtype.
    narrow_truth: bool = False
    notes: tuple[str, ...] = ()
    #: For a pair: what this case leaves open, and what kind of fault a wrong answer is.
    limits: tuple[str, ...] = ()
    diagnosis: str = ""
    #: How many bits an answer loses that is past the reference's bound, but is the same function.
    lost_bits: int = 0
    #: The outputs of a pass for which the answer to other inputs would have passed too.
    vacuous: tuple[str, ...] = ()


class Work(msgspec.Struct, frozen=True):
    """What the case ran."""

    #: The user's kernels that were launched, and the operators with which PyTorch computed beside them.
    kernels: tuple[str, ...] = ()
    left_to_torch: tuple[str, ...] = ()
    timing: Timing | None = None
    #: For a call recorded from a model, or a culprit: the modules that make it.
    modules: tuple[str, ...] = ()
    #: For a generated program: the operators that feed each other, as "mul>sum", and their features, as "sum@int8".
    reached: tuple[str, ...] = ()


class Probes(msgspec.Struct, frozen=True):
    """What the probes of one dtype showed. Only the `dtypes` check sets it."""

    support: Support | None = None
    #: The OpInfo declares the dtype.
    declared: bool = True
    #: The dtype does not run, and was never claimed to. That is no surprise, even under --strict.
    is_unclaimed: bool = False


class Expectation(msgspec.Struct, frozen=True):
    reason: str
    issue: str = ""


class Explanation(msgspec.Struct, frozen=True):
    """What a failure shows a reader."""

    #: The call and the answers, as lines for people.
    details: tuple[str, ...] = ()
    #: Likewise for the smallest input that fails in this way. One result of each group has them.
    smallest: tuple[str, ...] = ()
    error_map: ErrorMap | None = None
    culprit: Culprit | None = None
    #: The script's path, or why there is none.
    repro: str | None = None
    no_repro: str = ""


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """One check of one case on one backend. It is stored flat, as a `Row`."""

    op: str
    case: str
    check: str
    backend: str
    dtype: str
    #: For a pair: the axis that the case varies, which is empty for an example, and whether a failure on it is red.
    axis: str = ""
    binding: bool = True

    status: Status
    message: str = ""
    #: What went wrong, without this case's particulars. Failures are grouped by it.
    cause: str = ""
    #: The code of the `Cause` that `cause` was rendered from.
    code: str = ""
    stage: Stage | None = None
    native: bool | None = None

    inputs: InputSizes = InputSizes()
    judging: Judging = Judging()
    work: Work = Work()
    probes: Probes = Probes()
    explanation: Explanation = Explanation()
    #: From the entry that covers this result, if one does.
    expectation: Expectation | None = None

    def concluding(self, status: Status, cause: Cause, detail: str = "", **fields: Any) -> "Result":
        """The same case with another outcome."""
        fields = {"message": f"{cause}: {detail}" if detail else str(cause), **fields}
        return msgspec.structs.replace(self, status=status, cause=str(cause), code=cause.code, **fields)

    def explained(self, **fields: Any) -> "Result":
        """With these fields of its explanation changed."""
        return msgspec.structs.replace(self, explanation=msgspec.structs.replace(self.explanation, **fields))

    def blaming(self, culprit: Culprit) -> "Result":
        work = msgspec.structs.replace(self.work, modules=culprit.modules)
        return msgspec.structs.replace(self.explained(culprit=culprit), work=work)

    def binding_if_bad_access(self) -> "Result":
        """A bad access to memory is a failure on any axis."""
        is_segfault = self.code == KILLED.code and self.cause.endswith(("SIGSEGV", "SIGBUS"))
        if self.binding or not (is_segfault or self.code in BAD_ACCESSES):
            return self
        return msgspec.structs.replace(self, binding=True)

    @property
    def is_excused(self) -> bool:
        """It cannot turn a run red, whatever its status."""
        return self.expectation is not None or not self.binding or self.probes.is_unclaimed

    @property
    def excuse(self) -> str:
        if self.expectation:
            return self.expectation.reason
        return "" if self.binding else not_binding(self.axis)

    @property
    def issue(self) -> str:
        return self.expectation.issue if self.expectation else ""

    @property
    def is_known(self) -> bool:
        """It would count against the run, but for an expectation."""
        return self.expectation is not None and self.binding and self.status != "skipped"

    @property
    def detail(self) -> str:
        """What the message adds to the cause, for printing."""
        is_cut = len(self.cause) == LONGEST_CAUSE
        return self.message if is_cut else self.message.removeprefix(self.cause).lstrip(":. ")

    @property
    def headline(self) -> str:
        """The cause, which ends between words if it was cut."""
        return shortened(f"{self.cause}....", LONGEST_CAUSE) if len(self.cause) == LONGEST_CAUSE else self.cause

    @property
    def smallness(self) -> tuple[bool, bool, bool, bool, int, int, str]:
        """A sort key: the least result of a group is its best example."""
        is_marginal = (self.judging.nearness or PLAINLY_WRONG) < PLAINLY_WRONG
        inputs, culprit = self.inputs, self.explanation.culprit
        is_indirect = culprit is not None and culprit.family not in ("", culprit.form)
        is_unshown = not self.explanation.smallest
        return (is_unshown, is_indirect, is_marginal, inputs.empty, inputs.size, len(self.case), self.case)

    @property
    def group(self) -> tuple[str, ...]:
        """Results with the same group are taken to have one cause."""
        if culprit := self.explanation.culprit:
            return (self.op, "", self.status, self._fault(culprit), self.excuse)
        return (self.op, self.check, self.status, self.cause, self.excuse)

    def _fault(self, culprit: Culprit) -> str:
        if not culprit.family:
            return f"{self.code}: {culprit.form or culprit.names}"
        if culprit.rewrite:
            return f"{kind_of_fault(self.code)}: {culprit.blamed}"
        if self.status == "error" and len(self.cause) >= _TELLING_ERROR:
            return f"{self.cause} {culprit.stage}"
        return f"{kind_of_fault(self.code)}: {culprit.family} {culprit.stage}"


def not_binding(axis: str) -> str:
    return f"the axis `{axis}` does not bind"


class RunInfo(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    command: list[str]
    seed: int
    depth: str
    backend: str
    versions: dict[str, str]
    machine: dict[str, str]
    started: str
    finished: bool = False
    seconds: float = 0.0
    #: The flags that, with an op, a check and a case, run one result again.
    rerun_flags: list[str] = []
    strict: bool = False
    allow_fallback: bool = False
    #: Expectations whose cases now pass, and those that still have no real reason.
    stale: list[str] = []
    untriaged: list[str] = []
    #: Remarks that decide nothing, such as a condition in the expectations that looks misspelt.
    warnings: list[str] = []
    #: How many results had been stored when the run ended. It is None while it runs, and after a kill.
    results: int | None = None
    #: What --update-expectations changed.
    updates: list[str] = []
    #: All else that decides which results there are, by flag. It has a fingerprint of the user's files.
    selection: dict[str, str] = {}
    #: For `verify`: each pair's reference and candidate, and how long it took, by the name in its results' `op`.
    pairs: dict[str, tuple[str, str | None]] = {}
    pair_seconds: dict[str, float] = {}
    #: The run is one of `fuzz`.
    fuzzes: bool = False
    #: I and N.
    shard: tuple[int, int] | None = None

    @property
    def where(self) -> str:
        """The backend, and whether its GPU was simulated."""
        return (
            f"{self.backend} (simulated {self.machine['simulated']})" if "simulated" in self.machine else self.backend
        )

    @property
    def identity(self) -> dict[str, str]:
        """What the shards of one run, and a run and its continuation, have in common."""
        return {"--backend": self.backend, "--depth": self.depth, "--seed": str(self.seed), **self.selection}


class Inventory(msgspec.Struct, frozen=True, kw_only=True):
    """What there was to run, so that a report can say what was not."""

    #: The selected operators, with their declared dtypes.
    selected: dict[str, list[str]] = {}
    unselected: list[str] = []
    #: The Core ATen overloads of that torch, spelt as operators are.
    core_aten: list[str] = []
