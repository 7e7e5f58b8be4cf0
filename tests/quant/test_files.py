import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from quant.nets import PreActivation, randn

from opwright import quant
from opwright.quant import QuantizationError, _file
from opwright.quant._codec import decode, encode
from opwright.quant._program import Ref

X = randn(5, 1, 8, 8)


@pytest.fixture(scope="module")
def q():
    torch.manual_seed(0)
    return quant.quantize(PreActivation(64).eval(), [X])


@pytest.fixture(scope="module")
def saved(q, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "modèle final.int8"
    quant.save(q, path)
    return path


def test_a_new_process_gives_the_same_bits_without_the_source_or_the_kit(q, saved, tmp_path):
    torch.save(X, tmp_path / "x")
    script = (
        "import sys, torch, opwright.quant; q = opwright.quant.load(sys.argv[1]); torch.save(q(torch.load('x')), 'y');"
        "print(*{name.split('.')[1] for name in sys.modules if name.startswith('opwright.')})"
    )
    done = subprocess.run([sys.executable, "-c", script, saved], cwd=tmp_path, capture_output=True, text=True)
    assert set(done.stdout.split()) == {"quant", "kernels", "_torch", "_files"}, done.stderr
    assert torch.equal(torch.load(tmp_path / "y"), q(X)) and quant.report(quant.load(saved)) == quant.report(q)


def test_the_file_is_under_three_tenths_of_the_float_weights(saved):
    assert saved.stat().st_size < 0.3 * sum(each.nbytes for each in PreActivation(64).parameters())


def test_a_file_of_version_1_still_opens():
    folder = Path(__file__).parent / "released"
    example = safetensors.torch.load_file(folder / "version_1_example.safetensors")
    out = quant.load(folder / "version_1.int8")(example["x"])
    # Another CPU may round a near tie the other way.
    torch.testing.assert_close(out.logits, example["logits"], rtol=0, atol=0.01)


def test_a_failed_save_keeps_the_earlier_file(q, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "model").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*model"):
        quant.save(q, tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_saving_over_a_file_keeps_its_permissions(q, tmp_path):
    (tmp_path / "model").touch(0o600)
    quant.save(q, tmp_path / "model")
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 8))
def test_any_flipped_bit_or_cut_is_a_clear_error_or_harmless(q, saved, place, bit):
    content = bytearray(saved.read_bytes())
    # Cubing favours the header.
    at = int(place**3 * len(content))
    content[at:] = b"" if bit == 8 else bytes([content[at] ^ 1 << bit]) + content[at + 1 :]
    damaged = saved.with_name("damaged")
    damaged.write_bytes(content)
    try:
        assert torch.equal(quant.load(damaged)(X), q(X))
    except QuantizationError as error:
        assert str(damaged) in str(error)


def rewritten(saved, path, change):
    with safetensors.safe_open(saved, "pt") as file:
        metadata, tensors = file.metadata(), safetensors.torch.load_file(saved)
    metadata = json.loads(change(json.dumps(metadata)))
    safetensors.torch.save_file(tensors, path, metadata | {"sha256": _file._digest(metadata["model"], tensors)})
    return path


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": "3"', '"version": "4"', "version '4'.*Upgrade"),
        ('"format": "opwright.quant"', '"format": "pt"', "not written by"),
        ("opwright.quantize.default", "builtins.eval.default", "not a known operator"),
        ("opwright.quantize.default", "aten.save.default", "not a known operator"),
        ("opwright.quantize.default", "aten.from_file.default", "may not"),
        ("float32", "load", "damaged"),
    ],
)
def test_a_file_can_name_nothing_but_operators(saved, tmp_path, old, new, words):
    with pytest.raises(QuantizationError, match=words):
        quant.load(rewritten(saved, tmp_path / "model", lambda text: text.replace(old, new)))


def test_a_pickle_is_not_opened(tmp_path):
    torch.save({"weight": X}, tmp_path / "model")
    with pytest.raises(QuantizationError, match="not written by"):
        quant.load(tmp_path / "model")


LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.complex_numbers(),
    st.text().map(Ref),
    st.sampled_from([torch.bfloat16, torch.channels_last, torch.strided, torch.device("cpu")]),
)


@given(st.recursive(LEAVES, lambda each: st.lists(each) | st.tuples(each, each) | st.dictionaries(st.text(), each)))
def test_every_argument_survives_json(value):
    assert repr(decode(json.loads(json.dumps(encode(value))))) == repr(value)
