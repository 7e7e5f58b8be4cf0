import pytest
import torch

from opwright import OMIT, OpInfo, UsageError, call
from opwright.core.loading import load_attribute


@pytest.mark.parametrize(
    ("fn", "name"),
    [
        (torch.nn.functional.normalize, "normalize"),
        (torch.linalg.det, "linalg.det"),
        (torch.special.zeta, "special.zeta"),
        (torch.masked.mean, "masked.mean"),
        (torch.ops.aten.replication_pad3d.default, "aten.replication_pad3d"),
        (lambda x: x, "lambda"),
    ],
)
def test_the_default_name_is_the_public_one(fn, name):
    assert OpInfo(fn, examples=[torch.ones(1)]).name == name


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({}, "either a function that draws inputs, or `examples`"),
        ({"examples": torch.ones(3)}, "`examples` is a list"),
        ({"examples": [1], "reference": abs, "numpy": abs}, "not both"),
        ({"examples": [1], "name": "a[0]"}, "cannot hold"),
    ],
)
def test_a_bad_declaration_says_why(fields, complaint):
    with pytest.raises(UsageError, match=complaint):
        OpInfo(torch.abs, **fields)


def test_omitted_arguments_are_dropped():
    assert call(1, OMIT, a=OMIT, b=2) == call(1, b=2)
    with pytest.raises(UsageError, match="by keyword"):
        call(OMIT, 1)


def test_a_file_loads_as_people_save_it(tmp_path):
    path = tmp_path / "mes noyaux é" / "Kernel v1.2.PY"
    path.parent.mkdir()
    (path.parent / "neighbour_of_kernel.py").write_text("SCALE = 3\n")
    path.write_bytes(
        "\ufefffrom neighbour_of_kernel import SCALE\r\ndef triple(x):\r\n    return SCALE * x  # é\r\n".encode()
    )
    assert load_attribute(f"{path}:triple", "--impl")(2) == 6
    with pytest.raises(UsageError, match="Did you mean 'triple'"):
        load_attribute(f"{path}:tripel", "--impl")
