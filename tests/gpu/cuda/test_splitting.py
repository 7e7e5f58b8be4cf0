import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opwright.gpu.cuda.building.splitting import device_half, host_half

PIECES = [
    "__global__ void first(const float* __restrict__ x,\n int n = 3) { ON_DEVICE(\"}\", '{'); }",
    "template <class T, int N = (1 > 0)>\n__launch_bounds__(64) __global__ void second(Box<T, N>, T*){\nON_DEVICE;\n}",
    "__device__ __forceinline__ float third(float x) { return ON_DEVICE; }",
    "struct Sum { int n; __device__ int operator()(int a) const { return ON_DEVICE; } };",
    "torch::Tensor run(torch::Tensor x) {\n first<<<dim3(1, 2),\n n >> 1>>>(ON_HOST);\n}",
    "static int rounded(int n) { return ON_HOST; }",
    "constexpr int kTile[] = {16, 32};",
]


@given(st.lists(st.tuples(st.sampled_from(PIECES), st.booleans()), max_size=6))
def test_each_half_keeps_its_own_code_on_its_own_lines(pieces):
    text = "\n".join(f"namespace inner {{ {piece} }}" if is_inside else piece for piece, is_inside in pieces)
    host, device = host_half(text), device_half(text, []).removeprefix("\n")
    assert "ON_DEVICE" not in host and "<<<" not in host and "ON_HOST" not in device
    for half, word in ((host, "ON_HOST"), (device, "ON_DEVICE"), (host, "kTile"), (device, "kTile")):
        lines = [[k for k, line in enumerate(each.split("\n")) if word in line] for each in (text, half)]
        assert lines[0] == lines[1]


@given(st.sampled_from(["add", "max", "exch", "cas", "inc"]), st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1))
def test_atomics_on_one_address_take_effect_one_after_another(kind, rows):
    apply_atomic = pytest.importorskip("opwright.gpu.atomics").apply_atomic
    index, *operands = np.array(rows, np.int32).T
    together, alone = np.zeros((2, 4), np.int32)
    olds = [apply_atomic(kind, True, [each[[k]] for each in operands], alone, index[[k]])[0] for k in range(len(rows))]
    assert apply_atomic(kind, True, operands, together, index).tolist() == olds
    assert together.tolist() == alone.tolist()
