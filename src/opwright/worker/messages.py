"""The requests that the parent sends to a worker, and their replies. `handlers.py` has a handler for each."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from opwright.core.errors import UsageError
from opwright.core.query import Query, Term
from opwright.core.result import Culprit, Inventory, Result
from opwright.core.settings import Chunk, Description, Selection

Reply = TypeVar("Reply")


class Request(Generic[Reply]):
    """A worker answers with any number of replies of this type, and then `Done` or an exception."""


@dataclass(frozen=True)
class Done:
    """Ends the replies to a request, and the loading of the set-up."""

    #: The worker has a context on an accelerator.
    has_device: bool = False
    #: Its device can no longer be used, so it must be replaced.
    is_spoilt: bool = False


class WorkerError(RuntimeError):
    """A handler raised. Its text is the worker's traceback."""


class UnloadableObjects(UsageError):
    """A worker cannot unpickle the objects of a Python caller. Its text is the reason."""


@dataclass(frozen=True)
class Describe(Request[Description]):
    """Validate a selection, and say which operators it holds and what they will run on."""

    selection: Selection


@dataclass(frozen=True)
class ListedOp:
    name: str
    dtypes: list[str]
    reference: bool


@dataclass(frozen=True)
class ListOps(Request[ListedOp]):
    selection: Selection


@dataclass(frozen=True)
class TakeInventory(Request[Inventory]):
    selection: Selection


@dataclass(frozen=True)
class DeclaredDtypes(Request[str]):
    op: str


@dataclass(frozen=True)
class FindTypos(Request[tuple[Term, str]]):
    """Each term of a query that names a parameter or value which its operators do not have, with a message."""

    query: Query


@dataclass(frozen=True)
class DispatchedOverloads(Request[str]):
    """The ATen overloads that an operator's cases reach."""

    op: str


@dataclass(frozen=True)
class CoreOverloads(Request[str]):
    """Every Core ATen overload of the worker's torch."""


@dataclass(frozen=True)
class RecordModel(Request[Path]):
    """Record the calls of an exported model in `file`, which workers can then load as a catalog."""

    model: Path
    backward: bool
    file: Path


@dataclass(frozen=True)
class Plan(Request[Chunk | Result]):
    """The chunks to run, or one skipped result if the check cannot be done here."""

    op: str
    check: str
    selection: Selection
    #: How many times its budget the check may add, because little else is selected.
    spare: float = 0.0


@dataclass(frozen=True)
class RunCases(Request[Result]):
    """One reply for each case, in order."""

    chunk: Chunk
    batch: bool = False
    judge_support: bool = False


@dataclass(frozen=True)
class CompileTogether(Request[None]):
    """Compile the programs of several chunks in shared batches, which the requests to run them will then use."""

    chunks: tuple[Chunk, ...]
    judge_support: bool = False


@dataclass(frozen=True)
class RunOracle(Request[None]):
    """Do all that a check does for one case, with eager CPU in place of the code under test."""

    op: str
    check: str
    case: str


@dataclass(frozen=True)
class BlankResult(Request[Result]):
    """A result with a case's sizes and dtype, for a case that was skipped or whose worker was lost."""

    op: str
    check: str
    case: str


@dataclass(frozen=True)
class ShrinkStep:
    """Sent before a candidate is tried, so that the parent knows it after a crash, and again if it still fails."""

    sample: bytes
    digest: bytes
    still_fails: bool
    #: For a part of a program: what it is.
    culprit: Culprit | None = None


@dataclass(frozen=True)
class Shrink(Request[ShrinkStep]):
    failure: Result
    seconds: float
    #: After a crash: the smallest failing sample so far, and the digests of those that have been tried.
    start: bytes | None
    tried: frozenset[bytes]
    #: For a model: the patterns of the faults that have been found in it. They are left out, to find another.
    known: tuple[Any, ...] = ()
    #: For a generated program: the forms that others were reduced to. They are tried first, and end the search.
    forms: tuple[str, ...] = ()


@dataclass(frozen=True)
class FindBlame(Request[Culprit]):
    """The culprit of a reduced program, with its stage and its family."""

    failure: Result
    sample: bytes
    seconds: float
    #: The culprits of other failures of this kind.
    known: tuple[Culprit, ...] = ()


@dataclass(frozen=True)
class Repro:
    #: None if the failure cannot be written as a script.
    script: str | None = None
    #: The failing call, in lines for people.
    details: tuple[str, ...] = ()
    #: Why there is no script.
    obstacle: str = ""
    #: A safetensors file that the script reads from beside itself.
    tensors: bytes | None = None
    #: For a part of a model: what it is, and its pattern.
    culprit: Culprit | None = None
    pattern: Any = None


@dataclass(frozen=True)
class WriteRepro(Request[Repro]):
    """Run a failure again, and reply if it fails in the same way.

    For a crash or a hang there is a reply before each program runs, so the last one describes the fatal program.
    """

    failure: Result
    #: The shrunk sample, or None for the case as it was drawn.
    sample: bytes | None
    timeout: float


@dataclass(frozen=True)
class RunScript(Request[bool]):
    """Whether a repro script shows its failure. It runs in a process that has loaded no set-up, as a user's would."""

    script: str
    tensors: bytes | None = None
