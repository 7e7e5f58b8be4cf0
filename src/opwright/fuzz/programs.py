"""All generated programs as one operator, whose cases are `program=N`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from random import Random

from opwright import catalog
from opwright.core.call import Call
from opwright.core.case import OMITTED, Case
from opwright.core.errors import UsageError
from opwright.core.names import PROGRAM
from opwright.core.opinfo import OpInfo
from opwright.fuzz.generator import generate
from opwright.fuzz.operators import PairWalk, family
from opwright.fuzz.reach import reached
from opwright.graph.patterns import may_contain_any
from opwright.inputs.choices import Axis
from opwright.inputs.draw import Draw
from opwright.subjects.graphs import GraphSubject, SubjectSeries, graph_subject

#: It numbers the programs that stand in for one which holds a known fault.
_VARIANT, _MOST_VARIANTS = "variant", 4
#: These kernels trust their callers for strides and sizes, so eager is no truth for them on what a program feeds them.
_UNCHECKED = "optimizers quantized_products fused_products layer_kernels"


def _numbers(case: Case) -> tuple[int, int]:
    index, variant = case.params.get(PROGRAM, ""), case.params.get(_VARIANT, "0")
    if not all(each.isascii() and each.isdigit() and len(each) < 16 for each in (index, variant)):
        raise UsageError(f"a generated program's case is like {PROGRAM}=12, and not {case.id!r}")
    return int(index), int(variant)


@dataclass(frozen=True, eq=False, kw_only=True)
class ProgramSeries(SubjectSeries):
    seed: int
    walk: PairWalk
    #: The operators of the user's own catalogs.
    own: Sequence[OpInfo]
    has_constants: bool

    def member(self, case: Case) -> GraphSubject:
        return _subject(self, *_numbers(case))

    def case_for(self, index: int, avoided: Sequence[str]) -> Case:
        """The first variant of a program that has none of these culprits' operators."""
        for variant in range(_MOST_VARIANTS if avoided else 0):
            graph = _subject(self, index, variant).graph
            if not may_contain_any(graph, avoided):
                return Case({PROGRAM: str(index), **({_VARIANT: str(variant)} if variant else {})})
        return Case({PROGRAM: str(index)})


# A batch knows a program's constants by their identity, so each check must be given the same objects.
@lru_cache(maxsize=256)
def _subject(programs: ProgramSeries, index: int, variant: int) -> GraphSubject:
    graph = generate(Random(f"{programs.seed} {index} {variant}"), programs.walk.stretch(index), programs.own)
    subject = graph_subject(PROGRAM, graph, programs.seed, has_constants=programs.has_constants, is_generated=True)

    def inputs(draw: Draw) -> Call:
        draw._ask(Axis(PROGRAM, {str(index): index}))
        draw._ask(Axis(_VARIANT, {str(variant or OMITTED): variant}))
        assert subject.inputs is not None
        return subject.inputs(draw)

    return replace(subject, inputs=inputs, reached=reached(graph))


def program_series(catalogs: Sequence[str], seed: int, *, has_constants: bool) -> ProgramSeries:
    own = list(catalog.load(catalogs).values()) if catalogs else []
    left_out = {op.name for op in (*catalog.installed(), *family(_UNCHECKED))}
    walk = PairWalk([op for op in catalog.load().values() if op.name not in left_out], seed)
    return ProgramSeries(tuple, _no_inputs, name=PROGRAM, seed=seed, walk=walk, own=own, has_constants=has_constants)


def _no_inputs(draw: Draw) -> Call:
    return Call((), {})
