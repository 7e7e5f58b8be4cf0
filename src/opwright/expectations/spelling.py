"""Finding the words in an expectations file that name nothing."""

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from importlib.metadata import distributions, entry_points

from opwright.core.errors import UsageError, unknown
from opwright.core.names import BACKENDS, PROGRAM
from opwright.core.query import Query, Term, is_glob
from opwright.core.settings import Description
from opwright.core.setup import Setup
from opwright.expectations.entry import Conditions, Entry, fact_matches, installed_version
from opwright.expectations.reading import KNOWN_FACTS, ExpectationFile

#: Gives each term that its operators cannot match, with a message.
TypoFinder = Callable[[Query], Iterable[tuple[Term, str]]]

_NEAR_OPERATOR = 0.8
_NEAR_CONDITION = 0.65
# A file may be shared between machines, so a condition may rightly name what this machine lacks.
_DEVICES = ("cpu", "cuda", "mps", "xpu", "xla", "jax", "hpu", "npu", "mtia", "mlu", "musa", "lazy", "privateuseone")
_PROVIDERS = tuple(
    f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt", "OpenVINO", "CoreML", "ROCM", "Dml")
)
_MACHINES = ("x86_64", "amd64", "aarch64", "arm64", "ppc64le", "s390x", "riscv64")
_PACKAGES = (
    "python", "torch", "numpy", "scipy", "jax", "jaxlib", "triton", "onnx", "onnxscript", "onnxruntime", "executorch",
    "torchao", "torchax", "torch_xla", "torch_npu", "torchvision", "transformers",
)  # fmt: skip


def check_spelling(entries: Iterable[Entry], setup: Setup, found: Description, find_typos: TypoFinder) -> None:
    """Refuse an operator or a parameter that does not exist."""
    op_origins: dict[str, str] = {}
    term_origins: defaultdict[str, dict[Term, str]] = defaultdict(dict)
    for entry in entries:
        for query, origin in zip(entry.queries, entry.query_origins, strict=True):
            op_origins.setdefault(query.op, origin)
            for term in query.terms:
                term_origins[query.op].setdefault(term, origin)
    named = {name: set(filter(Query(name).matches_op, found.all_ops)) for name in op_origins}
    mentioned = set().union(*named.values())
    for name, origin in op_origins.items():
        # Parameters are checked only for the selected operators, because drawing cases takes time.
        if term_origins[name] and not setup.source.is_generated and not named[name].isdisjoint(found.ops):
            for term, typo in find_typos(Query(name, tuple(term_origins[name]))):
                raise UsageError(f"{term_origins[name][term]}: {typo}")
        if named[name] or setup.objects is not None or not setup.source.is_catalog or name == PROGRAM:
            continue
        # One file may serve several catalogs of a user's own, so there only a near miss is taken for a typo.
        near = difflib.get_close_matches(name, found.all_ops, cutoff=_NEAR_OPERATOR)
        if setup.source.is_built_in or set(near) - mentioned:
            raise UsageError(f"{origin}: {unknown('operator', name, found.all_ops)}")


def doubtful_conditions(file: ExpectationFile, found: Description) -> Iterator[str]:
    """A warning for each word under `when` or `recorded_on` that looks misspelt, at its first mention.

    They are not refused, because a word may be right on another machine, and because stored files must still open.
    """
    seen = set()
    for conditions in (file.recorded_on, *(entry.when for entry in file.entries)):
        for key, word in _words(conditions):
            if (key, word) not in seen:
                seen.add((key, word))
                if doubt := _doubt(key, word, found):
                    yield f"{conditions.origins[word if key == 'versions' else key]}: {doubt}"


def _words(conditions: Conditions) -> Iterator[tuple[str, str]]:
    yield from (("versions", package) for package in conditions.versions)
    yield from ((fact, pattern) for fact, patterns in conditions.facts.items() for pattern in patterns)


def _doubt(key: str, word: str, found: Description) -> str | None:
    if key == "versions":
        if word in found.versions or word.lower().replace("-", "_") in _PACKAGES or installed_version(word):
            return None
        near = _nearest(word, [*found.versions, *_PACKAGES]) or _nearest(word, _installed(), cutoff=0.85)
        return near and f"no package {word!r} is installed, so this condition never holds. Did you mean {near!r}?"
    here = found.backend if key == "backend" else found.machine.get(key, "")
    if fact_matches(here, word) or word[0] in "<>=!~":
        return None
    never = f"{word!r} is no known {key}, so this condition never holds"
    if key == "compute_capability":
        return None if is_glob(word) or re.fullmatch(r"\d+\.\d+", word) else f"{never}. Write it like '8.6'"
    known = [*filter(None, [here]), *_known(key)]
    # What follows a backend's name, such as a provider or a compiler, is open-ended.
    stem = word.partition(":")[0]
    if any(fact_matches(each, stem) for each in known):
        near = _nearest(word, [here], cutoff=0.9) if ":" in word and not word[-1].isdigit() else None
    else:
        near = _nearest(word.strip("*?"), known) or _nearest(stem.strip("*?"), known)
    if near is None and key == "machine" and not any(fact_matches(each, word) for each in known):
        return f"{never}. Choose from: {', '.join(_MACHINES)}"
    return near and f"{never}. Did you mean {near!r}?"


def _known(fact: str) -> Sequence[str]:
    if fact == "backend":
        return [*BACKENDS, *_DEVICES, *entry_points(group="opwright.backends").names]
    return {"device": (*_DEVICES, *_PROVIDERS), "machine": _MACHINES}.get(fact) or KNOWN_FACTS[fact]


def _nearest(word: str, known: Iterable[str], cutoff: float = _NEAR_CONDITION) -> str | None:
    by_lower = {each.lower(): each for each in known}
    near = difflib.get_close_matches(word.lower()[:200], by_lower, n=1, cutoff=cutoff)
    return by_lower[near[0]] if near else None


@cache
def _installed() -> list[str]:
    return list(filter(None, (each.name for each in distributions())))
