import codecs
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opwright import UsageError
from opwright.core.limits import LARGEST_EXPECTATIONS_FILE
from opwright.expectations.reading import parse, read_file
from opwright.expectations.writing import update_file

FILE = """\
# Our known failures
version = 1

[[expect]]  # the first
op = "softmax[dim=-1]"
check = "values"
dtype = ["half", "bfloat16"]
status = "fail"
message = 'NaN \\w+'
reason = "Résumé: the sum overflows"
issue = "https://example.com/1"
when = { versions = { torch = ">=2.9" }, platform = "Linux", compute_capability = "<9.0" }

# About the second
[[expect]]
op = "topk"
status = "skip"
reason = "It hangs the device"
"""


def test_every_key_is_read():
    first, second = parse(FILE, "known.toml").entries
    assert (first.origin, first.checks, first.dtypes) == ("known.toml:4", ("values",), ("float16", "bfloat16"))
    assert first.selects("softmax", "values", "float16", "dtype=float16,dim=-1")
    assert not first.selects("softmax", "values", "float16", "dtype=float16,dim=0")
    assert second.statuses == ("skipped",)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("check =", "chek =", ":6: unknown key 'chek'. Did you mean 'check'"),
        ('"values"', '"valus"', ":6: unknown check 'valus'. Did you mean 'values'"),
        ('"bfloat16"', '"bfloat61"', ":7: unknown dtype 'bfloat61'. Did you mean 'bfloat16'"),
        ('"fail"', '"fial"', ":8: unknown status 'fial'. Did you mean 'fail'"),
        ("platform", "platfrom", ":12: unknown key 'platfrom'. Did you mean 'platform'"),
        ('">=2.9"', '"2.9"', ":12: a version needs an operator"),
        ("NaN \\w+", "NaN (", ":9: bad message"),
        ('reason = "It hangs the device"', "", ":15: this entry has no 'reason'"),
        ('"topk"', "topk", ":16: this is not valid TOML"),
        ("version = 1", "version = 2", " has format 2"),
    ],
)
def test_a_typo_names_its_line_and_the_nearest_word(old, new, words):
    with pytest.raises(UsageError, match=re.escape(f"known.toml{words}")):
        parse(FILE.replace(old, new), "known.toml")


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16, "utf-16-le"), (codecs.BOM_UTF32, "utf-32-le")],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_update_keeps_comments_order_and_encoding(tmp_path, mark, encoding, newline):
    path = tmp_path / "déjà vu.toml"
    path.write_bytes(mark + FILE.replace("\n", newline).encode(encoding))
    first, second = read_file(path).entries
    update_file(path, [second], [replace(second, statuses=("crash",), untriaged=True)])
    text = path.read_bytes().removeprefix(mark).decode(encoding)
    assert text.startswith(FILE.partition('[[expect]]\nop = "topk"')[0].replace("\n", newline))
    assert path.read_bytes().startswith(mark) and text.count("\n") == text.count(newline)
    assert [(entry.statuses, entry.untriaged) for entry in read_file(path).entries] == [
        (first.statuses, False),
        (("crash",), True),
    ]
    assert [each.name for each in tmp_path.iterdir()] == [path.name]


@given(st.text(st.characters(codec="utf-8"), min_size=1).filter(str.strip))
def test_any_text_survives_being_written(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("written") / "known.toml"
    entry = replace(parse(FILE, "").entries[1], reason=text, message=re.compile(re.escape(text)))
    (read,) = update_file(path, [], [entry]).entries
    assert (read.reason, read.message.pattern) == (" ".join(text.split()), re.escape(text))


@given(st.integers(0, len(FILE)), st.integers(0, 12), st.text("[]=\"'\n.,#{}x1", max_size=3))
def test_a_damaged_file_is_read_or_refused_by_name(start, length, insert):
    try:
        assert len(parse(FILE[:start] + insert + FILE[start + length :], "known.toml").entries) <= 2
    except UsageError as error:
        assert str(error).startswith("known.toml")


def test_a_huge_or_foreign_file_is_refused(tmp_path):
    (tmp_path / "huge.toml").write_bytes(b"#" * (LARGEST_EXPECTATIONS_FILE + 1))
    (tmp_path / "latin.toml").write_bytes(FILE.encode("latin-1"))
    with pytest.raises(UsageError, match="larger than"):
        read_file(tmp_path / "huge.toml")
    with pytest.raises(UsageError, match=":10: this is not UTF-8"):
        read_file(tmp_path / "latin.toml")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_wide_encoding_opens_in_either_byte_order_and_after_an_update(tmp_path, encoding):
    path = tmp_path / "known.toml"
    path.write_bytes(f"\ufeff{FILE}".encode(encoding))
    update_file(path, read_file(path).entries[1:], [])
    assert [entry.reason for entry in read_file(path).entries] == ["Résumé: the sum overflows"]
    assert "# About the second" in path.read_text(encoding=encoding[:6])


AWKWARD = """\
# [[expect]]
# op = "add"
[[expect]] # op = "add"
reason = '''
[[expect]]
# not a comment
'''
op = [
  "add", # "mul"
  "sub",
]
when.versions.torch = ">=2"
status = "fail"
# Between
[recorded_on]
device = "cpu"

[[ "expect" ]]
op = "add"
status = "fail"
reason = "second"
[expect.when]
device = "cpu"

# The end
"""


def test_lines_are_found_however_the_file_is_laid_out(tmp_path):
    file = parse(AWKWARD, "k")
    assert [(entry.origin, entry.query_origins) for entry in file.entries] == [
        ("k:3", ("k:9", "k:10")),
        ("k:18", ("k:19",)),
    ]
    with pytest.raises(UsageError, match="k:16: unknown key 'devise'"):
        parse(AWKWARD.replace("device", "devise", 1), "k")
    (tmp_path / "k").write_text(AWKWARD)
    update_file(tmp_path / "k", file.entries, [])
    assert (
        tmp_path / "k"
    ).read_text() == '# [[expect]]\n# op = "add"\n# Between\n[recorded_on]\ndevice = "cpu"\n\n# The end\n'
