"""`errors`: an invalid call raises as it does in eager, and neither returns garbage nor crashes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from opwright.checks._check import Check
from opwright.checks._trial import Trial
from opwright.core.call import Call
from opwright.core.cause import Cause
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import PASS, EarlyVerdict, Verdict, not_applicable
from opwright.inputs.choices import Scope, label_of
from opwright.inputs.recipe import Recipe
from opwright.inputs.sample import Sample, make_sample
from opwright.inputs.spec import TensorSpec

_DOES_NOT_RAISE = Cause("does_not_raise", "an invalid call does not raise ({way})")


def _dim_argument(recipe: Recipe) -> int | str | None:
    """The position or keyword of a drawn dimension in the call, if it is unmistakable."""
    for name, choice in recipe.choices.items():
        if choice.axis.role == "dim" and type(choice.value) is int:
            if recipe.call.kwargs.get(name) == choice.value:
                return name
            positions = [i for i, arg in enumerate(recipe.call.args) if type(arg) is int and arg == choice.value]
            if len(positions) == 1 and sum(other.value == choice.value for other in recipe.choices.values()) == 1:
                return positions[0]
    return None


def _replace_argument(call: Call, where: int | str, value: Any) -> Call:
    if isinstance(where, str):
        return Call(call.args, {**call.kwargs, where: value})
    return Call((*call.args[:where], value, *call.args[where + 1 :]), call.kwargs)


def _with_call(sample: Sample, call: Call) -> Sample:
    return make_sample(sample.recipe.with_call(call), sample.seed)


def _bad_dim(sample: Sample) -> Sample:
    where = _dim_argument(sample.recipe)
    assert where is not None
    rank = max(spec.ndim for spec in sample.recipe.tensors)
    return _with_call(sample, _replace_argument(sample.recipe.call, where, rank + 2))


def _bad_index(sample: Sample) -> Sample:
    spec = next(spec for spec in sample.recipe.tensors if spec.bound is not None)
    index = sample.values[spec.name].clone()
    index.view(-1)[-1] = spec.bound  # type: ignore[assignment]
    return replace(sample, values={**sample.values, spec.name: index})


def _bad_shape(sample: Sample) -> Sample:
    last = sample.recipe.tensors[-1]
    grown = TensorSpec(
        last.name, tuple(extent + 2 for extent in last.shape), last.dtype, is_index_or_mask=last.is_index_or_mask
    )
    call = sample.recipe.call.map(lambda leaf: grown if leaf is last else leaf)
    filled = sample.values[last.name].flatten()[0].expand(grown.shape)
    return make_sample(sample.recipe.with_call(call), sample.seed, {**sample.values, last.name: filled})


def _bad_option(sample: Sample) -> Sample:
    return _with_call(sample, sample.recipe.call.map(lambda leaf: "bogus" if isinstance(leaf, str) else leaf))


#: Ways to spoil a valid call, and whether the result is surely invalid. If it is not, eager decides.
_SPOILERS: dict[str, tuple[Callable[[Sample], Sample], bool]] = {
    "dim_out_of_range": (_bad_dim, True),
    "index_out_of_range": (_bad_index, True),
    "mismatched_shape": (_bad_shape, False),
    "unknown_option": (_bad_option, False),
}


def ways(recipe: Recipe) -> list[str]:
    # An extent of 1 fits any other, so a right kernel may well accept the spoiled shape.
    broadcasts = any(1 in spec.shape or not spec.shape for spec in recipe.tensors)
    applies = {
        "dim_out_of_range": bool(recipe.tensors) and _dim_argument(recipe) is not None,
        "index_out_of_range": any(spec.bound is not None for spec in recipe.tensors),
        "mismatched_shape": len(recipe.tensors) > 1 and recipe.tensors[-1].ndim > 0 and not broadcasts,
        "unknown_option": any(isinstance(leaf, str) for leaf in recipe.call.leaves()),
    }
    spoilers = [way for way, fits in applies.items() if fits and not recipe.empty]
    return [*map(label_of, recipe.op.invalid), *spoilers]


def _eager_raises(trial: Trial, baseline: Callable[..., Any]) -> bool:
    try:
        with trial.executor.running_oracle(trial.op):
            trial.recipe.bind(trial.sample.fresh()).apply(baseline)
    except Exception:
        return True
    return False


def run(valid: Trial) -> Verdict:
    way = valid.recipe.via
    declared = {label_of(name): call for name, call in valid.op.invalid.items()}
    if way in declared:
        sample, surely_invalid = _with_call(valid.sample, declared[way]), True
    else:
        spoil, surely_invalid = _SPOILERS[way]
        sample = spoil(valid.sample)
    trial = Trial(sample, valid.executor)
    if not valid.baseline.is_under_test and not _eager_raises(trial, valid.baseline.function):
        return not_applicable("eager CPU accepts this call, so it is not invalid")
    # A compiler or a lazy device would drop a call whose outputs are not returned.
    may_drop = valid.backend.compiles or not valid.backend.strided
    program = trial.programs.plain_call(valid.baseline.result) if may_drop else trial.programs.discarded_call()
    if not valid.backend.compiles:
        valid.run_plain()  # Refusing an invalid call says nothing for code that refuses the valid one too.
    try:
        trial.run(program, sample.fresh())
    except EarlyVerdict as stopped:
        # A bad access, or a kernel that cannot be simulated, stops a run too. Neither is an error that it raised.
        return stopped.verdict if stopped.verdict.error is None else PASS
    if valid.baseline.is_under_test and not surely_invalid:
        return not_applicable("eager CPU accepts this call, so it is not invalid")
    return Verdict("fail", _DOES_NOT_RAISE.of(way=way.replace("_", " ")), should_have_raised=True)


SPEC = CheckSpec("errors", order=60, invalid_calls=True)
CHECK = Check(
    SPEC,
    run,
    budget=(8, 24, 200),
    scope=Scope(values=("normal",), layouts=("contiguous",), max_size=130),
    ways=ways,
    crosses=(("via", "dtype"),),
    programs=(2, 6, 24),
)
