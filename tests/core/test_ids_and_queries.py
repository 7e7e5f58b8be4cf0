import pytest
from hypothesis import given
from hypothesis import strategies as st

from opwright import UsageError
from opwright.core.case import Case
from opwright.core.names import dtype_name, op_name
from opwright.core.query import Query
from opwright.inputs.choices import label_of

arguments = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.complex_numbers(),
    lambda inner: st.lists(inner, max_size=3).map(tuple),
)
names = st.from_regex(r"[a-c]{1,3}(\.layout)?", fullmatch=True)
cases = st.dictionaries(names, arguments.map(label_of), max_size=5).map(Case)


@given(cases)
def test_an_id_parses_back_whatever_the_arguments(case):
    assert Case.parse(case.id) == case


@given(cases)
def test_a_case_id_is_a_query_that_selects_the_case(case):
    query = Query.parse(f"op[{case.id}]")
    assert query.matches("op", case)
    assert Query.parse(str(query)) == query


@given(st.text(alphabet="ab.[]=!,|()* ", max_size=12))
def test_any_text_is_a_query_or_a_clear_error(text):
    try:
        assert isinstance(Query.parse(text), Query)
    except UsageError as error:
        assert repr(text) in str(error)


@pytest.mark.parametrize(
    ("query", "selected"),
    [
        ("torch.sum", True),
        ("s*", True),
        ("sum[dim=(0, 2)]", True),
        ("sum[dtype=half|bf16]", True),
        ("sum[x=2x*,dim!=0]", True),
        ("sum[x.layout=contiguous,x.values=normal,keepdim=omitted]", True),
        ("sum[x.layout!=contiguous]", False),
        ("sum[dim=0]", False),
        ("su", False),
    ],
)
def test_queries(query, selected):
    assert Query.parse(query).matches("sum", Case.parse("dtype=float16,x=2x3x4,dim=(0,2)")) == selected


def test_an_aten_name_stands_for_its_overloads():
    assert Query.parse("torch.ops.aten.add").matches_op("aten.add.Tensor")
    assert not Query.parse("linalg").matches_op("linalg.det")


def test_full_spellings():
    assert op_name("torch.nn.functional.normalize") == op_name("F.normalize") == "normalize"
    assert op_name("aten::replication_pad3d.default") == "aten.replication_pad3d"
    assert dtype_name("torch.Float32") == "float32"
