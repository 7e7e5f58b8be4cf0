"""Comparing an answer with a reference: record it, match it, compare the form, and judge.

`verify`, its timed calls, generated programs and `assert_close` all come through here.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from opwright._torch import IS_ALIAS_SOURCE, shares_memory
from opwright.core.cause import INSENSITIVE, Cause
from opwright.core.errors import some_of
from opwright.core.verdict import PASS, Mismatch, Verdict, differs, not_applicable
from opwright.graph.nodes import Graph
from opwright.graph.recording import record
from opwright.judge.answer import Proof, RecordCandidate, Recording, Tensors, judge_answer
from opwright.judge.arrays import identical, same, to_array
from opwright.judge.base import same_form
from opwright.judge.chain import Effort
from opwright.judge.mismatch import wrong_elements
from opwright.judge.undefined import is_finite, spreads_further, undefined_elements

NO_FINITE_ANSWER = not_applicable("the reference has no finite answer for this input")
UNCOMPARED = "cannot be compared"
_NOT_PLAIN = Cause("not_plain_tensor", "it returns a tensor subclass, which could put off its work until it is read")
_WRITES_INPUT = Cause("input_modified", "it writes to the input {name}, and the reference does not")
_NEW_ALIAS = Cause("new_alias", "{output} shares memory with the input {name}, and in eager it does not")
_LOST_ALIAS = Cause("lost_alias", "{output} is a copy, and in eager it shares memory with the input {name}")


@dataclass(frozen=True)
class Reference:
    #: It returns its outputs, and then the inputs and the buffers below as the call left them.
    function: Callable[..., Tensors]
    #: Makes its arguments afresh.
    arguments: Callable[[], Tensors]
    #: Calls it on other arguments, with its parameters in float64 if those are.
    on_others: Callable[[Tensors], Tensors]
    #: Names the outputs, given how many there are.
    labels: Callable[[int], Sequence[str]]
    #: By name, the position among the arguments of each input that is returned.
    inputs: Mapping[str, int] = field(default_factory=dict)
    buffers: Sequence[str] = ()
    proof: Proof = "any"
    #: Nobody vouches for the arguments, so elements for which it has no answer are not judged.
    is_varied: bool = False
    #: A case is judged only if all of its answer is finite.
    must_be_finite: bool = False
    #: Surrounds its code.
    running: Callable[[], AbstractContextManager[object]] = nullcontext


@dataclass(frozen=True)
class Recorded:
    """One call of a reference. Its outputs, inputs and buffers are named by their positions in what it returned."""

    reference: Reference
    graph: Graph
    eager: Tensors
    outputs: Mapping[int, str]
    inputs: Mapping[int, str]
    buffers: Mapping[int, str]
    #: Those inputs as they were before the call.
    given: Mapping[int, torch.Tensor]
    undefined: Mapping[int, np.ndarray]
    shares_draws: bool

    @property
    def labels(self) -> list[str]:
        updated = (f"the updated {name}" for name in (*self.inputs.values(), *self.buffers.values()))
        return [*self.outputs.values(), *updated]


@dataclass(frozen=True)
class Answer:
    """What the code under test returned, in the reference's order."""

    values: Tensors
    #: The same as the backend left them, if their types, or the memory that they share, are to be judged.
    raw: Tensors = ()
    shows_aliases: bool = False
    #: Compares the containers and objects that held them.
    same_structure: Callable[[], Verdict] = lambda: PASS
    record: RecordCandidate = lambda: None


def record_reference(reference: Reference, draws: Tensors | None = None) -> Recorded:
    """It raises what the reference does. Its random operators take these `draws`."""
    with reference.running():
        graph, returned = record(reference.function, reference.arguments(), draws=draws or ())
    eager = [each.detach() for each in returned]
    count = len(eager) - len(reference.inputs) - len(reference.buffers)
    outputs, inputs = dict(enumerate(reference.labels(count))), dict(enumerate(reference.inputs, count))
    buffers = dict(enumerate(reference.buffers, count + len(inputs)))
    arguments = reference.arguments()
    given = {k: arguments[reference.inputs[name]] for k, name in inputs.items()}
    undefined = undefined_elements(graph, eager) if reference.is_varied and is_finite(arguments) else {}
    return Recorded(reference, graph, eager, outputs, inputs, buffers, given, undefined, draws is not None)


