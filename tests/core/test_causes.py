import msgspec

from opwright.core.cause import BROKEN_DECLARATION, Cause
from opwright.core.result import Result
from opwright.core.row import Row
from opwright.core.verdict import Verdict
from opwright.worker.attempts import Attempt


def test_a_cause_is_rendered_from_its_fields():
    cause = Cause("input_modified", "the input {name} is modified").of(name="{x}")
    assert str(cause.in_output("indices").under("under vmap")) == "the input {x} is modified in indices under vmap"


def test_a_result_that_was_stored_without_a_code_gets_one():
    line = '{"op":"a","case":"","check":"values","backend":"cpu","dtype":"","status":"skipped","cause":"%s"}'
    assert msgspec.json.decode(line % "broken declaration", type=Row).result().code == BROKEN_DECLARATION.code


def test_an_error_is_the_same_fault_whatever_number_a_compiler_gave_its_node():
    whole = Result(op="a", case="", check="", backend="", dtype="", status="error", code="raises", cause="no copy_3")

    def is_same(text):
        return Attempt(Verdict("error", Cause("raises", text))).is_same_fault(whole)

    assert is_same("no copy") and is_same("no copy_12") and not is_same("no view_3")
