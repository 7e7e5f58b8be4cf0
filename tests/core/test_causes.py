import msgspec

from opwright.core.cause import BROKEN_DECLARATION, Cause
from opwright.core.result import Result


def test_a_cause_is_rendered_from_its_fields():
    cause = Cause("input_modified", "the input {name} is modified").of(name="{x}")
    assert str(cause.in_output("indices").under("under vmap")) == "the input {x} is modified in indices under vmap"


def test_a_result_that_was_stored_without_a_code_gets_one():
    line = '{"op":"a","case":"","check":"values","backend":"cpu","dtype":"","status":"skipped","cause":"%s"}'
    assert msgspec.json.decode(line % "broken declaration", type=Result).code == BROKEN_DECLARATION.code
