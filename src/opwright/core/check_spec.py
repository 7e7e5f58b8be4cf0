"""What the parent process and the reports must know of a check, as data that needs no torch."""

from dataclasses import dataclass

from opwright.core.case import Case


@dataclass(frozen=True)
class CheckSpec:
    name: str
    #: Its place among the checks, wherever they are listed.
    order: int = 1000
    #: The rough relative cost of one case, for estimating the time left.
    cost: int = 2
    #: It runs the code under test under autograd, a dispatch mode or torch.func.
    uses_transforms: bool = False
    #: It traces the call, so its first case imports Dynamo, which takes seconds.
    traces: bool = False
    #: It compiles a graph for each case on any backend, and may be refused for a graph that is specialised.
    compiles: bool = False
    #: It probes every dtype, declared or not, and the probes of each dtype are summed up into one result.
    per_dtype: bool = False
    #: Its calls are invalid on purpose, so they are never batched and prove nothing about where an operator runs.
    invalid_calls: bool = False
    #: It compares no values, only such things as shapes and which tensors share memory.
    form_only: bool = False
    #: It has enough cases for pytest to collect one item for each dtype.
    item_per_dtype: bool = False
    #: It judges the plain call's answer, which makes it the default for a single case or a model's calls.
    plain_call: bool = False

    #: It compares a user's candidate with its reference, under `verify`, and does not apply to operators.
    for_subjects: bool = False
    #: It applies only where there is no candidate, to a backend that can do it. Otherwise no result is stored.
    for_models: bool = False
    #: It applies only where there is a candidate, and runs only while that has not failed.
    for_candidates: bool = False
    #: It costs so much that only one generated program in this many gets it.
    one_in: int = 1
    #: It runs only if gradients are asked for, or an example requires one.
    backward: bool = False
    #: It runs only if timing is asked for, and then only on a candidate that has passed the other checks.
    times: bool = False

    @property
    def judges_answers(self) -> bool:
        return not (self.per_dtype or self.invalid_calls or self.form_only)

    def result_name(self, case_id: str) -> str:
        """What tells this case's result from the check's others: the case's id, or its dtype."""
        return Case.parse(case_id)["dtype"] if self.per_dtype and case_id else case_id