def compare(recorded: Recorded, answer: Answer, effort: Effort) -> Verdict:
    if recorded.reference.must_be_finite and not is_finite(recorded.eager):
        return NO_FINITE_ANSWER
    recorded = _matched(recorded, answer)
    if (structure := answer.same_structure()).failed:
        return structure
    if (form := _same_form(recorded, answer)).failed:
        return form
    # An input that neither side has changed needs no judging.
    written = [k for k, before in recorded.given.items() if not identical(recorded.eager[k], before)]
    results = [*recorded.outputs, *written] or list(recorded.buffers)
    if recorded.undefined and spreads_further(recorded.undefined, recorded.eager, answer.values, results):
        return NO_FINITE_ANSWER
    if (verdict := _judged(recorded, answer, written, results, effort)).failed:
        return verdict
    if (inputs := _keeps_inputs(recorded, answer, written)).failed:
        return inputs
    if answer.shows_aliases and (aliases := _same_aliases(recorded, answer)).failed:
        return aliases
    return verdict if results else Verdict("inconclusive", INSENSITIVE)


def with_uncompared(verdict: Verdict, outline: Mapping[str, str]) -> Verdict:
    """`outline` says what stands at each path of the reference's result."""
    if opaque := [f"result{path}" for path, kind in outline.items() if kind == "opaque"]:
        return replace(verdict, limits=(f"{some_of(opaque)} {UNCOMPARED}", *verdict.limits))
    return verdict


def _matched(recorded: Recorded, answer: Answer) -> Recorded:
    """As it is, unless the answer differs from it in shape or dtype just as a plain run does.

    Some composite operators take another path while they are recorded, as `linear` does with a wider bias.
    """

    def forms(tensors: Tensors) -> list[object]:
        return [(each.shape, each.dtype) for each in tensors]

    reference = recorded.reference
    if forms(answer.values) == forms(recorded.eager) or recorded.graph.lacks_kernel:
        return recorded
    with reference.running():
        plain = reference.function(*reference.arguments())
    if forms(plain) != forms(answer.values):
        return recorded
    recorded.graph.gap = "it gives another shape or dtype while it is recorded"
    return replace(recorded, eager=[each.detach() for each in plain])


def _same_form(recorded: Recorded, answer: Answer) -> Verdict:
    verdict = same_form(answer.values, recorded.eager, recorded.labels)
    if extra := len(answer.values) - len(recorded.eager):
        return replace(verdict, detail=f"expected {len(recorded.outputs)}, got {len(recorded.outputs) + extra}")
    for k, (raw, own) in enumerate(zip(answer.raw, recorded.eager, strict=False)):
        if type(raw) not in (torch.Tensor, torch.nn.Parameter, type(own)):
            mismatch = Mismatch(f"type(out[{k}]).__name__", type(raw).__name__, "Tensor")
            return Verdict("fail", _NOT_PLAIN, type(raw).__name__, mismatch)
    return verdict


def _judged(recorded: Recorded, answer: Answer, written: list[int], results: list[int], effort: Effort) -> Verdict:
    reference = recorded.reference
    recording = Recording(
        recorded.graph,
        recorded.eager,
        recorded.labels,
        [*recorded.outputs, *written, *recorded.buffers],
        results,
        reference.on_others,
        reference.proof,
        recorded.undefined,
        recorded.shares_draws,
    )
    with reference.running():
        return judge_answer(recording, answer.values, effort, answer.record)


def _keeps_inputs(recorded: Recorded, answer: Answer, written: list[int]) -> Verdict:
    for k, name in recorded.inputs.items():
        if k not in written and not identical(answer.values[k], recorded.given[k]):
            actual, expected = to_array(answer.values[k]), to_array(recorded.given[k])
            cause = _WRITES_INPUT.of(name=name)
            return wrong_elements(f"out[{k}]", actual, expected, ~same(actual, expected), cause=cause)
    return PASS


def _same_aliases(recorded: Recorded, answer: Answer) -> Verdict:
    """A caller who writes to a result changes the inputs that share its memory."""
    raw, eager = answer.raw, recorded.eager
    for (k, label), (j, name) in itertools.product(recorded.outputs.items(), recorded.inputs.items()):
        if (shares := shares_memory(raw[k], raw[j])) != shares_memory(eager[k], eager[j]):
            cause = (_NEW_ALIAS if shares else _LOST_ALIAS).of(output=label or "the result", name=name)
            return differs(cause, f"{IS_ALIAS_SOURCE}(out[{k}], out[{j}])", shares, not shares)
    return PASS
